"""Boxes, masks and keypoints that need no network: a dataset's annotations, and results files.

A mask or a pose goes to the selected box that overlaps it most.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hoipipe.data.arrays import object_array
from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.data.boxes import MATCH_IOU, from_xywh, iou_matrix, merge_repeats, to_xywh
from hoipipe.data.formats.detections.detection_files import SPLIT, read_results
from hoipipe.data.formats.detections.results_file import Detections, Numbering, ResultsFile
from hoipipe.data.split import LabelledInstances
from hoipipe.data.vocabulary import common_name
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.interfaces import (
    DetectedBoxes,
    Detector,
    InputImage,
    PoseEstimator,
    Segmenter,
)

T = TypeVar("T")
SAME_INSTANCE = 0.9  # boxes this close are one instance, whatever their categories
SEEN_JOINT = 0.2  # the confidence from which a joint counts, as for ViTPose. Labels have 1 or 2
Extent = Sequence[float]  # x, y, width, height
MOST_ANNOTATED = 1000  # boxes in one image


class MaskOrPose(NamedTuple):
    """A mask or a pose in COCO's format, with its box if it has one, and its category."""

    value: Any
    box: Extent | None
    category: str


def _best_matches(
    instances: DetectedBoxes, boxes: np.ndarray, categories: Sequence[str]
) -> np.ndarray:
    """Return, for each instance, the row of the best match among `boxes` (M, 4), or -1."""
    if not len(boxes):
        return np.full(len(instances), -1)
    names = object_array([common_name(name) for name in instances.category])
    same = names[:, None] == object_array([common_name(name) for name in categories])
    overlap = iou_matrix(instances.box, boxes)
    overlap *= overlap >= np.where(same, MATCH_IOU, SAME_INSTANCE)
    preference = overlap + (same & (overlap > 0))  # any of the same category beats the others
    return np.where(overlap.any(1), preference.argmax(1), -1)


def _parse_mask(value: Any, image: InputImage) -> tuple[str, Extent]:
    from hoipipe.data import masks

    counts = masks.from_coco(value, *image.size)
    return counts, masks.bounding_box(counts, *image.size)


def _parse_pose(value: Any, _image: InputImage) -> tuple[np.ndarray, Extent]:
    pose = np.array(value, float).reshape(KEYPOINTS, 3)
    pose[pose[:, 2] < SEEN_JOINT] = 0
    seen = pose[pose[:, 2] > 0, :2]
    if not len(seen):
        return pose, [0, 0, 0, 0]
    return pose, [*seen.min(0), *np.ptp(seen, axis=0)]


def has_faint_joints(poses: Iterable[Any]) -> bool:
    """Return whether any pose, in COCO's format, has a confidence between 0 and `SEEN_JOINT`."""
    confidences = (np.array(pose, float).reshape(KEYPOINTS, 3)[:, 2] for pose in poses)
    return any(((joints > 0) & (joints < SEEN_JOINT)).any() for joints in confidences)


class PrecomputedMasksAndPoses(Segmenter, PoseEstimator):
    """A segmenter and pose estimator that matches existing masks and poses to the given boxes."""

    reads_pixels = False

    @abstractmethod
    def available(self, image: InputImage, field: str) -> list[MaskOrPose]:
        """Return an image's entries for COCO's `field`: `segmentation` or `keypoints`."""

    @abstractmethod
    def origin(self, image: InputImage) -> str:
        """Return where an image's entries come from, for an error message."""

    def _assign(
        self,
        image: InputImage,
        instances: DetectedBoxes,
        field: str,
        parse: Callable[[Any, InputImage], tuple[T, Extent]],
        nothing: T,
    ) -> list[T]:
        """Return each instance's best match, or `nothing`. `parse` gives an entry's value and extent."""
        available = self.available(image, field)
        values = []
        boxes = []
        for entry in available:
            try:
                value, extent = parse(entry.value, image)
            except (ValueError, TypeError, KeyError) as error:
                raise HoipipeError(
                    f"{self.origin(image)}: {field} of {image.name}: {error}"
                ) from None
            values.append(value)
            boxes.append(entry.box or extent)
        corners = from_xywh(np.array(boxes, float).reshape(-1, 4))
        best = _best_matches(instances, corners, [entry.category for entry in available])
        return [values[position] if position >= 0 else nothing for position in best]

    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        return self._assign(image, instances, "segmentation", _parse_mask, "")

    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        blank = np.zeros((KEYPOINTS, 3))
        return np.array(self._assign(image, people, "keypoints", _parse_pose, blank))


