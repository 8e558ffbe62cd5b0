"""Other people's detections in memory, whichever format they came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hoipipe.data.arrays import AlignedArrays
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.image_names import ImageKey, ImageKeys


@dataclass(frozen=True)
class Detections(AlignedArrays):
    """Detected instances, one to a row."""

    image: np.ndarray  # a position in the file's `images`
    box: np.ndarray  # (N, 4) x1, y1, x2, y2; NaN for a mask or a pose that came with none
    score: np.ndarray
    category: np.ndarray  # names
    value: np.ndarray | None = None  # the mask or the pose as COCO writes it, if that was read


@dataclass(frozen=True)
class ResultsFile:
    """A file's or a folder's detections, and what it calls its `images`.

    `numbered` says that some came with a category number and no name; `sized`, that boxes came as
    x, y, width, height. `numbered_names` is as for `ImageKeys`. `objects` is the labels' own list, if
    that is what named its numbers.
    """

    images: Sequence[ImageKey]
    detections: Detections
    numbered: bool
    sized: bool = False
    numbered_names: bool = True
    objects: tuple[str, ...] = ()

    @cached_property
    def _rows(self) -> dict[ImageKey, np.ndarray]:
        order = np.argsort(self.detections.image, kind="stable")
        edges = self.detections.image[order].searchsorted(np.arange(len(self.images) + 1)).tolist()
        return {key: order[edges[n] : edges[n + 1]] for n, key in enumerate(self.images)}

    @cached_property
    def keys(self) -> ImageKeys:
        """Its `images`, to be looked up by the labels' names and numbers."""
        return ImageKeys(self._rows, self.numbered_names)

    def of(self, name: str, number: int) -> Detections:
        """Those of the image with this name and benchmark id."""
        keys = self.keys.of(name, number)
        return self.detections[self._rows[keys[0]] if keys else slice(0)]

    @property
    def names(self) -> list[str]:
        """The categories that occur in it."""
        return sorted(set(self.detections.category))


def check_detections(entries: Entries, box: np.ndarray, score: np.ndarray) -> None:
    """Refuse an entry whose box is reversed, or whose score is not from 0 to 1."""
    entries.refuse(
        (box[:, 2:] < box[:, :2]).any(1),
        lambda row: f"the box {box[row].tolist()} is reversed; here it is x1, y1, x2, y2",
    )
    entries.refuse(
        (score < 0) | (score > 1),
        lambda row: f"the score is {score[row]:g}, not a number from 0 to 1",
    )
