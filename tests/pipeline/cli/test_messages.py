"""A message names the true cause."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import hoipipe as api
from tests.helpers.project import Project, ablate, hoipipe, sets

CHECKOUT = Path(__file__).parents[3]


def test_a_forgotten_dataset(custom, finished):
    table = custom.table(custom.rows("test"))
    message = hoipipe(
        "evaluate", "--root", finished.root, "--predictions", table, fails=True
    ).stderr
    assert "name yours with --dataset" in message
    assert "another split" not in message
    assert (
        "another split"
        in custom("evaluate", "--split", "train", "--predictions", table, fails=True).stderr
    )
    assert "pass --dataset custom" in hoipipe("evaluate", "--root", custom.root, fails=True).stderr


@pytest.mark.parametrize(
    ("exists", "cause"), [(True, "a file of a kind"), (False, "names no file")]
)
def test_a_weights_file_is_not_sent_to_the_hub(custom, monkeypatch, exists, cause):
    monkeypatch.chdir(custom.folder)
    monkeypatch.setattr("hoipipe.models.perception.weights.snapshot", pytest.fail)
    if exists:
        Path("dets").mkdir()
        Path("dets/file.ckpt").touch()
    assert cause in custom("detect", *sets("detect.boxes=dets/file.ckpt"), fails=True).stderr


def test_a_workbook(custom):
    for split in ("train", "test"):
        (custom.root / f"{split}.csv").rename(custom.root / f"{split}.xlsx")
        assert ".xlsx: is a workbook" in custom("train", fails=True).stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"score": None}, "lacks score"),
        ({"score": "0.9"}, "score is '0.9'"),
        ({"bbox": [1, "2", 3, None]}, "bbox is [1, '2', 3, None]"),
        ({"bbox": 7}, "bbox is 7"),
        ({"category": None, "category_id": [1]}, "category_id is [1]"),
        ({"file_name": ["a.jpg"]}, "its image is ['a.jpg']"),
    ],
)
def test_a_wrong_value_in_a_results_file(custom, change, cause):
    first, second, *rest = custom.entries()
    custom.write_results([first, second | change, *rest])
    assert custom.refusal().startswith(f"{custom.results}, entry 2: {cause}")


def test_a_class_with_no_boxes(tmp_path):
    project, name = Project(tmp_path, "hicodet"), "HICO_test2015_00000002.jpg"
    note = {"boxes_h": [], "boxes_o": [], "hoi": [495]}
    project.root.mkdir()
    stored = {"annotation": [note], "filenames": [name], "size": [[640, 461]]}
    (project.root / "instances_test2015.json").write_text(json.dumps(stored))
    assert f"{name} has 1 in `hoi`, but 0 in `boxes_h`" in project("check", fails=True).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"photos": b"\xff\xd8"}, "image 0: not an image"),
        ({"photos": ["a.jpg", None]}, "cannot be given as NoneType"),
        ({"photos": 3}, "cannot be given as int"),
        ({"settings": ["detect.nms=0.3"]}, "settings must be a dict"),
        ({"settings": {"detect.nsm": 0.3}}, "did you mean 'detect.nms'"),
        ({"min_score": "high"}, "min_score must be a number"),
        ({"min_score": 40}, "min_score.*0 to 1"),
        ({"device": "gpu"}, "device must be one of"),
        ({"model": 7}, "model must be a path"),
    ],
)
def test_wrong_arguments_of_predict(arguments, cause):
    with pytest.raises(api.HoipipeError, match=cause):
        api.predict(**{"photos": Image.new("RGB", (9, 9))} | arguments)


def test_a_stage_says_whether_it_computed(untrained):
    assert "up to date" not in untrained("detect").stderr
    assert "detect is up to date" in untrained("detect").stderr


def test_a_bug_in_a_reader_is_not_blamed_on_the_file_and_debug_shows_it(untrained, monkeypatch):
    def buggy(*_):
        return None + 1

    monkeypatch.setattr("hoipipe.data.datasets.vcoco._images", buggy)
    message = untrained("check", fails=True).stderr
    assert "bug (TypeError" in message
    assert "--debug" in message
    assert "Traceback" not in message
    assert "in buggy" in untrained("check", "--debug", fails=True).stderr
    assert "in buggy" in hoipipe("--debug", "check", *untrained.options(0), fails=True).stderr


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("train.seed=1", "train.seed=1 (was 0)"),
        ("train.head=context", "train.head=context (was spatial)"),
        ("detect.object_score=0.3", "detect.object_score=0.3 (was 0.4)"),
        ("extract.side=64", "extract.side=64 (was 96)"),
        ("detect.boxes=annotations", "detect.boxes=annotations (was /"),
    ],
)
def test_export_says_before_it_trains_how_the_nearest_model_differs(custom, change, named):
    custom("evaluate")
    command = "export", "--format", "model", "--out", custom.folder / "model.safetensors"
    assert "no trained model" not in custom(*command).stderr
    first_line = custom(*command, *sets(change)).stderr.partition("\n")[0]
    assert "trained now" in first_line
    assert named in first_line


def test_every_mean_is_shown_with_its_true_number_of_classes(trained):
    result = trained.scores()
    count = len(result["per_class"]["role_s1"])
    assert result["classes"]["role_s1_24"] == count < 24
    trained("report", "--out", trained.folder / "report.html")
    study = ablate(trained, "[variants.a]").stdout
    shown = [trained("evaluate").stdout, trained("diagnose").stdout, study]
    shown += [
        (trained.folder / name).read_text()
        for name in ("report.html", "tables/table.md", "tables/table.tex")
    ]
    for text in shown:
        assert f"{count} classes" in text
        assert "24 classes" not in text
    assert (trained.folder / "tables/table.csv").read_text().splitlines()[1].endswith(f",{count}")
    assert "annotated boxes, masks, keypoints" in study


@pytest.mark.parametrize("target", ["nowhere.jpg", "link.jpg"])
def test_a_broken_link_is_an_unreadable_photograph_like_any_other(custom, target):
    model, out, link = custom.model(), custom.folder / "found", custom.image("link.jpg")
    link.symlink_to(target)
    for given in ([custom.root / "images"], [link, custom.image("test0.jpg")]):
        result = custom.predict(given, model, out, fails=True)
        assert "1 image cannot" in result.stderr
        assert f"{link}: is a link" in result.stderr
        assert "--root" not in result.stderr
        assert (out / "pictures/test0.jpg").exists()
    custom.predict(given, model, out, "--skip-bad-images")


@pytest.mark.parametrize("lost", [1, 2, 100, 1500])
def test_check_and_the_stages_agree_on_a_cut_off_jpeg(custom, lost):
    path = custom.image("test0.jpg")
    Image.effect_noise((400, 300), 50).save(path, progressive=True)
    os.truncate(path, path.stat().st_size - lost)
    (problem,) = json.loads(custom("check", "--json", fails=True).stdout)["problems"][
        "unreadable images in test"
    ]
    assert problem in custom("extract", fails=True).stderr


def test_a_file_system_without_flock_is_named_at_the_start(untrained, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", unsupported)
    message = untrained("detect", fails=True).stderr
    assert str(untrained.cache) in message
    assert "file locks" in message
    assert untrained.files() == {}


def test_make_names_the_python_that_it_needs_and_a_second_try_works(tmp_path):
    """Both Pythons are this one: the old claims to be 3.10, and the new installs nothing."""
    (tmp_path / "setup.cfg").touch()
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; sys.version_info = (3, 10); $2"\n'
    )
    new.write_text(
        f'#!/bin/sh\n[ "$1" = -c ] && exec "{sys.executable}" "$@"\n'
        f'"{sys.executable}" "$@" --without-pip && touch pip.py\n'
    )
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(old)  # as 0.1.0's Makefile left it

    def make(python):
        python.chmod(0o755)
        command = "make", "-f", CHECKOUT / "Makefile", "setup", f"PYTHON={python}"
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    first = make(old)
    assert first.returncode
    assert "needs Python 3.11 or later" in first.stderr
    assert "PYTHON=python3.12" in first.stderr
    assert make(new).returncode == 0
    assert (tmp_path / ".venv/bin/python").resolve() == Path(sys.executable).resolve()
