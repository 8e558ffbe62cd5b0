"""The README and the three paths are followed to their results, and the other pages hold together."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import tarfile

import pytest
import torch
from scipy.io import loadmat

import hoipipe
from hoipipe.data.datasets.demo import generate
from references.original_detr import OriginalDetr
from tests.helpers.hicodet_subset import cut
from tests.helpers.manual import CHECKOUT, DOCS, FENCED, follow, make_clone
from tests.helpers.project import hoipipe as command_line

README = CHECKOUT / "README.md"
SCORE = re.compile(r"\d\.\d\d")


@pytest.fixture
def clone(tmp_path):
    make_clone(tmp_path)
    return tmp_path


def test_the_readme(shared, clone):
    generate(clone / "data/demo", {"train": 24, "test": 8})
    made, predicted, from_python = follow(README, clone)
    assert "mAP out of 100" in made
    assert " passed" in made
    shown = dict(FENCED.findall(README.read_text()))["console"].partition("\n")[2]
    assert SCORE.sub("", predicted) == SCORE.sub("", shown)
    scores = [list(map(float, SCORE.findall(text))) for text in (predicted, shown)]
    assert scores[0] == pytest.approx(scores[1], abs=0.06)
    assert from_python.startswith("1 smile None")


def test_the_path_for_photographs(shared, clone):
    (clone / "photos").mkdir()
    shutil.copy(
        next((shared / "datasets/hicodet").rglob("*test2015_00000002.jpg")), clone / "photos"
    )
    for printed in follow(DOCS / "predict.md", clone):
        assert re.search(r"person \d +ride +horse", printed)
    written = {path.name for path in (clone / "found").iterdir()}
    assert written == {".hoipipe-outputs", "index.html", "pictures", "predictions.csv"}


def test_the_path_for_own_labels(shared, clone):
    for split in ("train", "test"):
        source = shared / f"datasets/hicodet/hico_20160224_det/images/{split}2015"
        shutil.copytree(source, clone / "data/custom/images" / split)
    *_, scored, predicted = follow(DOCS / "own-labels.md", clone)
    assert scored.count("mAP out of 100") == 2
    assert "person 1" in predicted
    verbs = command_line("predict", "--list-verbs", "--model", clone / "mine.safetensors").stdout
    assert re.search("^steer +obj .*motorcycle", verbs, re.MULTILINE)


def test_the_path_for_hicodet(shared, clone):
    present = {path.name for path in (shared / "datasets/hicodet").rglob("*.jpg")}
    cut(shared, clone / "download", lambda _, name: name in present)
    with tarfile.open(clone / "hico_20160224_det.tar.gz", "w:gz", dereference=True) as archive:
        archive.add(clone / "download", ".")
    weights = OriginalDetr(81, dilated=False).state_dict()
    torch.save({"model_state_dict": weights}, clone / "detr-r50-hicodet.pth")
    _, *tracks, _ = follow(DOCS / "hicodet.md", clone)
    boxes = [re.search("boxes: (.*)", printed)[1] for printed in tracks]
    assert boxes == ["detected", "detected", "annotated pairs"]
    assert "hicodet, split test: 3 images" in (clone / "report.html").read_text()
    assert loadmat(clone / "detections.mat")["all_boxes"].shape == (600, 3)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    for page in (README, CHECKOUT / "CHANGELOG.md", *DOCS.glob("*.md")):
        for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", FENCED.sub("", page.read_text())):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link)
    assert [
        page for page in DOCS.glob("*.md") if f"docs/{page.name}" not in README.read_text()
    ] == []


def test_the_settings_page_is_what_its_script_writes():
    script = runpy.run_path(str(CHECKOUT / "scripts/settings-page.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"]()


def test_the_changelog_begins_with_this_version():
    headings = re.findall(r"^## (.*)", (CHECKOUT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert next(heading for heading in headings if heading != "Unreleased") == hoipipe.__version__


def labels_by_image(root):
    experiment = hoipipe.Experiment("vcoco", root, settings={"train.holdout": 0}, cache=root.parent)
    rows = [row for split in ("train", "test") for row in experiment.labels(split).to_pylist()]
    return {json.dumps(row): int(row["image"][-16:-4]) for row in rows}


def test_a_subset_has_the_labels_of_its_ids_from_either_split(shared, tmp_path):
    def cut_vcoco(source, ids):
        script = CHECKOUT / "scripts/cut-vcoco.py"
        command = [sys.executable, script, source, ids, tmp_path / "cut"]
        return subprocess.run(command, capture_output=True, text=True)

    whole = tmp_path / "whole"
    whole.symlink_to(shared / "datasets/vcoco-photos")
    for name in ("vcoco-photos", "vcoco-mini"):
        for ids in (DOCS / "subsets" / name).iterdir():
            measured = shared / f"datasets/{name}/data/splits/vcoco_{ids.name}"
            assert set(ids.read_text().split()) == set(measured.read_text().split())
    assert "are not in" in cut_vcoco(whole, DOCS / "subsets/vcoco-mini").stderr

    labels = labels_by_image(whole)
    chosen = sorted(set(labels.values()))[::7]
    (tmp_path / "trainval.ids").write_text(" ".join(map(str, chosen[::2])))
    (tmp_path / "test.ids").write_text(" ".join(map(str, chosen[1::2])))
    assert cut_vcoco(whole, tmp_path).returncode == 0
    expected = {row: number for row, number in labels.items() if number in chosen}
    assert labels_by_image(tmp_path / "cut") == expected
    assert "exists already" in cut_vcoco(whole, tmp_path).stderr
