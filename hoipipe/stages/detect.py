"""The detect stage: each image's raw boxes, and the masks and keypoints of its selected instances.

Each comes from a network, a results file or the annotations. `select.py` chooses the instances.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import remember, remember_by_key
from hoipipe.data.arrays import object_array
from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.data.checks.units import TRUST, PlacedBoxes, check_given_boxes, sample_images
from hoipipe.data.formats.detections.detection_files import SPLIT
from hoipipe.data.formats.detections.results_file import listed_objects, read_numbering
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.interfaces import (
    DetectedBoxes,
    Detector,
    PoseEstimator,
    Segmenter,
)
from hoipipe.models.perception.precomputed import FromResults
from hoipipe.models.perception.weights import CONFIG_FILES
from hoipipe.settings.networks import built_in_words
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.feeding import feed, feed_boxes
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.graph.node import SourceNode, reader_for
from hoipipe.stages.graph.sources import AnnotationSource, ResultsSource, Source
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.select import SELECTION, selected_boxes
from hoipipe.versions import version_of

# By the setting that names its source, the field of each of the stage's tables in COCO's files.
COCO_FIELDS = {
    "detect.boxes": "bbox",
    "detect.masks": "segmentation",
    "detect.keypoints": "keypoints",
}
MODEL_FILES = (*CONFIG_FILES, "model.safetensors")
POSE_MARGIN = 0.15  # of a person's longer side: a joint within it is not outside the box


def is_results_file(source: str) -> bool:
    """Return whether a value of `detect.*` names detections: a file, or a non-model folder of JSON.

    A built-in word, such as `annotations`, never means a folder, even if that exists.
    """
    if source.lower().endswith((".json", ".pkl", ".pickle")) or SPLIT in source:
        return True
    folder = Path(os.path.expanduser(source))
    is_word = any(source in built_in_words(setting) for setting in COCO_FIELDS)
    if is_word or not source or not os.path.isdir(folder):
        return False
    is_model = any((folder / name).exists() for name in MODEL_FILES)
    return not is_model and any(folder.rglob("*.json"))


def _listed_objects(
    cache: Path | None, results: FromResults, label_files: Mapping[str, Path]
) -> dict[str, tuple[str, ...]]:
    """Read the label file's list of objects, for each split whose detections are a folder."""
    objects = {}
    for split, path in label_files.items():
        if results.path(split).is_dir():
            (listed,) = remember(cache, path.parent, [path.name], listed_objects)
            objects[split] = tuple(listed or ())
    return objects


def choose_source(
    cache: Path | None,
    setting: str,
    settings: Settings,
    objects: Sequence[str],
    download: bool,
    label_files: Mapping[str, Path] | None = None,
) -> Source[Any]:
    """Return the annotations, the results file or the network that one of `COCO_FIELDS` is set to.

    `objects` are the head's, which a prompted detector looks for. `label_files` are those of a `custom`
    dataset, by split.
    """
    field = COCO_FIELDS[setting]
    value = settings.detect.pick()[setting]
    if value == "annotations":
        return AnnotationSource(cache, setting, field)
    if not is_results_file(value):
        return NetworkSpec.of(cache, setting, settings, download, objects)
    # Keypoints are a person's, whatever the file's numbers.
    numbering = None if field == "keypoints" else read_numbering(settings.detect.categories)
    results = FromResults(os.path.abspath(os.path.expanduser(value)), field, numbering)
    if label_files and not numbering:
        results.objects = _listed_objects(cache, results, label_files)
    return ResultsSource(cache, setting, results)


def _detect(source: Source[Detector], shard: ShardInputs) -> Results:
    detector = shard.open(source)
    for row, boxes in feed(shard, detector, range(len(shard)), detector.detect):
        yield row, {BoxesNode.kind: vars(boxes)}


def best_first(rows: np.ndarray, detections: Sequence[DetectedBoxes]) -> PlacedBoxes:
    """Join the boxes of the images at `rows` into one table, sorted by falling score."""
    image = np.repeat(rows, [len(boxes) for boxes in detections])
    joined = DetectedBoxes.concatenate(detections)
    return PlacedBoxes(image, joined.box)[np.argsort(-joined.score, kind="stable")]


