import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from torchvision.ops import batched_nms

from hoipipe.data.boxes import group_overlaps, merge_repeats
from tests.helpers.custom_project import entry as custom_entry
from tests.helpers.project import results_file, sets, stored_records
from tests.helpers.strategies import generators


@given(generators)
def test_nms_equals_torchvision(random):
    boxes, kinds = np.sort(random.random((30, 2, 2)), 1).reshape(30, 4), random.integers(2, size=30)
    expected = batched_nms(
        torch.tensor(boxes), -torch.arange(30.0).double(), torch.tensor(kinds), 0.3
    )
    assert np.unique(group_overlaps(boxes, kinds, 0.3)).tolist() == expected.tolist()


def test_repeated_boxes_merge_by_category():
    boxes = np.array([[0.0, 0, 10, 10], [0, 0, 12, 10], [0, 0, 10, 10], [50, 50, 60, 60]])
    merged, kinds = merge_repeats(boxes, np.array([1, 1, 2, 1]))
    assert sorted(zip(kinds, merged[:, 2], strict=True)) == [(1, 11), (1, 60), (2, 10)]


def selection(project):
    newest = max(project.cache.glob("selection/*"), key=lambda path: path.stat().st_mtime_ns)
    return [row for path in newest.glob("*.parquet") for row in pq.read_table(path).to_pylist()]


def test_results_files_and_the_selection(untrained):
    path = results_file(untrained)
    sources = sets(
        *(f"detect.{name}={path}" for name in ("boxes", "masks", "keypoints")),
        "extract.backbone=none",
    )
    assert untrained.scores(*sources)["boxes"] == "detected"
    rows = selection(untrained)
    assert min(row["score"] for row in rows if row["category"] == "person") == 0.5
    assert min(row["score"] for row in rows) == pytest.approx(0.4)
    assert {row["image"].split("_")[1] for row in rows if row["raw"] < 0} == {"train2014"}

    rebuilt = untrained.rebuilt(*sources, *sets("detect.object_score=0.2", "detect.max_people=1"))
    assert "selection" in rebuilt
    assert "boxes" not in rebuilt
    people = [
        row["image"]
        for row in selection(untrained)
        if row["category"] == "person" and row["raw"] >= 0
    ]
    assert len(people) == len(set(people))


def shifted(entries):
    return [
        e | {"keypoints": (np.array(e["keypoints"]) + [500, 0, 0] * 17).tolist()}
        for e in entries
        if "keypoints" in e
    ]


@pytest.mark.parametrize(
    ("setting", "change", "message"),
    [
        (
            "masks",
            lambda entries: [e for e in entries if e["image_id"] <= 24],
            "for 0 of the 8 images of test",
        ),
        ("keypoints", shifted, "fall outside"),
        ("boxes", lambda entries: [entries[0] | {"category_id": 0}], "entry 1: category_id 0"),
        (
            "masks",
            lambda entries: [
                e | {"segmentation": {"size": [9, 9], "counts": [81]}} for e in entries
            ],
            "a mask is 9x9",
        ),
    ],
)
def test_wrong_results_files_are_refused_every_time(trained, setting, change, message):
    path = results_file(trained, change)
    for _ in range(2):
        assert message in trained("detect", *sets(f"detect.{setting}={path}"), fails=True).stderr
    assert trained.rebuilt() == set()


def test_sources_that_the_recipe_does_not_read_are_never_touched(untrained):
    unread = sets(
        "train.head=context",
        "context.human_object=false",
        "detect.masks=./no/model",
        "detect.keypoints=./no/model",
    )
    assert not untrained.rebuilt(*unread) & {
        "masks",
        "keypoints",
        "object_parts",
        "body_parts",
        "part_crops",
    }


def test_a_missing_model_is_reported_before_the_first_shard(untrained):
    assert (
        "change extract.backbone"
        in untrained("evaluate", *sets("extract.backbone=./no/model"), fails=True).stderr
    )
    assert untrained.files() == {}


def test_a_kept_box_moves_to_the_mean_of_those_that_give_way_to_it(custom):
    boxes = [([100, 100, 200, 200], 0.8), ([110, 100, 210, 200], 0.4), ([290, 100, 390, 200], 0.9)]
    others = [entry for entry in custom.entries() if entry["file_name"] != "test0.jpg"]
    people = [custom_entry("test0.jpg", "person", *scored) for scored in boxes]
    custom.write_results(
        [*others, *people, custom_entry("test0.jpg", "horse", [90, 100, 200, 200])]
    )
    custom("detect", *sets("detect.average=true"))
    assert stored_records(custom.cache)["selection", "test0.jpg", "box"] == pytest.approx(
        np.array([[290, 100, 390, 200], [102, 100, 202, 200], [90, 100, 200, 200]])
    )
