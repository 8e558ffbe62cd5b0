"""Boxes, masks and keypoints from other people's results files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hoipipe.data.boxes import from_xywh
from hoipipe.data.formats.category_numbers import Numbering
from hoipipe.data.formats.coco_results import Entry, ResultsFile, read_coco_results
from hoipipe.models.perception.borrowing import Borrower, Offer
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector, InputImage

SPLIT = "{split}"


@dataclass(frozen=True)
class ResultsConfig:
    """Which files are read, and how. Their content and the `numbering` are in the key."""

    pattern: str  # a path, in which `{split}` stands for each split's name
    field: str  # that is read: `bbox`, `segmentation` or `keypoints`
    numbering: Numbering | None = None  # of the files' categories, if `detect.categories` gives it

    def path(self, split: str) -> Path:
        """The file of the split with this name."""
        return Path(self.pattern.replace(SPLIT, split))

    def read(self, split: str) -> ResultsFile:
        """The entries of that file that have the field."""
        return read_coco_results(self.path(split), self.field, self.numbering)


class FromResults(Detector, Borrower):
    """Perception that looks each image up in its split's results file."""

    def __init__(self, config: ResultsConfig) -> None:
        self.config = config
        self._files: dict[str, ResultsFile] = {}

    def _entries(self, image: InputImage) -> list[Entry]:
        split = image.split_name
        if split not in self._files:
            self._files[split] = self.config.read(split)
        return self._files[split].of(image.name, int(image.split.images.number[image.row]))

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        """The boxes of each image's entries."""
        return [
            DetectedBoxes.of(
                box=from_xywh(np.reshape([entry["bbox"] for entry in entries], (-1, 4))),
                score=[entry["score"] for entry in entries],
                category=[entry["category"] for entry in entries],
            )
            for entries in map(self._entries, images)
        ]

    def offers(self, image: InputImage, field: str) -> list[Offer]:
        """The masks or poses of the image's entries."""
        entries = self._entries(image)
        return [Offer(entry[field], entry.get("bbox"), entry["category"]) for entry in entries]

    def origin(self, image: InputImage) -> str:
        """The image's results file."""
        return str(self.config.path(image.split_name))
