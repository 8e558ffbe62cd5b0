"""Artifacts: cached results, each a folder of files that are named by their checksums.

Every file has a manifest beside it: a JSON description with its checksum. The manifest is written last,
so a file without one is unfinished, and is never read. `items` are images' 64-bit keys.
"""

import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe import __version__
from hoipipe.cache import index
from hoipipe.cache.file_formats import FORMAT, read_checked_json, write_checked_json
from hoipipe.cache.keys import KEY_LENGTH, digest
from hoipipe.cache.memo import remember
from hoipipe.cache.shard_formats import FORMATS
from hoipipe.data.arrays import Record
from hoipipe.data.files import checksum, scratch_file, stamp
from hoipipe.errors import HoipipeError

MANIFEST = ".manifest.json"
# A write changes a file's stamp. Only decay of the disk does not, so a hash is trusted for this long.
TRUSTED_NS = 24 * 3600 * 10**9
_HASHED_AT: dict[tuple[object, ...], int] = {}  # when this process last hashed each (path, *stamp)
log = logging.getLogger(__name__)


def manifest_of(path: Path) -> Path:
    """Return the path of a data file's manifest."""
    return path.with_name(path.name + MANIFEST)


def _image_keys(manifest: dict[str, Any]) -> np.ndarray:
    """Return the keys of the images that a shard's manifest lists."""
    return np.frombuffer(bytes.fromhex(manifest["items"]), ">u8").astype(np.uint64)


class DamagedError(HoipipeError):
    """A cached file failed its checksum. Its manifest is deleted, so planning again rebuilds it."""


@dataclass(frozen=True)
class StoredFile:
    """A finished file of an artifact, with the checksum that it should have."""

    path: Path
    checksum: str
    tally: dict[str, int] = field(default_factory=dict, compare=False)  # its stage's counts
    stamp: Sequence[int] = field(default=(), compare=False)  # size and times when it was written

    def withdraw(self) -> None:
        """Delete the file's manifest, so that it counts as unfinished."""
        manifest_of(self.path).unlink(missing_ok=True)

    def verified(self) -> Path:
        """Return the file's path if its checksum is right. Otherwise withdraw the file and raise."""
        try:
            intact = checksum(self.path) == self.checksum
        except FileNotFoundError:
            intact = False
        if not intact:
            self.withdraw()
            raise DamagedError(f"{self.path} is damaged")
        return self.path

    def trusted(self) -> Path:
        """Return a shard's path as `verified` does, but reuse a recent hash if it is unmodified."""
        try:
            current = stamp(self.path)
        except FileNotFoundError:
            return self.verified()
        _size, _modified_ns, changed_ns = current
        hashed_on_writing = changed_ns if current == self.stamp else 0
        key = (self.path, *current)
        if time.time_ns() - _HASHED_AT.get(key, hashed_on_writing) >= TRUSTED_NS:
            self.verified()
            _HASHED_AT[key] = time.time_ns()
        return self.path

    def read_json(self) -> Any:
        """Verify the file, and return its parsed JSON."""
        return json.loads(self.verified().read_bytes())


@dataclass(frozen=True)
class ShardLocations:
    """The shard, and the position in it, of each of a list of images. Indexing selects images."""

    shards: Sequence[StoredFile]
    shard: np.ndarray  # per image: which of `shards` holds it, or -1 if none does
    position: np.ndarray  # per image: where it stands among that shard's images

    def __getitem__(self, rows: np.ndarray) -> "ShardLocations":
        used, shard = np.unique(self.shard[rows], return_inverse=True)
        if len(used) and used[0] < 0:
            raise DamagedError("a shard has gone from the cache")
        return ShardLocations([self.shards[number] for number in used], shard, self.position[rows])

    @staticmethod
    def concatenate(parts: Sequence["ShardLocations"]) -> "ShardLocations":
        """Join the locations of several lists of images, all of which must be stored."""
        shards: list[StoredFile] = []
        numbers = []
        for part in parts:
            numbers.append(part.shard + len(shards))
            shards += part.shards
        positions = np.concatenate([part.position for part in parts])
        return ShardLocations(shards, np.concatenate(numbers), positions)

    def reading_order(self) -> np.ndarray:
        """Return the image order that reads each shard once, taking shards as first needed."""
        _, first_need, shard = np.unique(self.shard, return_index=True, return_inverse=True)
        return np.lexsort((self.position, first_need[shard]))


