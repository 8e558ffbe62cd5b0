"""Detectors, segmenters, pose estimators, backbones and dataset readers from outside the package."""

import numpy as np
import pytest
from PIL import Image

import hoipipe as api
from hoipipe.settings.run_settings import Settings
from tests.helpers.custom_project import COLOURS
from tests.helpers.plugin_code import CENTRED, edit, install
from tests.helpers.project import FEATURES, TRAINED, hoipipe, sets

DETECTOR = f"""
import numpy as np
from PIL import ImageColor
import hoipipe

class ByColour(hoipipe.Detector):
    categories = {list(COLOURS)}

    class Settings(hoipipe.OwnSettings):
        tolerance: int = 30

    def detect(self, images):
        return [self.boxes(np.asarray(image.pixels, int)) for image in images]

    def boxes(self, pixels):
        boxes, names = [], []
        for name, colour in {COLOURS}.items():
            near = np.abs(pixels - ImageColor.getrgb(colour)).max(2) < self.settings.tolerance
            y, x = np.flatnonzero(near.sum(1) > 15), np.flatnonzero(near.sum(0) > 15)
            if len(x) and len(y):
                boxes.append([x[0], y[0], x[-1], y[-1]])
                names.append(name)
        return hoipipe.DetectedBoxes.of(boxes, [0.9] * len(boxes), names)

class Filled(hoipipe.Segmenter):
    def segment(self, image, instances):
        return np.ones((len(instances), *image.size[::-1]), bool)
{CENTRED}"""
BACKBONE = """
from pathlib import Path
import numpy as np, torch
import hoipipe

class Scaled(hoipipe.Backbone):
    class Settings(hoipipe.OwnSettings):
        weights: Path

    def feature_maps(self, images):
        scale = float(self.settings.weights.read_text())
        pixels = [torch.tensor(np.array(image.pixels.resize((12, 9)))) for image in images]
        maps = [scale * values.permute(2, 0, 1) for values in pixels]
        return [hoipipe.FeatureMap(values, values.mean((1, 2))) for values in maps]
"""
READER = """
import csv
import hoipipe

class Renamed(hoipipe.DatasetReader):
    class Settings(hoipipe.OwnSettings):
        riding: str = "ride"

    def labels(self, split):
        rows = list(csv.DictReader((self.root / f"{split}.csv").read_text().splitlines()))
        return [row | {"verb": row["verb"].replace("ride", self.settings.riding)} for row in rows]
"""


@pytest.fixture
def networks(custom):
    (custom.folder / "detector.py").write_text(DETECTOR)
    (custom.folder / "backbone.py").write_text(BACKBONE)
    (custom.folder / "weights.txt").write_text("0.5")
    return {
        "detect.boxes": f"{custom.folder}/detector.py:ByColour",
        "detect.masks": f"{custom.folder}/detector.py:Filled",
        "detect.keypoints": f"{custom.folder}/detector.py:Centred",
        "extract.backbone": f"{custom.folder}/backbone.py:Scaled",
        "backbone.weights": f"{custom.folder}/weights.txt",
    }


def as_sets(settings):
    return sets(*(f"{name}={value}" for name, value in settings.items()))


def test_plugin_networks_run_on_workers_and_are_keyed_by_code_settings_and_weights(
    custom, networks
):
    changes = as_sets(networks)
    assert custom.scores(*changes, "--workers", 2)["mean_recall"]["default_full"] == 100
    assert custom.rebuilt(*changes) == set()
    assert custom.rebuilt(*changes, *sets("detector.tolerance=40")) & {"boxes", *FEATURES} == {
        "boxes"
    }
    (custom.folder / "weights.txt").write_text("0.25")
    assert custom.rebuilt(*changes) == {"maps"} | TRAINED
    edit(custom.folder / "backbone.py", "(12, 9)", "(8, 6)")
    assert custom.rebuilt(*changes) == {"maps"} | TRAINED


