"""How often a backbone runs, what is stored of it, and feature sets by name."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from hoipipe.cache.shard_reader import ShardReader
from hoipipe.errors import HoipipeError
from hoipipe.models.networks.backbones import TransformersBackbone
from tests.helpers.project import FEATURES, TRAINED, sets, status
from tests.helpers.tiny_networks import save_backbone, save_detector


@pytest.fixture
def passes(monkeypatch):
    """The name of each image that a backbone has run on, once per pass."""
    seen, run = [], TransformersBackbone.feature_maps

    def counted(backbone, images):
        seen.extend(image.name for image in images)
        return run(backbone, images)

    monkeypatch.setattr(TransformersBackbone, "feature_maps", counted)
    return seen


@pytest.mark.parametrize("family", ["dinov2", "resnet", "siglip"])
def test_a_backbone_runs_once_per_image_whatever_the_boxes_and_the_head(own, passes, family):
    backbone = sets(f"extract.backbone={save_backbone(own.folder / 'backbone', family)}")
    assert own.rebuilt(*backbone) & FEATURES == {"maps"}
    detector = (
        f"detect.boxes={save_detector(own.folder / 'detector')}",
        "detect.unknown_objects=miss",
    )
    for changes in (
        ["detect.object_score=0.1"],
        ["detect.boxes=annotations"],
        ["train.head=idn"],
        detector,
    ):
        assert "models" in own.rebuilt(*backbone, *sets(*changes))
    assert len(passes) == len(set(passes)) == 27


def test_a_finer_backbones_crops_are_cut_during_its_pass(own, passes):
    backbone = sets(f"extract.backbone={save_backbone(own.folder / 'backbone', 'fine')}")
    assert own.rebuilt(*backbone) & FEATURES == {"maps", "crops"}
    assert own.rebuilt(*backbone, *sets("detect.object_score=0.1")) & FEATURES == {"crops"}
    assert len(passes) == 2 * 27
    with h5py.File(next(own.cache.glob("maps/*/*.h5"))) as file:
        assert file["shape"][0].tolist() == [5, 6]  # from 9 by 12 patches


def test_a_fine_backbone_that_its_config_hides_is_refused(own, monkeypatch):
    backbone = save_backbone(own.folder / "backbone", "fine")
    monkeypatch.setattr(
        "hoipipe.models.perception.weights.transformers_folder.backbone_stride", lambda _: 32
    )
    assert (
        "add patch_size" in own("extract", *sets(f"extract.backbone={backbone}"), fails=True).stderr
    )


@pytest.fixture
def two_sets(own):
    second = save_backbone(own.folder / "second", "siglip")
    named = f"features.second.backbone={second}", "features.second.side=128"
    return sets("train.head=context", "context.more_features=second", *named)


def test_a_head_reads_two_backbones(own, two_sets, passes):
    one = own.predictions(*sets("train.head=context"))
    assert own.rebuilt(*two_sets) == {"maps"} | TRAINED
    assert own.predictions(*two_sets) != one
    assert status(own, *two_sets)["maps:second"]["state"] == "built"
    assert own.rebuilt(*two_sets, *sets("features.second.side=96")) == {"maps"} | TRAINED
    passes.clear()
    own("extract", *sets(f"extract.backbone={own.folder / 'second'}", "extract.side=128"))
    assert passes == []  # the same features, under another name


def test_an_exported_model_keeps_both_its_backbones(own, two_sets):
    model, out = own.model(*two_sets), own.folder / "found"
    photos = [own.image(row["image"]) for row in own.rows("test")]
    own("export", *two_sets, "--out", own.folder / "run.parquet")
    own.predict(photos, model, out, "--min-score", 0)
    ours, expected = (
        pq.read_table(path)["score"]
        for path in (out / "predictions.parquet", own.folder / "run.parquet")
    )
    np.testing.assert_array_equal(np.sort(ours), np.sort(expected))

    other = sets(
        f"features.second.backbone={save_backbone(own.folder / 'other', 'siglip', seed=1)}"
    )
    refusal = own.predict(photos, model, out, *other, fails=True).stderr
    assert "set features.second.backbone to the ones that it knows" in refusal
    refusal = own.predict(photos, model, out, *sets("features.second.side=64"), fails=True).stderr
    assert "features.second.side cannot be changed: this model was trained with 128." in refusal

    start = sets(f"train.init={model}")
    assert "more_looks" in own("train", *two_sets, *start).stderr
    loaded = own("train", *two_sets, *start, *other).stderr
    assert ("looks" in loaded, "more_" in loaded) == (True, False)


def test_a_feature_set_that_nothing_reads_is_not_computed(own):
    own("evaluate")
    assert own.rebuilt(*sets("features.second.backbone=./no/model")) == set()


@pytest.mark.parametrize("changes", [[], ["features.second.backbone=none"]])
def test_asking_for_a_feature_set_with_no_backbone_is_refused_before_any_work(own, changes):
    asking = sets("train.head=context", "context.more_features=second", *changes)
    assert "set features.second.backbone" in own("evaluate", *asking, fails=True).stderr
    assert own.files() == {}


def test_reading_an_artifact_that_is_not_there_is_an_error():
    with pytest.raises(HoipipeError, match="there are no crops to read"):
        ShardReader({}).read("crops", 0)
