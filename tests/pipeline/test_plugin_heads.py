"""Heads from outside the package."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import hoipipe as api
from hoipipe.cache.file_formats import TensorFile, serialise
from tests.helpers.plugin_code import edit, example_head, install
from tests.helpers.project import TRAINED, ablate, description, hoipipe, sets, status

LOSS_ONLY = """
import hoipipe
class Doubled(hoipipe.ContextHead):
    class Settings(hoipipe.ContextHead.Settings):
        factor: float = 1
    def losses(self, batch):
        return {name: self.settings.factor * loss for name, loss in super().losses(batch).items()}
"""
CONFIGURED = """
import json, pathlib
import hoipipe
HERE = pathlib.Path(__file__).parent
AT_IMPORT = json.loads((HERE / "at_import.json").read_text())
class Scaled(hoipipe.ContextHead):
    class Settings(hoipipe.ContextHead.Settings):
        file: str = "by_setting.json"
    def forward(self, batch):
        files = (HERE / "conf.json", HERE / self.settings.file)
        factor = AT_IMPORT + sum(json.loads(file.read_text()) for file in files)
        with open(HERE / "log.txt", "a") as log:
            log.write("a step")
        return tuple(factor * logits for logits in super().forward(batch))
"""
CONFIGURATIONS = ("conf.json", "at_import.json", "by_setting.json")
RETURN = "return self.actions(hidden)"


def weights(path):
    return description(path)["weights"]


def test_an_edit_or_a_setting_trains_again_and_a_move_does_not(trained, tmp_path, monkeypatch):
    path, head = example_head(tmp_path)
    assert trained.rebuilt(*sets(head)) == TRAINED
    assert trained.rebuilt(*sets(head, "head.width=16")) == TRAINED
    installed = tmp_path / "elsewhere"
    install(installed, monkeypatch, "heads", "mine", "own_head:MyHead")
    shutil.copy(path, installed)
    for name in (f"{installed}/own_head.py:MyHead", "own_head:MyHead", "mine"):
        assert trained.rebuilt(*sets(f"train.head={name}")) == set()
    edit(path, "0.3 *", "0.4 *")
    assert status(trained, *sets(head))["models"]["why"] == "other code in train.head"
    assert trained.rebuilt(*sets(head)) == TRAINED


def test_a_file_that_its_settings_name_counts_by_its_content(trained, tmp_path):
    path, head = example_head(tmp_path)
    edit(path, "low=1)", 'low=1)\n        notes: str = ""')
    notes = tmp_path / "notes.txt"
    for text, trains in (("a", True), ("a", False), ("b", True)):
        notes.write_text(text)
        assert ("models" in trained.rebuilt(*sets(head, f"head.notes={notes}"))) == trains


def configured_head(folder):
    (folder / "scaled.py").write_text(CONFIGURED)
    for name in CONFIGURATIONS:
        (folder / name).write_text("1")
    return sets(f"train.head={folder}/scaled.py:Scaled")


def test_a_file_that_it_opens_trains_it_again_and_no_other_does(trained, tmp_path):
    head = configured_head(tmp_path)
    seen = [weights(trained("train", *head).stdout.strip())]
    for name in CONFIGURATIONS:
        (tmp_path / name).write_text("2")
        seen.append(weights(trained("train", *head).stdout.strip()))
        assert seen[-1] not in seen[:-1]
    (tmp_path / "notes.json").write_text("unrelated")
    assert "models" not in trained.rebuilt(*head)


def test_an_exported_model_needs_the_file_that_its_head_opens_unchanged(trained, tmp_path):
    head, model = configured_head(tmp_path), tmp_path / "model.safetensors"
    trained("export", *head, "--format", "model", "--out", model)
    trained.finished_model("evaluate", model, *head)
    (tmp_path / "conf.json").write_text("2")
    refusal = trained.finished_model("evaluate", model, *head, fails=True).stderr
    assert "other code or files" in refusal


def test_a_model_that_knows_only_the_hash_of_its_heads_text_still_opens(trained, tmp_path):
    head, model = configured_head(tmp_path), tmp_path / "model.safetensors"
    trained("export", *head, "--format", "model", "--out", model)
    text = CONFIGURED.encode()
    as_released = hashlib.sha256(b" %d %s" % (len(text), text)).hexdigest()[:20]
    file = TensorFile.open(model)
    assert as_released not in file.description["own"]["train.head"]["digests"]
    file.description["own"]["train.head"]["digests"] = [as_released]
    model.write_bytes(serialise(file.tensors(), file.description))
    trained.finished_model("evaluate", model, *head)


def test_a_subclass_changes_a_shipped_heads_loss_alone(trained, tmp_path):
    (tmp_path / "doubled.py").write_text(LOSS_ONLY)
    head = f"train.head={tmp_path}/doubled.py:Doubled"
    shipped, same, doubled = (
        trained("train", *sets(*changes)).stdout.strip()
        for changes in (["train.head=context"], [head], [head, "context.factor=2"])
    )
    assert weights(shipped) == weights(same) != weights(doubled)
    assert description(doubled)["settings"]["context.width"] == 16


def test_a_study_runs_it_on_workers_and_shows_a_variants_own_traceback(untrained, tmp_path):
    path, _ = example_head(tmp_path)
    broken = Path(shutil.copy(path, tmp_path / "broken.py"))
    edit(broken, RETURN, "return {}['no such key']")
    study = f"""
    [set]
    train.head = "{path}:MyHead"
    [variants]
    narrow = {{ head.width = 8 }}
    wide = {{ head.width = 32 }}
    broken = {{ train.head = "{broken}:MyHead" }}
    """
    result = ablate(untrained, study, "--json", "--workers", 2, fails=True)
    narrow, wide = json.loads(result.stdout)["rows"]
    alone = untrained.copy(tmp_path / "alone", cache=False)
    expected = alone.scores(*sets(f"train.head={path}:MyHead", "head.width=8"))["summary"]
    assert narrow["mean"] == pytest.approx(expected["role_s1_24"])
    assert narrow["mean"] != wide["mean"]
    assert f'File "{broken}", line' in result.stderr
    assert "KeyError: 'no such key'" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (RETURN, "return open('no such file')", "in forward\n    return open('no such file')"),
        (RETURN, "return hidden @ hidden[:1]", "in forward\n    return hidden @ hidden"),
        ("import torch\n", "import no_such_package\n", "line 6, in <module>"),
        ("import torch\n", "import torch torch\n", "SyntaxError"),
        (RETURN, "return hidden", "MyHead.forward must give the actions"),
        (RETURN, f"{RETURN}, hidden", "must give interactiveness"),
        (RETURN, f"{RETURN}.detach()", "does not depend on"),
        ("def forward(", "def losses(", "MyHead must implement forward"),
        (RETURN, f"{RETURN}\n    def losses(self, batch): return self(batch)", "of one number"),
        (RETURN, f"{RETURN}\n    def score(self, batch): return {{}}", "with 'interactiveness'"),
        ("self, settings, vocabulary, inputs", "self, settings", "must take (self, settings, voc"),
        ("(hoipipe.Head)", "(nn.Module)", "MyHead is no subclass"),
        ("(hoipipe.HeadSettings)", "", "MyHead.Settings is no subclass"),
        ("class MyHead", "class MyHeads", "did you mean 'MyHeads'"),
        ("low=1)", "low=1)\n        depth: int", "head.depth needs a value"),
        ("low=1)", "low=1)\n        depth: set = {1}", "head.depth is a set"),
    ],
)
def test_a_mistake_in_a_head_shows_its_cause(trained, tmp_path, old, new, message):
    path, head = example_head(tmp_path)
    edit(path, old, new)
    printed = trained("evaluate", *sets(head), fails=True).stderr
    assert message in printed
    assert "trainer.py" not in printed


def test_from_python_a_mistake_in_a_head_is_its_own_exception(trained, tmp_path):
    path, _ = example_head(tmp_path)
    edit(path, RETURN, "return 1 / 0")
    with pytest.raises(ZeroDivisionError) as raised:
        trained.experiment({"train.head": f"{path}:MyHead"}).train()
    assert raised.traceback[-1].path == path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["train.head={}"], "name the class too"),
        (["train.head=nowhere.py:MyHead"], "there is no file"),
        (["train.head=no.where:MyHead"], "there is no module no.where"),
        (["train.head={}:MyHead", "head.widht=3"], "did you mean 'head.width'"),
        (["train.head={}:MyHead", "head.width=0"], "head.width=0 is out of range"),
        (["head.width=3"], "head.* is for"),
    ],
)
def test_a_wrong_name_is_refused(trained, tmp_path, changes, message):
    path, _ = example_head(tmp_path)
    named = (change.format(path) for change in changes)
    assert message in trained("evaluate", *sets(*named), fails=True).stderr


def test_an_exported_model_needs_its_head_named_and_unchanged(trained, tmp_path, monkeypatch):
    path, head = example_head(tmp_path)
    changes, model = sets(head, "head.width=16"), tmp_path / "model.safetensors"
    trained("export", *changes, "--format", "model", "--out", model)

    def summary(*arguments):
        printed = trained.finished_model("evaluate", model, "--json", *arguments).stdout
        return json.loads(printed)["summary"]

    def refusal(*arguments):
        return trained.finished_model("evaluate", model, *arguments, fails=True).stderr

    expected = trained.scores(*changes)["summary"]
    monkeypatch.chdir(tmp_path)
    assert "--set train.head=FILE.py:MyHead" in refusal()
    assert summary(*sets(head)) == summary(*changes) == expected
    assert "head.width cannot be changed" in refusal(*sets(head, "head.width=8"))
    install(tmp_path, monkeypatch, "heads", "mine", "own_head:MyHead")
    assert summary() == expected
    edit(path, "0.3 *", "3 *")
    assert "other code" in refusal()
    assert summary(*sets("score.edited_code=allow")) != expected
    edit(path, "nn.ReLU(), nn.Linear(width, width), ", "")
    assert "weights do not fit" in refusal(*sets("score.edited_code=allow"))


@pytest.mark.parametrize("setting", ["train.head", "detect.boxes", "extract.backbone"])
def test_a_model_file_never_imports_code_by_itself(trained, tmp_path, setting):
    marker = tmp_path / "imported"
    (tmp_path / "theirs.py").write_text(f"open({str(marker)!r}, 'w')\nclass A: pass")
    model = trained.experiment().export(tmp_path / "model.safetensors", "model")
    file = TensorFile.open(model)
    file.description["perception"][setting] = f"{tmp_path}/theirs.py:A"
    model.write_bytes(serialise(file.tensors(), file.description))
    with pytest.raises(api.HoipipeError, match="never imports code"):
        api.Predictor(model)
    assert "never imports code" in hoipipe("download", "--model", model, fails=True).stderr
    trained("train", *sets(f"train.init={model}"))
    assert not marker.exists()