def test_an_exported_model_is_used_with_its_plugin_networks(custom, networks):
    model = custom.model(*as_sets(networks))
    rows = custom.experiment(networks).predictions().to_pylist()
    expected = sorted(row["score"] for row in rows if row["image"] == "test0.jpg")
    result = api.Predictor(model, settings=networks)(custom.image("test0.jpg"), min_score=0)
    assert sorted(triplet.score for triplet in result.triplets) == pytest.approx(expected, rel=1e-4)
    assert expected
    with pytest.raises(api.HoipipeError, match="needs the class 'ByColour'"):
        api.Predictor(model, settings={"extract.backbone": networks["extract.backbone"]})
    given = api.Predictor(model, settings=networks | {"detect.boxes": "none"})
    pixels = np.asarray(Image.open(custom.image("test0.jpg")))
    assert given(pixels, 0, boxes=result.instances).instances == result.instances
    (custom.folder / "weights.txt").write_text("0.25")
    with pytest.raises(api.HoipipeError, match="other weights"):
        api.Predictor(model, settings=networks)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("detector", "x[-1], y[-1]]", "x[-1] - x[0], 1]", "is reversed"),
        ("detector", ".of(boxes,", ".of(np.divide(boxes, 400),", "in shares of the image"),
        ("detector", "[0.9]", "[90]", "from 0 to 1"),
        ("detector", "names.append(name)", "names.append(1)", "categories must be"),
        ("detector", "y[-1]])", "y[-1], 0.9])", "shape (N, 4)"),
        ("detector", "hoipipe.DetectedBoxes.of", "", "must give a hoipipe.DetectedBoxes"),
        ("detector", "for image in images]", "for image in images * 2]", "a list of 1 results"),
        ("detector", "def detect(", "def find(", "ByColour must implement detect"),
        ("detector", "= ['person', 'bicycle', ", "= ['person', ", "has no name for"),
        ("detector", "size[::-1]", "size", "Filled.segment must give"),
        ("detector", "* 17", "* 16", "of the shape (17, 3)"),
        ("backbone", "FeatureMap(values,", "FeatureMap(values[None],", "give values (C, H, W)"),
        ("backbone", "read_text()", "read_texts()", "line 11, in feature_maps"),
    ],
)
def test_a_wrong_result_is_refused(custom, networks, file, old, new, message):
    edit(custom.folder / f"{file}.py", old, new)
    assert message in custom("evaluate", *as_sets(networks), fails=True).stderr


def test_an_entry_point_never_takes_over_a_built_in_word(tmp_path, monkeypatch):
    (tmp_path / "poses.py").write_text(CENTRED)
    for name in ("vitpose", "centred"):
        install(tmp_path, monkeypatch, "pose_estimators", name, "poses:Centred")
    assert Settings.of({"detect.keypoints": "centred"}).plugins
    assert not Settings.of({"detect.keypoints": "vitpose"}).plugins


def test_a_reader_gives_what_the_same_labels_do_as_custom(custom, monkeypatch):
    (custom.folder / "reader.py").write_text(READER)
    expected = custom.scores()
    custom.dataset = f"{custom.folder}/reader.py:Renamed"
    assert custom.rebuilt() == set()
    assert custom.scores() == expected
    assert "No problems found" in custom("check").stdout

    install(custom.folder, monkeypatch, "datasets", "renamed", "reader:Renamed")
    custom.dataset = "renamed"
    assert "mount horse" in custom.scores(*sets("dataset.riding=mount"))["per_class"]["default"]
    assert "dataset.riding" in hoipipe("settings", "--dataset", "renamed").stdout
    assert "mean 'dataset.riding'" in custom("train", *sets("dataset.rding=a"), fails=True).stderr
    assert "did you mean 'renamed'" in hoipipe("check", "--dataset", "renamd", fails=True).stderr

    edit(custom.folder / "reader.py", '"verb": row', '"role": row')
    assert (
        "Renamed.labels('train'), row 1: the role is 'ride'" in custom("train", fails=True).stderr
    )
    edit(custom.folder / "reader.py", ".csv", ".tsv")
    assert "line 10, in labels" in custom("train", fails=True).stderr
