"""Poses from a results file."""

import numpy as np
import pytest

from hoipipe.cache.keys import item_keys
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage
from hoipipe.models.perception.precomputed import FromResults
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.sources import ResultsSource
from references.tool_files.rows import dump
from tests.helpers.custom_project import entry

BOX = [100, 50, 200, 250]


def source_of(custom, confidences):
    """A file with one pose, as Ultralytics writes it: a place and a confidence for every joint."""
    joints = np.column_stack([np.linspace(BOX[:2], BOX[2:], 17), np.resize(confidences, 17)])
    pose = entry("test0.jpg", "person", BOX) | {"keypoints": joints.ravel().tolist()}
    path = dump(custom.folder / "poses.json", [pose])
    return ResultsSource(custom.cache, "detect.keypoints", FromResults(str(path), "keypoints"))


def test_a_joint_of_low_confidence_is_not_seen(custom):
    image = InputImage(DATASETS["custom"].load(custom.root, ["test"]), 0)
    people = DetectedBoxes.of([BOX], [1], ["person"])
    (pose,) = source_of(custom, [0.9, 0.003, 0.2, 0.19]).open("cpu").estimate_poses(image, people)
    assert pose[:4, 2].tolist() == [0.9, 0, 0.2, 0]
    assert pose.any(1).sum() == 9


@pytest.mark.parametrize(("confidences", "is_kept"), [([0, 1, 2], True), ([0.9, 0.003], False)])
def test_only_a_file_with_such_joints_loses_the_key_of_its_content_alone(
    custom, confidences, is_kept
):
    source = source_of(custom, confidences)
    images = ImageSet(custom.cache, DATASETS["custom"].load(custom.root, ["test"]), training=False)
    (of_content,) = item_keys([source.checksum("test").encode()])
    assert (source.fingerprints(images)[-1][0] == of_content) == is_kept