class BoxesNode(SourceNode[Detector]):
    """The node of each image's raw boxes. All are kept, so a new threshold never reruns the detector."""

    stage = "detect"
    kind = "boxes"
    suffix = ".parquet"
    batched_by_shape = True

    def computation(self) -> Computation:
        return partial(_detect, self.source)

    def _check_units(self, sample: Subset) -> None:
        reader = reader_for([self], sample)
        detections = [
            DetectedBoxes(**reader.read(self.name, place)) for place in range(len(sample))
        ]
        labels = sample.images.labels
        origin = f"the detector, on the images of {listing(labels.files.values())}"
        check_given_boxes(
            origin, labels, best_first(sample.rows, detections), sample.images.known_sizes
        )

    def check_after(self, subsets: Sequence[Subset]) -> str:
        """Raise if a user's labels match the network's boxes only in other units.

        This is the only sign of labels that were made on slightly smaller copies of the images.
        """
        for subset in subsets:
            images = subset.images
            if images.labels.benchmark.published or images.labels.trusted or not self.network:
                continue
            rows = sample_images(np.intersect1d(subset.rows, images.labels.triplets.image))
            if len(rows):
                compared = self.image_keys(images)[rows], images.label_fingerprints.boxes[rows]
                key = digest(version_of("checks"), self.artifact.key, *compared)
                remember_by_key(self.cache, key, partial(self._check_units, Subset(images, rows)))
        return ""


def _describe_lacking(tally: Counter[str], what: str) -> str:
    """Say how many of the selected instances have no mask or no pose, if any have none."""
    if not tally["lacking"]:
        return ""
    return f"{tally['lacking']:,} of {tally['instances']:,} instances have no {what}"


def _segment(source: Source[Segmenter], shard: ShardInputs) -> Results:
    instances = [selected_boxes(shard.reader.read(SELECTION, row)) for row in range(len(shard))]
    segmenter = shard.open(source)
    no_masks: Sequence[str] = []
    for row, counts in feed_boxes(shard, segmenter, instances, segmenter.segment_batch, no_masks):
        shard.tally.update(instances=len(counts), lacking=counts.count(""))
        yield row, {MasksNode.kind: {"counts": object_array(counts)}}


class MasksNode(SourceNode[Segmenter]):
    """The node of each selected instance's mask, as RLE or "" for none. Its parent is the selection."""

    stage = "detect"
    kind = "masks"
    suffix = ".parquet"

    def computation(self) -> Computation:
        return partial(_segment, self.source)

    def check_after(self, subsets: Sequence[Subset]) -> str:
        return _describe_lacking(self.tally(subsets), "masks")


def _count_joints(poses: np.ndarray, boxes: np.ndarray) -> Counter[str]:
    """Count the missing poses among `poses` (N, 17, 3), and the joints outside `boxes` (N, 4)."""
    seen = poses[..., 2] > 0
    points = poses[..., :2]
    top_left = boxes[:, None, :2]
    bottom_right = boxes[:, None, 2:]
    margin = POSE_MARGIN * (bottom_right - top_left).max(-1, keepdims=True)
    outside = ((points < top_left - margin) | (points > bottom_right + margin)).any(-1)
    return Counter(
        instances=len(poses),
        lacking=int((~seen.any(1)).sum()),
        joints=int(seen.sum()),
        outside=int((seen & outside).sum()),
    )


def _estimate_poses(source: Source[PoseEstimator], shard: ShardInputs) -> Results:
    selections = (selected_boxes(shard.reader.read(SELECTION, row)) for row in range(len(shard)))
    people = [instances[instances.category == PERSON] for instances in selections]
    estimator = shard.open(source)
    no_poses = np.zeros((0, KEYPOINTS, 3))
    for row, poses in feed_boxes(shard, estimator, people, estimator.estimate_batch, no_poses):
        joints = poses.astype(np.float32)
        shard.tally.update(_count_joints(joints, people[row].box))
        seen = joints[..., 2:] > 0
        yield row, {KeypointsNode.kind: {"keypoints": joints * seen}}


class KeypointsNode(SourceNode[PoseEstimator]):
    """The node of each selected person's 17 joints, 0 where not found. Its parent is the selection."""

    stage = "detect"
    kind = "keypoints"
    suffix = ".parquet"

    def computation(self) -> Computation:
        return partial(_estimate_poses, self.source)

    def check_after(self, subsets: Sequence[Subset]) -> str:
        """Raise if most joints lie outside their boxes. Otherwise say how many people have no pose."""
        tally = self.tally(subsets)
        is_trusted = all(subset.images.labels.trusted for subset in subsets)
        if 2 * tally["outside"] > tally["joints"] and not is_trusted:
            raise HoipipeError(
                f"{tally['outside']:,} of {tally['joints']:,} keypoints fall outside their people's "
                "boxes. They must be x, y, confidence in pixels of the whole image; change "
                f"{self.source.setting}. {TRUST}"
            )
        return _describe_lacking(tally, "keypoints")
