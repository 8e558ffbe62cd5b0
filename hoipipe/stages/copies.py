"""Finding duplicate and near-duplicate images.

Two images are copies if they have the same bytes or pixels, or if their thumbnails agree.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from hoipipe.cache.keys import digest, is_among
from hoipipe.cache.memo import remember_by_key
from hoipipe.data.arrays import first_rows, starts
from hoipipe.data.images.thumbnails import ThumbnailIndex, decode_thumbnails
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.versions import version_of

Search = Callable[[ThumbnailIndex, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Pictures:
    """The content hashes and thumbnails of a set's readable images, by which copies are found."""

    cache: Path | None
    hash_rows: np.ndarray  # the image's row for each of `hashes`
    hashes: np.ndarray  # of each image's bytes, and of its pixels
    thumbnail_rows: np.ndarray
    encoded: list[str]  # the thumbnails, in base64

    @classmethod
    def of(cls, images: ImageSet) -> Self:
        """Collect the hashes and thumbnails from the images' `facts`."""
        readable = {
            row: facts for row, facts in enumerate(images.facts) if facts and facts.checksum
        }
        hashes = "".join(
            facts.checksum[:16] + (facts.pixels or facts.checksum[:16])
            for facts in readable.values()
        )
        thumbnails = {row: facts.thumbnail for row, facts in readable.items() if facts.thumbnail}
        return cls(
            cache=images.cache,
            hash_rows=np.array(list(readable), int).repeat(2),
            hashes=np.frombuffer(bytes.fromhex(hashes), "<u8"),
            thumbnail_rows=np.array(list(thumbnails), int),
            encoded=list(thumbnails.values()),
        )

    def without(self, rows: list[int]) -> "Pictures":
        """Return these pictures without the images at `rows`."""
        has_hash = ~np.isin(self.hash_rows, rows)
        has_thumbnail = ~np.isin(self.thumbnail_rows, rows)
        return Pictures(
            cache=self.cache,
            hash_rows=self.hash_rows[has_hash],
            hashes=self.hashes[has_hash],
            thumbnail_rows=self.thumbnail_rows[has_thumbnail],
            encoded=list(compress(self.encoded, has_thumbnail)),
        )

    @cached_property
    def thumbnails(self) -> np.ndarray:
        """The decoded thumbnails. A memoised search does not need them."""
        return decode_thumbnails("".join(self.encoded))

    @cached_property
    def key(self) -> str:
        """A hash of the pictures, in their order."""
        return digest(version_of("copies"), self.hashes, self.hash_rows)

    def _pairs(self, originals: "Pictures", search: Search) -> np.ndarray:
        """Return the sorted, distinct pairs (K, 2) of a row here and a row of `originals` that match."""
        rows, others = search(ThumbnailIndex(originals.thumbnails), self.thumbnails).T
        pairs = np.stack([self.thumbnail_rows[rows], originals.thumbnail_rows[others]], 1)
        return pairs[first_rows(*pairs.T)]

    def _first_found(self, originals: "Pictures", search: Search) -> dict[int, int]:
        """Map each row that `search` matches to its first match in `originals`. Memoised on disk."""

        def compute() -> list[list[int]]:
            pairs = self._pairs(originals, search)
            return list(pairs[starts(pairs[:, 0])].tolist())

        if not (self.encoded and originals.encoded):
            return {}
        key = digest(search.__name__, self.key, originals.key)
        return dict(remember_by_key(self.cache, key, compute))

    def _exact_copies_of(self, originals: "Pictures") -> np.ndarray:
        """Return pairs (K, 2): a row here, and the first in `originals` with equal bytes or pixels."""
        hashes, first = np.unique(originals.hashes, return_index=True)
        is_copy = is_among(self.hashes, hashes)
        others = originals.hash_rows[first[hashes.searchsorted(self.hashes[is_copy])]]
        return np.stack([self.hash_rows[is_copy], others], 1)

    def copies_of(self, originals: "Pictures") -> dict[int, int]:
        """Map the row of each image that is a copy of one of the `originals` to that original's row."""
        exact = dict(self._exact_copies_of(originals).tolist())
        return self._first_found(originals, ThumbnailIndex.copies) | exact

    def near_identical_to(self, originals: "Pictures") -> dict[int, int]:
        """Map rows to the `originals` that they nearly equal, as the frames of a fixed camera do."""
        return self._first_found(originals, ThumbnailIndex.near_identical)

    def links_between_copies(self) -> list[list[int]]:
        """Return enough pairs of rows to connect all copies of each image. Memoised on disk."""

        def compute() -> list[list[int]]:
            pairs = np.concatenate(
                [self._exact_copies_of(self), self._pairs(self, ThumbnailIndex.copies)]
            )
            return list(map(list, _join(pairs[pairs[:, 0] != pairs[:, 1]].tolist()).items()))

        return list(remember_by_key(self.cache, self.key, compute)) if len(self.hashes) else []


def _join(links: Iterable[Sequence[int]]) -> dict[int, int]:
    """Map rows to the lowest row of their connected component, omitting that row (union-find)."""
    lower: dict[int, int] = {}

    def lowest(row: int) -> int:
        while row in lower:
            lower[row] = lower.get(lower[row], lower[row])
            row = lower[row]
        return row

    for link in links:
        first, second = sorted(map(lowest, link))
        if first != second:
            lower[second] = first
    return {row: lowest(row) for row in list(lower)}


def inseparable_sets(pictures: Pictures, groups: np.ndarray) -> np.ndarray:
    """Return, per image, the first row of its connected component, where copies and groups are linked."""
    links = pictures.links_between_copies()
    first_of_group: dict[str, int] = {}
    for row, group in enumerate(groups):
        if group:
            links.append([row, first_of_group.setdefault(group, row)])
    joined = _join(links)
    sets = np.arange(len(groups))
    sets[list(joined)] = list(joined.values())
    return sets
