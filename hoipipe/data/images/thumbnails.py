"""Recognising a picture that was saved again, scaled, turned or mirrored, by a 16×16 grey thumbnail.

Two frames of a fixed camera may differ in one cell, by a few levels. So every cell must agree, and
more closely if the pictures have one size, as no resampling can then have moved their edges.
"""

import base64
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE = 16
# A picture's shorter and longer side in pixels, its mean colour, its cells, and their range. These 264
# bytes need no padding in base64, so that many can be joined as text.
THUMBNAIL = np.dtype(
    [("sides", "<u2", 2), ("colour", "u1", 3), ("cells", "u1", (SIDE, SIDE)), ("contrast", "u1")]
)
LEAST_CONTRAST = 24  # grey levels. With less, unrelated textures and blank pages look alike
COMPRESSION_ERROR = 2  # grey levels; JPEG at quality 30 moves no cell further
COLOUR_ERROR = 3  # levels of the mean red, green and blue
RESAMPLING_ERROR = 0.05  # of the contrast: what a shift by half a pixel adds
NEAR_ERROR = 0.08  # of the contrast: the root mean square up to which pictures are near-identical
# The search compares the means of 4×4 cells, and passes on the nearest few within so many levels.
COPY_RADIUS = 5
NEAR_RADIUS = 20
NEIGHBOURS = 16
SEARCHED_AT_ONCE = 4096


def thumbnail_of(image: "Image") -> str:
    """Return an RGB image's `THUMBNAIL` in base64, or "" if the image has too little contrast."""
    from PIL.Image import Resampling

    small = image.resize((SIDE, SIDE), Resampling.BILINEAR)
    grey = small.convert("L")
    contrast = int(np.ptp(np.asarray(grey)))
    if contrast < LEAST_CONTRAST:
        return ""
    sides = struct.pack("<2H", *(min(side, 2**16 - 1) for side in sorted(image.size)))
    colour = np.asarray(small).mean((0, 1)).round().astype(np.uint8).tobytes()
    return base64.b64encode(sides + colour + grey.tobytes() + bytes([contrast])).decode()


def decode_thumbnails(text: str) -> np.ndarray:
    """Decode any number of concatenated base64 thumbnails into an array of `THUMBNAIL`."""
    return np.frombuffer(base64.b64decode(text), THUMBNAIL)


def _block_means(cells: np.ndarray) -> np.ndarray:
    """Average cells (N, 16, 16) over 4×4 blocks, giving (N, 16)."""
    return np.asarray(cells.reshape(-1, 4, 4, 4, 4).mean((2, 4))).reshape(-1, 16)


def _orientations(cells: np.ndarray) -> Iterator[np.ndarray]:
    """Yield cells (N, 16, 16) in their four rotations, each also mirrored."""
    for turns in range(4):
        turned = np.rot90(cells, turns, (1, 2))
        yield turned
        yield turned[:, :, ::-1]


def _colours_agree(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return a mask of the mean colours (K, 3) that agree, or of which one is a monochrome copy's."""
    is_same = abs(ours.astype(int) - theirs).max(1) <= COLOUR_ERROR
    return np.asarray(is_same | (np.ptp(ours, axis=1) == 0) | (np.ptp(theirs, axis=1) == 0))


class ThumbnailIndex:
    """Thumbnails in a k-d tree, so that a search costs little more for many than for few."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self.thumbnails = thumbnails

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(_block_means(self.thumbnails["cells"]))

    def _candidates(
        self, cells: np.ndarray, radius: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield blocks of likely matches: rows of `cells`, rows of the index, differences (K, 256)."""
        for first in range(0, len(cells) if len(self.thumbnails) else 0, SEARCHED_AT_ONCE):
            means = _block_means(cells[first : first + SEARCHED_AT_ONCE])
            distance, nearest = self._tree.query(
                means, NEIGHBOURS, p=np.inf, distance_upper_bound=radius
            )
            is_found = np.isfinite(distance)
            rows = first + np.nonzero(is_found)[0]
            indexed = nearest[is_found]
            difference = cells[rows].astype(np.int16) - self.thumbnails["cells"][indexed]
            yield rows, indexed, difference.reshape(-1, SIDE * SIDE)

    def copies(self, others: np.ndarray) -> np.ndarray:
        """Return the pairs (K, 2) of a row of `others` and a row of the index with the same picture."""
        pairs = [np.zeros((0, 2), int)]
        for cells in _orientations(others["cells"]):
            for rows, indexed, difference in self._candidates(cells, COPY_RADIUS):
                is_scaled = (others["sides"][rows] != self.thumbnails["sides"][indexed]).any(1)
                contrast = self.thumbnails["contrast"][indexed]
                allowed = COMPRESSION_ERROR + is_scaled * RESAMPLING_ERROR * contrast
                is_copy = abs(difference).max(1) <= allowed
                is_copy &= _colours_agree(
                    others["colour"][rows], self.thumbnails["colour"][indexed]
                )
                pairs.append(np.stack([rows, indexed], 1)[is_copy])
        return np.concatenate(pairs)

    def near_identical(self, others: np.ndarray) -> np.ndarray:
        """Return pairs as `copies` does, for pictures as alike as two frames of a fixed camera."""
        pairs = [np.zeros((0, 2), int)]
        for rows, indexed, difference in self._candidates(others["cells"], NEAR_RADIUS):
            error = np.sqrt(np.square(difference, dtype=np.float32).mean(1))
            is_near = error <= NEAR_ERROR * self.thumbnails["contrast"][indexed]
            pairs.append(np.stack([rows, indexed], 1)[is_near])
        return np.concatenate(pairs)