def annotated_boxes(image: InputImage, paired_only: bool = False) -> DetectedBoxes:
    """Return an image's labelled boxes at score 1: all but crowds, or only those in a triplet."""
    split = image.split
    rows = split.instance_rows(image.row)
    kept = split.paired[rows] if paired_only else ~split.instances.crowd[rows]
    if kept.sum() > MOST_ANNOTATED:
        raise HoipipeError(
            f"{image.name} has {kept.sum()} labelled boxes; the limit is {MOST_ANNOTATED}"
        )
    box = split.instances.box[rows][kept]
    category = split.category_names[rows][kept]
    if split.repeats and len(box):
        box, category = merge_repeats(box, category)
    return DetectedBoxes.of(box, np.ones(len(box)), category)


def annotated_values(instances: LabelledInstances, field: str) -> np.ndarray | None:
    """Return each instance's `segmentation` or `keypoints`, or None if the labels lack that field."""
    return instances.outline if field == "segmentation" else instances.pose


class FromAnnotations(Detector, PrecomputedMasksAndPoses):
    """A detector, segmenter and pose estimator that returns the ground truth, without crowds."""

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        return [annotated_boxes(image) for image in images]

    def available(self, image: InputImage, field: str) -> list[MaskOrPose]:
        rows = image.split.instance_rows(image.row)
        instances = image.split.instances[rows]
        values = annotated_values(instances, field)
        if values is None:
            return []
        available = map(
            MaskOrPose, values, to_xywh(instances.box).tolist(), image.split.category_names[rows]
        )
        return [
            entry
            for entry, crowd in zip(available, instances.crowd, strict=True)
            if entry.value and not crowd
        ]

    def origin(self, image: InputImage) -> str:
        return "the labels"


@dataclass(eq=False)
class FromResults(Detector, PrecomputedMasksAndPoses):
    """A detector, segmenter and pose estimator that looks each image up in its split's results file."""

    pattern: str  # a path, in which `{split}` stands for each split's name
    field: str  # that is read: `bbox`, `segmentation` or `keypoints`
    numbering: Numbering | None = None  # of the files' categories, if `detect.categories` gives it
    # By split, the label file's list of objects, which the numbers in a folder may index
    objects: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    _files: dict[str, ResultsFile] = dataclasses.field(default_factory=dict, init=False)

    def path(self, split: str) -> Path:
        """Return the path of a split's results file."""
        return Path(self.pattern.replace(SPLIT, split))

    def read(self, split: str) -> ResultsFile:
        """Read the entries of a split's file that have `field`."""
        return read_results(
            self.path(split), self.field, self.numbering, self.objects.get(split, ())
        )

    def interpretation(self, split: str) -> list[Any]:
        """Return what else decides how a split's file is read: the object list, or the joint threshold.

        The list is empty if neither makes a difference to this file.
        """
        results = self.read(split)
        poses = results.detections.value
        if self.field == "keypoints" and poses is not None and has_faint_joints(poses):
            return [SEEN_JOINT]
        return list(results.objects)

    def _detections(self, image: InputImage) -> Detections:
        split = image.split_name
        if split not in self._files:
            self._files[split] = self.read(split)
        return self._files[split].of(image.name, int(image.split.images.number[image.row]))

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        return [
            DetectedBoxes.of(found.box, found.score, found.category)
            for found in map(self._detections, images)
        ]

    def available(self, image: InputImage, field: str) -> list[MaskOrPose]:
        found = self._detections(image)
        assert found.value is not None
        extents = [None if np.isnan(box[0]) else box.tolist() for box in to_xywh(found.box)]
        return list(map(MaskOrPose, found.value, extents, found.category))

    def origin(self, image: InputImage) -> str:
        return str(self.path(image.split_name))
