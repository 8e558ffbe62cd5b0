"""Keys and outputs that no refactoring may move, held to `pinned.json`.

To record a change that is meant: `HOIPIPE_RECORD=1 make test ARGS=tests/released/test_pinned.py`.
"""

import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hoipipe as api
from tests.helpers.custom_project import label, write_csv
from tests.helpers.plugin_code import CENTRED
from tests.helpers.project import hoipipe, sets

HERE = Path(__file__).parent
PINNED = HERE / "pinned.json"
# `status` hashes a network's files and never loads them, so a config is enough.
NETWORKS = {
    "sam": {"model_type": "sam"},
    "vitpose": {"model_type": "vitpose"},
    "rtdetr": {"model_type": "rt_detr", "id2label": {"0": "person", "1": "kite"}},
    "owlv2": {"model_type": "owlv2"},
    "siglip": {"model_type": "siglip"},
    "fine": {"model_type": "dinov2", "patch_size": 8},
}
OTHER = "data.other.dataset=custom", "data.other.root=own", "data.other.split=train"
RUNS = {
    "annotations": ("detect.boxes=annotations", "detect.masks=annotations", "train.seed=1"),
    "networks": ("detect.boxes=detector", "detect.masks=sam/", "detect.keypoints=vitpose/"),
    "int8": ("detect.boxes=detector", "detect.precision=int8", "extract.precision=auto"),
    "half": ("detect.boxes=rtdetr/", "detect.precision=float16", "detect.side=320"),
    "prompted": ("detect.boxes=owlv2/",),
    "checkpoint": ("detect.boxes=detr-dc5.pth",),
    "stored crops": ("extract.backbone=fine/", "extract.storage=float16"),
    "colours": ("extract.backbone=colours", "train.head=idn"),
    "two backbones": (
        "train.head=context",
        "context.more_features=second",
        "features.second.backbone=fine/",
    ),
    "close-ups": ("train.head=text", "text.model=siglip/", "text.precision=int8"),
    "own head": ("train.head=head.py:Plain", "head.width=4"),
    "own poses": ("detect.keypoints=poses.py:Centred",),
    "fine-tuned": ("train.head=context", "train.init=context.safetensors"),
    "two datasets": ("train.head=context", "detect.boxes=detector", *OTHER),
    "labels alone": ("train.head=text", "text.close_ups=0", *OTHER, "data.other.pixels=false"),
}
PLAIN_HEAD = """
import torch
import hoipipe

class Plain(hoipipe.Head):
    class Settings(hoipipe.HeadSettings):
        width: int = hoipipe.setting(8, "size of the hidden layer")

    def __init__(self, settings, vocabulary, inputs):
        super().__init__(settings, vocabulary, inputs)
        self.hidden = torch.nn.Linear(hoipipe.PAIR_FEATURES + inputs.channels, settings.width)
        self.actions = torch.nn.Linear(settings.width, len(vocabulary.actions))

    def forward(self, batch):
        looks = self.features(batch).pooled()[batch.target]
        return self.actions(self.hidden(torch.cat([hoipipe.pair_features(batch), looks], 1)).tanh())
"""


def pinned(name, found):
    """What is recorded under this name, which is `found` while recording."""
    record = json.loads(PINNED.read_text())
    if os.environ.get("HOIPIPE_RECORD"):
        record[name] = found
        lines = (f" {json.dumps(key)}: {json.dumps(record[key])}" for key in sorted(record))
        PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return record[name]


def write_inputs(folder):
    """The files of the second format's archive, with more networks, own code and a custom dataset."""
    with tarfile.open(HERE / "format-2.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for name, config in NETWORKS.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
        for file in ("preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"):
            (folder / name / file).write_text("{}")
        (folder / name / "model.safetensors").write_text(name)
    (folder / "detr-dc5.pth").write_text("weights")
    (folder / "head.py").write_text(PLAIN_HEAD)
    (folder / "poses.py").write_text(CENTRED)
    (folder / "own/images").mkdir(parents=True)
    for number, split in enumerate(("train", "test")):
        pixels = np.random.default_rng(number).integers(256, size=(60, 80, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"own/images/{split}.ppm")
        boxes = [5, 5, 30, 55, 20, 30, 60, 58]
        rows = [label(f"{split}.ppm", verb, "horse", boxes) for verb in ("ride", "feed")]
        write_csv(folder / f"own/{split}.csv", rows)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pinned")
    write_inputs(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


def keys(*options):
    """Each artifact's key in an empty cache. The model's hashes those of all its images."""
    result = hoipipe("status", "--json", "--cache", "empty", *options)
    return {line["kind"]: line["key"] for line in json.loads(result.stdout)["artifacts"]}


@pytest.mark.parametrize("name", RUNS)
def test_the_keys_of_a_run_that_trains(inputs, name):
    found = keys("--root", "data", "--recipe", "recipe.toml", *sets(*RUNS[name]))
    assert found["models"]
    assert found == pinned(f"keys: {name}", found)


@pytest.mark.parametrize("model", ["context", "text"])
def test_the_keys_of_a_finished_model_on_other_classes(inputs, model):
    changes = sets(
        "detect.boxes=detector", "detect.keypoints=vitpose/", "extract.backbone=backbone"
    )
    changes += sets("text.model=siglip/") if model == "text" else []
    options = "--dataset", "custom", "--root", "own", "--model", f"{model}.safetensors"
    found = keys(*options, *changes)
    assert all(found.values())
    assert found == pinned(f"keys: finished {model}", found)


def hold_to_pinned(name, triplets, tolerance):
    """The best score of each class in each image stays, for all classes that are well above 0."""
    found = {}
    for triplet in triplets:
        found.setdefault(f"{triplet.image} {triplet.verb} {triplet.object}", triplet.score)
    best = sorted(found.items(), key=lambda item: -item[1])[:20]
    expected = pinned(name, {key: round(score, 5) for key, score in best})
    assert {key: found.get(key) for key in expected} == pytest.approx(expected, abs=tolerance)


def test_a_released_model_with_an_own_head(inputs):
    """`own-head.safetensors` is 0.2.0's export of the run "own head"."""
    settings = {"train.head": "head.py:Plain", "detect.boxes": "results.json"}
    model = HERE / "own-head.safetensors"
    triplets = api.predict("data/images/val2014", model, min_score=0, settings=settings)
    hold_to_pinned("outputs: own head", triplets, 1e-3)


@pytest.mark.parametrize("model", ["default", "fast"])
def test_the_shipped_models_on_photographs(photos, model):
    """In float32, as int8 rounds otherwise on each kind of processor."""
    settings = {f"{name}.precision": "float32" for name in ("detect", "extract", "text")}
    triplets = api.predict(photos[:3], model, min_score=0, settings=settings)
    hold_to_pinned(f"outputs: {model}", triplets, 0.01)