@dataclass(frozen=True)
class Artifact:
    """One stage's cached result, in a folder that is named by a hash of what the result depends on.

    The hash covers `kind`, `version`, `settings` and `inputs` (keys and checksums, by name). `notes`
    are provenance that is not part of the key, such as the path of a hashed file.
    """

    cache: Path
    kind: str
    suffix: str
    version: int
    settings: dict[str, Any]
    inputs: dict[str, str]
    notes: dict[str, Any]
    format: int = FORMAT  # the layout of the files that it writes; older ones may lie beside them

    @cached_property
    def key(self) -> str:
        """The hash of everything that the content depends on."""
        return digest(self.kind, self.version, self.settings, self.inputs)

    @property
    def folder(self) -> Path:
        """The artifact's folder, which may not exist yet."""
        return self.cache / self.kind / self.key

    def about(self) -> dict[str, Any]:
        """Return the description of the artifact that goes into its files and their manifests."""
        return {
            "format": self.format,
            "kind": self.kind,
            "key": self.key,
            "version": self.version,
            "settings": self.settings,
            "inputs": self.inputs,
            "hoipipe": __version__,
            **self.notes,
        }

    def manifests(self) -> list[tuple[StoredFile, dict[str, Any]]]:
        """Return every finished and intact file, with its manifest."""
        return self._intact(sorted(self.folder.glob(f"*{MANIFEST}")))

    def _intact(self, manifests: Sequence[Path]) -> list[tuple[StoredFile, dict[str, Any]]]:
        """Return the intact files among these manifests', rehashing any whose stamp has changed."""
        files = {}
        changed = []
        for path in manifests:
            data = path.with_name(path.name.removesuffix(MANIFEST))
            manifest = read_checked_json(path)
            if manifest and manifest["key"] == self.key and data.exists():
                tally = manifest.get("tally", {})
                stored = StoredFile(data, manifest["checksum"], tally, manifest["stamp"])
                files[data.name] = (stored, manifest)
                if stamp(data) != manifest["stamp"]:
                    changed.append(data.name)
        checksums = remember(self.cache, self.folder, changed, checksum) if changed else []
        for name, actual in zip(changed, checksums, strict=True):
            stored, _ = files[name]
            if actual != stored.checksum:
                log.debug("%s is damaged, and will be rebuilt", stored.path)
                del files[name]
        return list(files.values())

    def single(self) -> StoredFile | None:
        """Return the file of an artifact that is not split by image, or None if it is not made yet."""
        return next((stored for stored, _ in self.manifests()), None)

    def clear(self, keep: StoredFile | None = None) -> None:
        """Delete the finished files, except `keep`."""
        for stored, _ in self.manifests():
            if stored != keep:
                stored.withdraw()
                stored.path.unlink(missing_ok=True)
        with suppress(OSError):  # unless something is left in it
            self.folder.rmdir()

    def _shards_holding(self, items: np.ndarray) -> list[tuple[StoredFile, dict[str, Any]]]:
        """Return the intact shards that the index lists for these images, with their manifests."""
        ending = self.suffix + MANIFEST

        def items_of(stem: str) -> np.ndarray:
            manifest = read_checked_json(self.folder / (stem + ending))
            return _image_keys(manifest) if manifest else np.zeros(0, np.uint64)

        stems = index.shards_holding(self.folder, items, ending=ending, items_of=items_of)
        return self._intact([self.folder / (stem + ending) for stem in stems])

    def locate(self, items: np.ndarray) -> ShardLocations:
        """Find the shard and position of each image key. A missing image gets shard -1."""
        manifests = self._shards_holding(items)
        if not manifests:
            nowhere = np.full(len(items), -1)
            return ShardLocations(shards=[], shard=nowhere, position=np.zeros(len(items), int))
        keys_by_shard = [_image_keys(manifest) for _, manifest in manifests]
        keys = np.concatenate(keys_by_shard)
        order = np.argsort(keys, kind="stable")
        # Each image's first row in `keys`. For one that is not there, this is some other row.
        row = order[keys[order].searchsorted(items).clip(max=len(keys) - 1)]
        shard_starts = np.cumsum([0, *map(len, keys_by_shard)])
        shard = shard_starts.searchsorted(row, "right") - 1
        return ShardLocations(
            shards=[stored for stored, _ in manifests],
            shard=np.where(keys[row] == items, shard, -1),
            position=row - shard_starts[shard],
        )

    def commit(self, write: Callable[[Path], object], **entries: Any) -> StoredFile:
        """Store the file that `write(path)` makes, and then its manifest, which also gets `entries`."""
        with scratch_file(self.folder) as scratch:
            write(scratch)
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
            file_checksum = checksum(scratch)
            path = scratch.replace(self.folder / (file_checksum[:KEY_LENGTH] + self.suffix))
        entries |= {"checksum": file_checksum, "stamp": stamp(path), "written": time.time()}
        write_checked_json(manifest_of(path), self.about() | entries)
        return StoredFile(path, file_checksum)

    def write_json(self, content: dict[str, Any]) -> StoredFile:
        """Store a JSON file of `content`, together with the artifact's description."""
        text = json.dumps(self.about() | content)
        return self.commit(lambda path: path.write_text(text, "utf-8"))

    def write_shard(
        self, items: np.ndarray, names: Sequence[str], records: list[Record], tally: dict[str, int]
    ) -> StoredFile:
        """Store a shard, with a key, a name and a record per image, and add it to the index."""
        hex_keys = items.astype(">u8").tobytes().hex()
        about = self.about() | {"items": hex_keys}
        shard_format = FORMATS[self.suffix]

        def write(path: Path) -> None:
            shard_format.write(path, names, records, about)

        stored = self.commit(write, items=hex_keys, tally=tally)
        index.append(self.folder, {stored.path.stem: items})
        return stored
