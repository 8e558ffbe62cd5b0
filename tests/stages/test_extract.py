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
def test_a_backbone_runs_once_per_image_whatever_the_boxes_and_the_head(custom, passes, family):
    backbone = sets(f"extract.backbone={save_backbone(custom.folder / 'backbone', family)}")
    assert custom.rebuilt(*backbone) & FEATURES == {"maps"}
    detector = (
        f"detect.boxes={save_detector(custom.folder / 'detector')}",
        "detect.unknown_objects=miss",
    )
    for changes in (
        ["detect.object_score=0.1"],
        ["detect.boxes=annotations"],
        ["train.head=idn"],
        detector,
    ):
        assert "models" in custom.rebuilt(*backbone, *sets(*changes))
    assert len(passes) == len(set(passes)) == 27


def test_a_finer_backbones_crops_are_cut_during_its_pass(custom, passes):
    backbone = sets(f"extract.backbone={save_backbone(custom.folder / 'backbone', 'fine')}")
    assert custom.rebuilt(*backbone) & FEATURES == {"maps", "crops"}
    assert custom.rebuilt(*backbone, *sets("detect.object_score=0.1")) & FEATURES == {"crops"}
    assert len(passes) == 2 * 27
    with h5py.File(next(custom.cache.glob("maps/*/*.h5"))) as file:
        assert file["shape"][0].tolist() == [5, 6]  # from 9 by 12 patches


def test_a_fine_backbone_that_its_config_hides_is_refused(custom, monkeypatch):
    backbone = save_backbone(custom.folder / "backbone", "fine")
    monkeypatch.setattr("hoipipe.models.perception.weights.backbone_stride", lambda _: 32)
    assert (
        "add patch_size"
        in custom("extract", *sets(f"extract.backbone={backbone}"), fails=True).stderr
    )


@pytest.fixture
def two_sets(custom):
    second = save_backbone(custom.folder / "second", "siglip")
    named = f"features.second.backbone={second}", "features.second.side=128"
    return sets("train.head=context", "context.more_features=second", *named)


def test_a_head_reads_two_backbones(custom, two_sets, passes):
    one = custom.predictions(*sets("train.head=context"))
    assert custom.rebuilt(*two_sets) == {"maps"} | TRAINED
    assert custom.predictions(*two_sets) != one
    assert status(custom, *two_sets)["maps:second"]["state"] == "built"
    assert custom.rebuilt(*two_sets, *sets("features.second.side=96")) == {"maps"} | TRAINED
    passes.clear()
    custom("extract", *sets(f"extract.backbone={custom.folder / 'second'}", "extract.side=128"))
    assert passes == []  # the same features, under another name


def test_an_exported_model_keeps_both_its_backbones(custom, two_sets):
    model, out = custom.model(*two_sets), custom.folder / "found"
    photos = [custom.image(row["image"]) for row in custom.rows("test")]
    custom("export", *two_sets, "--out", custom.folder / "run.parquet")
    custom.predict(photos, model, out, "--min-score", 0)
    ours, expected = (
        pq.read_table(path)["score"]
        for path in (out / "predictions.parquet", custom.folder / "run.parquet")
    )
    np.testing.assert_array_equal(np.sort(ours), np.sort(expected))

    other = sets(
        f"features.second.backbone={save_backbone(custom.folder / 'other', 'siglip', seed=1)}"
    )
    refusal = custom.predict(photos, model, out, *other, fails=True).stderr
    assert "set features.second.backbone" in refusal
    refusal = custom.predict(
        photos, model, out, *sets("features.second.side=64"), fails=True
    ).stderr
    assert "features.second.side cannot be changed" in refusal and "128" in refusal

    start = sets(f"train.init={model}")
    assert "more_looks" in custom("train", *two_sets, *start).stderr
    loaded = custom("train", *two_sets, *start, *other).stderr
    assert ("looks" in loaded, "more_" in loaded) == (True, False)


def test_a_feature_set_that_nothing_reads_is_not_computed(custom):
    custom("evaluate")
    assert custom.rebuilt(*sets("features.second.backbone=./no/model")) == set()


@pytest.mark.parametrize("changes", [[], ["features.second.backbone=none"]])
def test_asking_for_a_feature_set_with_no_backbone_is_refused_before_any_work(custom, changes):
    asking = sets("train.head=context", "context.more_features=second", *changes)
    assert "set features.second.backbone" in custom("evaluate", *asking, fails=True).stderr
    assert custom.files() == {}


def test_reading_an_artifact_that_is_not_there_is_an_error():
    with pytest.raises(HoipipeError, match="no crops"):
        ShardReader({}).read("crops", 0)
