"""Where boxes, masks and keypoints come from: a network, a results file or the annotations."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.cache.keys import item_keys
from hoipipe.cache.memo import file_checksum
from hoipipe.data.files import stamp
from hoipipe.data.results import Entry, ResultsFile, is_results_file, read_results
from hoipipe.data.rows import positions
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.catalogue import network_for
from hoipipe.settings import Settings
from hoipipe.stages.step import Work, identity

# Per setting: the field of a results file, and the facet that holds the annotated kind.
FIELDS = {
    "detect.boxes": ("bbox", "boxes"),
    "detect.masks": ("segmentation", "outlines"),
    "detect.keypoints": ("keypoints", "poses"),
}
SPLIT = "{split}"


@dataclass(frozen=True)
class Sourced(Work):
    """Work that draws on a network, on a results `file`, or else on the annotations."""

    setting: str
    file: str = ""

    @classmethod
    def of(cls, setting: str, settings: Settings, download: bool) -> Self:
        value = settings.flat()[setting]
        if value == "annotations":
            return cls(setting)
        if is_results_file(value):
            return cls(setting, os.path.abspath(os.path.expanduser(value)))
        return cls(setting, network=network_for(setting, settings, download))

    @property
    def field(self) -> str:
        return FIELDS[self.setting][0]

    def path(self, split: str) -> Path:
        return Path(self.file.replace(SPLIT, split))

    def keyed(self, cache: Path, settings: Settings) -> dict[str, Any]:
        """The arguments of `node` that depend on the source."""
        if self.network:
            return {
                "settings": settings.detect.pick("precision"),
                "facets": ("pixels",),
                "inputs": identity(cache, self.network, self.setting),
                "notes": {"source": settings.flat()[self.setting]},
            }
        if self.file:
            notes = {"source": self.file}
            return {
                "settings": {self.setting: "a file"},
                "facets": ("size", "name"),
                "notes": notes,
            }
        return {
            "settings": {self.setting: "annotations"},
            "facets": ("size", FIELDS[self.setting][1]),
        }

    def facets(self, cache: Path, split: Split) -> list[np.ndarray]:
        if not self.file:
            return []
        names = sorted(set(split.images.split))
        sums = item_keys(file_checksum(cache, self.path(n), self.setting).encode() for n in names)
        return [sums[positions(split.images.split, names)]]

    def _results(self, split: str) -> ResultsFile:
        return read_results(self.path(split), self.field, tuple(stamp(self.path(split))))

    def entries(self, split: Split, row: int) -> list[Entry]:
        """An image's entries in its results file."""
        images = split.images
        return self._results(images.split[row]).of(images.name[row], int(images.number[row]))

    def check(self, split: Split) -> None:
        super().check(split)
        for name in sorted(set(split.images.split)) if self.file else ():
            self._check_coverage(split, name)

    def _check_coverage(self, split: Split, name: str) -> None:
        rows, known = np.flatnonzero(split.images.split == name), self._results(name).by_image
        if len(split.instances):  # an image with nobody in it need not be covered
            rows = np.intersect1d(rows, split.instances.image)
        covered = sum(bool(self.entries(split, row)) for row in rows.tolist())
        if 2 * covered < len(rows):
            raise HoipipeError(
                f"{self.path(name)}: has {self.field} for {covered} of the {len(rows)} images of "
                f"{name}; is it for another split? It lists {listing(known, 3) or 'no such image'}. "
                f"Change {self.setting}; {SPLIT} in its value stands for each split's name."
            )
        numbered = any(isinstance(key, int) or key.isdigit() for key in known)
        if numbered and split.protocol == "hicodet" and SPLIT not in self.file:
            raise HoipipeError(
                f"{self.file}: HICO-DET's splits reuse their image numbers, so its ids are "
                'ambiguous. Give each entry a "file_name", or use a file per split, as in '
                f"{self.setting}={SPLIT}.json"
            )
