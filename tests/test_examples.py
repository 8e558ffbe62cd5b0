"""The examples, and the code in the API's two pages."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

import hoipipe
from hoipipe.data.datasets.demo import generate
from tests.helpers.custom_project import CustomProject
from tests.helpers.manual import DOCS, FENCED
from tests.helpers.plugin_code import EXAMPLES


def test_the_example_head_is_short_and_the_examples_use_public_names_only():
    assert len((EXAMPLES / "own_head.py").read_text().splitlines()) < 60
    for path in (*EXAMPLES.glob("*.py"), DOCS / "api.md", DOCS / "own-code.md"):
        code = "".join(code for _, code in FENCED.findall(path.read_text())) or path.read_text()
        assert "from hoipipe" not in code
        assert set(re.findall(r"hoipipe\.(\w+)", code)) <= set(hoipipe.__all__)


def test_every_public_name_is_there_and_in_the_docs():
    pages = (DOCS / "api.md").read_text() + (DOCS / "own-code.md").read_text()
    assert all(hasattr(hoipipe, name) for name in hoipipe.__all__)
    assert [name for name in hoipipe.__all__ if name not in pages] == []


def test_both_examples_learn_the_demo(tmp_path):
    def printed(example):
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        command = [sys.executable, EXAMPLES / example]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert ast.literal_eval(printed("own_head.py"))["role_s1_24"] > 90
    assert float(printed("own_loop.py").split()[-1]) > 90


def test_the_tutorial_runs(tmp_path):
    generate(tmp_path / "data/demo", {"train": 24, "test": 8})
    own = CustomProject.create(tmp_path / "own")
    for split in ("train", "test"):
        lines = (json.dumps(row) + "\n" for row in own.rows(split))
        (own.root / f"{split}.jsonl").write_text("".join(lines))
    own.root.rename(tmp_path / "data/mine")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for language, code in FENCED.findall((DOCS / "own-code.md").read_text()):
        if language == "python":
            (tmp_path / code.split()[1]).write_text(code)
        else:
            subprocess.run(["sh", "-ec", code], cwd=tmp_path, check=True)
    heads = [model["head"] for model in hoipipe.Experiment(cache=tmp_path / "cache").models()]
    assert heads == ["MyHead", "Focal"]


def test_the_api_page_runs(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    generate(tmp_path / "data/demo", {"train": 24, "test": 8})
    (tmp_path / "photos").mkdir()
    for name in ("street.jpg", "photos/other.jpg"):
        shutil.copy(photos[0], name)
    namespace = {}
    for _, code in FENCED.findall((DOCS / "api.md").read_text()):
        exec(code, namespace)
    assert "other.jpg" in capsys.readouterr().out
    assert namespace["scores"]["predictions"] == len(namespace["predictions"]) > 0
