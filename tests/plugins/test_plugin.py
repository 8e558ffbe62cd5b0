"""A plug-in's hash covers all of its code, and what runs is what was hashed."""

import pickle
import sys

import pytest
import torch

from hoipipe.errors import HoipipeError
from hoipipe.plugins.plugin import LivePlugin, SourcePlugin
from tests.helpers.plugin_code import edit

HELPER = "VALUE = 1\n"
IMPORTS = {
    "beside it": {"main.py": "from helper import VALUE\nclass A:\n  def f(): return VALUE"},
    "in a function": {
        "main.py": "class A:\n  def f():\n    import helper\n    return helper.VALUE"
    },
    "through another": {
        "main.py": "from middle import *\nclass A:\n  def f(): return VALUE",
        "middle.py": "from helper import VALUE",
    },
    "relative": {
        "__init__.py": "",
        "main.py": "from . import helper\nclass A:\n  def f(): return helper.VALUE",
    },
    "by its package's name": {
        "__init__.py": "",
        "main.py": "import mine.helper\nclass A:\n  def f(): return mine.helper.VALUE",
    },
}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("how", IMPORTS)
def test_an_edit_to_an_imported_module_changes_the_hash_and_the_class(tmp_path, how):
    folder = write(tmp_path / "mine", IMPORTS[how] | {"helper.py": HELPER, "unused.py": HELPER})
    path_before = list(sys.path)
    first = SourcePlugin.named(f"{folder}/main.py:A")
    edit(folder / "unused.py", "1", "2")
    assert SourcePlugin.named(f"{folder}/main.py:A").digest == first.digest
    edit(folder / "helper.py", "1", "2")
    second = SourcePlugin.named(f"{folder}/main.py:A")
    assert first.digest != second.digest
    assert (pickle.loads(pickle.dumps(first)).load().f(), second.load().f()) == (1, 2)
    assert sys.path == path_before
    assert {"main", "helper", "mine"}.isdisjoint(sys.modules)


def test_the_hash_is_the_same_in_any_folder_and_by_either_name(tmp_path, monkeypatch):
    files = IMPORTS["relative"] | {"helper.py": HELPER}
    one, other = (write(tmp_path / place / "mine", files) for place in "ab")
    monkeypatch.chdir(one.parent)
    names = f"{one}/main.py:A", f"{other}/main.py:A", "mine.main:A"
    assert len({SourcePlugin.named(name).digest for name in names}) == 1


def test_a_module_found_through_sys_path_is_hashed_and_never_used_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    library = write(tmp_path / "library", {"far_helper.py": HELPER})
    text = f"import sys\nsys.path.append({str(library)!r})\nimport far_helper\nclass A: pass"
    name = f"{write(tmp_path / 'mine', {'main.py': text})}/main.py:A"
    plugin = SourcePlugin.named(name)
    plugin.load()
    assert "far_helper" in plugin.sources
    edit(library / "far_helper.py", "1", "2")
    with pytest.raises(HoipipeError, match=r"far_helper.py has changed since"):
        SourcePlugin.named(name)
    del sys.modules["far_helper"]


def test_a_file_that_names_itself_when_imported_is_refused(tmp_path):
    text = (
        "from hoipipe.plugins.plugin import *\nclass A: pass\nSourcePlugin.named(__file__ + ':A')"
    )
    with pytest.raises(HoipipeError, match="starts a run"):
        SourcePlugin.named(f"{write(tmp_path, {'main.py': text})}/main.py:A")


CELL = """
SCALE = 2
WEIGHTS = torch.zeros(2000)
def helper(x, by=3): return x * SCALE * by
class Base:
    def g(self): return {"a", "b"}
class A(Base):
    size = 5
    @property
    def p(self): return 7
    def f(self): return helper(self.size) + WEIGHTS.sum()
"""


def live_plugin(cell, file="cell"):
    namespace = {"__name__": "__main__", "torch": torch}
    exec(compile(cell, file, "exec"), namespace)
    return LivePlugin.of(namespace["A"])


