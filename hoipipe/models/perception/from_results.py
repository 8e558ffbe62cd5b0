"""Boxes, masks and keypoints from other people's results files."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.boxes import to_xywh
from hoipipe.data.formats.detections.detection_files import SPLIT, read_results
from hoipipe.data.formats.detections.results_file import Detections, Numbering, ResultsFile
from hoipipe.models.perception.borrowing import SEEN_JOINT, Borrower, Offer, has_faint_joints
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector, InputImage


@dataclass(frozen=True)
class ResultsConfig:
    """Which files are read, and how. Their content and the `numbering` are in the key."""

    pattern: str  # a path, in which `{split}` stands for each split's name
    field: str  # that is read: `bbox`, `segmentation` or `keypoints`
    numbering: Numbering | None = None  # of the files' categories, if `detect.categories` gives it
    # By split, the labels' own list of objects, which the numbers in a folder may index
    objects: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    def path(self, split: str) -> Path:
        """The file of the split with this name."""
        return Path(self.pattern.replace(SPLIT, split))

    def read(self, split: str) -> ResultsFile:
        """The entries of that file that have the field."""
        return read_results(
            self.path(split), self.field, self.numbering, self.objects.get(split, ())
        )

    def interpretation(self, split: str) -> list[Any]:
        """What else decides that file's results: the labels' objects, or the threshold for joints.

        It is empty if neither makes a difference to this file.
        """
        results = self.read(split)
        poses = results.detections.value
        if self.field == "keypoints" and poses is not None and has_faint_joints(poses):
            return [SEEN_JOINT]
        return list(results.objects)


class FromResults(Detector, Borrower):
    """Perception that looks each image up in its split's results file."""

    def __init__(self, config: ResultsConfig) -> None:
        self.config = config
        self._files: dict[str, ResultsFile] = {}

    def _detections(self, image: InputImage) -> Detections:
        split = image.split_name
        if split not in self._files:
            self._files[split] = self.config.read(split)
        return self._files[split].of(image.name, int(image.split.images.number[image.row]))

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        """The boxes of each image's entries."""
        return [
            DetectedBoxes.of(found.box, found.score, found.category)
            for found in map(self._detections, images)
        ]

    def offers(self, image: InputImage, field: str) -> list[Offer]:
        """The masks or poses of the image's entries."""
        found = self._detections(image)
        assert found.value is not None
        extents = [None if np.isnan(box[0]) else box.tolist() for box in to_xywh(found.box)]
        return list(map(Offer, found.value, extents, found.category))

    def origin(self, image: InputImage) -> str:
        """The image's results file."""
        return str(self.config.path(image.split_name))
