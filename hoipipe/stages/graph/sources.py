"""Where boxes, masks and keypoints come from: a network, a results file or the annotations."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.cache.keys import digest, item_keys
from hoipipe.cache.remembered import file_checksum, remember_by_key
from hoipipe.cache.unchanged_files import unchanged
from hoipipe.data.arrays import positions
from hoipipe.data.formats.category_numbers import Numbering, read_numbering
from hoipipe.data.formats.coco_results import Entry, ResultsFile, is_results_file, read_coco_results
from hoipipe.data.split import Split
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Work, identity, open_network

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
    numbering: Numbering | None = None  # of the file's categories, if `detect.categories` gives it

    @classmethod
    def of(cls, cache: Path, setting: str, settings: Settings, download: bool) -> Self:
        value = settings.flat()[setting]
        if value == "annotations":
            return cls(setting)
        if is_results_file(value):
            of_people = setting == "detect.keypoints"
            numbering = None if of_people else read_numbering(settings.detect.categories)
            return cls(setting, os.path.abspath(os.path.expanduser(value)), numbering)
        return cls(setting, network=open_network(cache, setting, settings, download))

    @property
    def field(self) -> str:
        return FIELDS[self.setting][0]

    def path(self, split: str) -> Path:
        return Path(self.file.replace(SPLIT, split))

    def keyed(self, settings: Settings) -> dict[str, Any]:
        """The arguments of `node` that depend on the source."""
        if self.network:
            return {
                "settings": settings.detect.pick("precision"),
                "facets": ("pixels",),
                "inputs": identity(self.network, self.setting),
                "notes": {"source": settings.flat()[self.setting]},
            }
        if self.file:
            notes = {"source": self.file}
            inputs = {"categories": digest(vars(self.numbering))} if self.numbering else {}
            return {
                "settings": {self.setting: "a file"},
                "inputs": inputs,
                "facets": ("size", "name"),
                "notes": notes,
            }
        return {
            "settings": {self.setting: "annotations"},
            "facets": ("size", FIELDS[self.setting][1]),
        }

    def checksums(self, images: ImageSet) -> dict[str, str]:
        """The checksum of each split's results file, by the split's name."""
        names = sorted(set(images.labels.images.split)) if self.file else []
        return {name: images.checksum(self.path(name), self.setting) for name in names}

    def facets(self, images: ImageSet) -> list[np.ndarray]:
        if not (checksums := self.checksums(images)):
            return []
        keys = item_keys(total.encode() for total in checksums.values())
        return [keys[positions(images.labels.images.split, checksums)]]

    def files(self, images: ImageSet) -> dict[Path, str]:
        results = {self.path(name): total for name, total in self.checksums(images).items()}
        return super().files(images) | results

    def results(self, split: str) -> ResultsFile:
        return read_coco_results(self.path(split), self.field, self.numbering)

    def entries(self, split: Split, rows: Iterable[int]) -> list[list[Entry]]:
        """The entries of the images at `rows`, each from its split's results file."""
        images = split.images
        files = {name: self.results(name) for name in set(images.split)}
        return [files[images.split[r]].of(images.name[r], int(images.number[r])) for r in rows]

    def remembered(self, cache: Path, split: str, compute: Callable[[], Any], *key: Any) -> Any:
        """What `compute` finds in a split's results file. `key` is all else that it depends on."""
        path, numbering = self.path(split), self.numbering and vars(self.numbering)
        total = file_checksum(cache, path, self.setting)

        def watched() -> Any:
            with unchanged({path: total}):
                return compute()

        return remember_by_key(cache, digest(total, self.field, numbering, *key), watched)