def live_digest(cell, file="cell"):
    return live_plugin(cell, file).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 4"),
        ("x * SCALE", "x + SCALE"),
        ("by=3", "by=4"),
        ('"b"', '"c"'),
        ("size = 5", "size = 6"),
        ("return 7", "return 8"),
        ("zeros(2000)", "zeros(2000); WEIGHTS[1000] = 1"),
    ],
)
def test_a_class_in_memory_is_hashed_with_all_that_it_refers_to(old, new):
    assert live_digest(CELL) == live_digest(f"\n\n{CELL}unused = size = 1", "another cell")
    assert live_digest(CELL) != live_digest(CELL.replace(old, new))


def test_a_class_in_memory_is_hashed_with_what_its_methods_import(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"late_helper.py": HELPER}))
    cell = "class A:\n  def f(self):\n    import numpy, late_helper"
    before = live_digest(cell)
    edit(tmp_path / "late_helper.py", "1", "2")
    assert live_digest(cell) != before


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("from json import loads as f", "from tomllib import loads as f"),
        ("from torch.nn import Linear as f", "from torch.ao.nn.quantized import Linear as f"),
    ],
)
def test_two_libraries_functions_of_one_name_are_told_apart(one, other):
    cell = "\nclass A:\n  def g(self): return f"
    assert live_digest(one + cell) != live_digest(other + cell)
    # A model that was exported before they were is still known by the hash that it recorded.
    assert live_plugin(one + cell).earlier_digests == live_plugin(other + cell).earlier_digests


HEADER = "import json, os\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
READS = {
    "open(HERE / 'conf.json')": ["conf.json"],
    "open(f'{HERE}/conf.json')": ["conf.json"],
    "Path(__file__).with_name('conf.json').read_text()": ["conf.json"],
    "Path(__file__).with_suffix('.json').read_text()": ["main.json"],
    "open(os.path.join(HERE, 'more', 'deep.json'))": ["more/deep.json"],
    "[open(HERE / name) for name in ('conf.json', 'main.json')]": ["conf.json", "main.json"],
    "open('here.json')": ["../here.json"],
    "open(PATH)": ["conf.json"],
    "open(HERE / 'conf.json', 'w')": [],
    "(HERE / 'conf.json').write_text('')": [],
    "open(PATH, mode='a')": [],
    "'conf'": [],
}


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("line", READS)
def test_the_files_that_code_names_count_unless_it_writes_them(
    tmp_path, monkeypatch, line, is_live
):
    constant = "PATH = HERE / 'conf.json'\n" * ("PATH" in line)
    script = "if __name__ == '__main__' and 0:\n  open('unrelated.json')"
    text = f"{HEADER}{constant}class A:\n  def f(self): {line}\n{script}"
    names = ("conf", "conf.json", "main.json", "unrelated.json")
    folder = write(tmp_path / "mine", {"main.py": text} | dict.fromkeys(names, ""))
    write(folder / "more", {"deep.json": ""})
    monkeypatch.chdir(write(tmp_path, {"here.json": ""}))
    plugin = SourcePlugin.named(f"{folder}/main.py:A")
    if is_live:
        namespace = {"__name__": "__main__", "__file__": str(folder / "main.py")}
        exec(compile(text, folder / "main.py", "exec"), namespace)
        plugin = LivePlugin.of(namespace["A"])
    named = plugin.with_named_files([], counted=())
    assert [path for path, _ in named.data] == [(folder / name).resolve() for name in READS[line]]
    assert (named.digest == plugin.digest) == (not READS[line])
    assert pickle.loads(pickle.dumps(named)).digest == named.digest


def test_a_file_that_changes_after_it_was_hashed_is_refused(tmp_path):
    folder = write(tmp_path, {"main.py": "class A: file = 'conf.json'", "conf.json": "1"})
    plugin = SourcePlugin.named(f"{folder}/main.py:A").with_named_files([], counted=())
    plugin.check_files()
    edit(folder / "conf.json", "1", "2")
    with pytest.raises(HoipipeError, match=r"conf\.json.* changed"):
        plugin.check_files()
