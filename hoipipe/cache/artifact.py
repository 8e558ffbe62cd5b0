"""An artifact: a folder of files named by their checksums, each with a manifest beside it.

The manifest is written last, so a file without one is unfinished, and is never read.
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
from hoipipe.cache.checked_json import FORMAT, read_checked_json, write_checked_json
from hoipipe.cache.keys import KEY_LENGTH, digest
from hoipipe.cache.remembered import remember
from hoipipe.cache.shard_formats import FORMATS
from hoipipe.data.arrays import Record
from hoipipe.data.files import checksum, scratch_file, stamp
from hoipipe.errors import HoipipeError

MANIFEST = ".manifest.json"
log = logging.getLogger(__name__)


def manifest_of(path: Path) -> Path:
    return path.with_name(path.name + MANIFEST)


def _items(manifest: dict[str, Any]) -> np.ndarray:
    """The keys of a shard's images."""
    return np.frombuffer(bytes.fromhex(manifest["items"]), ">u8").astype(np.uint64)


class DamagedError(HoipipeError):
    """A file failed its checksum. It has been withdrawn, so planning again rebuilds it."""


@dataclass(frozen=True)
class StoredFile:
    """One finished file."""

    path: Path
    checksum: str
    tally: dict[str, int] = field(default_factory=dict, compare=False)  # what its stage counted

    def withdraw(self) -> None:
        manifest_of(self.path).unlink(missing_ok=True)

    def verified(self) -> Path:
        try:
            whole = checksum(self.path) == self.checksum
        except FileNotFoundError:
            whole = False
        if not whole:
            self.withdraw()
            raise DamagedError(f"{self.path} is damaged")
        return self.path

    def read_json(self) -> Any:
        return json.loads(self.verified().read_bytes())


@dataclass(frozen=True)
class ShardLocations:
    """Where each of a list of images is stored: a shard (-1 if none has it) and a position."""

    shards: Sequence[StoredFile]
    shard: np.ndarray
    position: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "ShardLocations":
        used, shard = np.unique(self.shard[rows], return_inverse=True)
        if len(used) and used[0] < 0:
            raise DamagedError("a shard has gone from the cache")
        return ShardLocations([self.shards[number] for number in used], shard, self.position[rows])


@dataclass(frozen=True)
class Artifact:
    """`settings` and `inputs` (keys and checksums, by name) are all that its content depends on.

    `notes` are provenance that is not part of the key, such as the path of a hashed file.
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
        return digest(self.kind, self.version, self.settings, self.inputs)

    @property
    def folder(self) -> Path:
        return self.cache / self.kind / self.key

    def about(self) -> dict[str, Any]:
        described = {name: getattr(self, name) for name in ("kind", "key", "version", "settings")}
        provenance = {"inputs": self.inputs, "hoipipe": __version__, **self.notes}
        return {"format": self.format, **described, **provenance}

    def manifests(self) -> list[tuple[StoredFile, dict[str, Any]]]:
        """Every whole file, with its manifest."""
        return self._whole(sorted(self.folder.glob(f"*{MANIFEST}")))

    def _whole(self, manifests: Sequence[Path]) -> list[tuple[StoredFile, dict[str, Any]]]:
        """The whole files among these. Those that are not as they were written are hashed again."""
        found, doubted = {}, []
        for path in manifests:
            data = path.with_name(path.name.removesuffix(MANIFEST))
            if (
                (manifest := read_checked_json(path))
                and manifest["key"] == self.key
                and data.exists()
            ):
                stored = StoredFile(data, manifest["checksum"], manifest.get("tally", {}))
                found[data.name] = stored, manifest
                if stamp(data) != manifest["stamp"]:
                    doubted.append(data.name)
        sums = remember(self.cache, self.folder, doubted, checksum) if doubted else []
        for name, actual in zip(doubted, sums, strict=True):
            if actual != found[name][0].checksum:
                log.debug("%s is damaged, and will be rebuilt", found.pop(name)[0].path)
        return list(found.values())

    def single(self) -> StoredFile | None:
        """The file of an artifact that is not split by image."""
        return next((stored for stored, _ in self.manifests()), None)

    def clear(self, keep: StoredFile | None = None) -> None:
        """Delete the finished files, except `keep`."""
        for stored, _ in self.manifests():
            if stored != keep:
                stored.withdraw()
                stored.path.unlink(missing_ok=True)
        with suppress(OSError):  # unless something is left in it
            self.folder.rmdir()

    def locate(self, items: np.ndarray) -> ShardLocations:
        """Where the images with these keys are stored."""
        ending = self.suffix + MANIFEST

        def items_of(stem: str) -> np.ndarray:
            manifest = read_checked_json(self.folder / (stem + ending))
            return _items(manifest) if manifest else np.zeros(0, np.uint64)

        stems = index.shards_holding(self.folder, items, ending, items_of)
        manifests = self._whole([self.folder / (stem + ending) for stem in stems])
        held = [_items(manifest) for _, manifest in manifests]
        if not held:
            return ShardLocations([], np.full(len(items), -1), np.zeros(len(items), int))
        keys = np.concatenate(held)
        order = np.argsort(keys, kind="stable")
        row = order[keys[order].searchsorted(items).clip(max=len(keys) - 1)]
        edges = np.cumsum([0, *map(len, held)])
        shard = edges.searchsorted(row, "right") - 1
        shards = [stored for stored, _ in manifests]
        return ShardLocations(shards, np.where(keys[row] == items, shard, -1), row - edges[shard])

    def commit(self, write: Callable[[Path], object], **facts: Any) -> StoredFile:
        """Store the file that `write` makes."""
        with scratch_file(self.folder) as scratch:
            write(scratch)
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
            total = checksum(scratch)
            path = scratch.replace(self.folder / (total[:KEY_LENGTH] + self.suffix))
        facts |= {"checksum": total, "stamp": stamp(path), "written": time.time()}
        write_checked_json(manifest_of(path), self.about() | facts)
        return StoredFile(path, total)

    def write_json(self, content: dict[str, Any]) -> StoredFile:
        text = json.dumps(self.about() | content)
        return self.commit(lambda path: path.write_text(text, "utf-8"))

    def write_shard(
        self, items: np.ndarray, names: Sequence[str], records: list[Record], tally: dict[str, int]
    ) -> StoredFile:
        about = self.about() | {"items": items.astype(">u8").tobytes().hex()}
        writer = FORMATS[self.suffix].write
        stored = self.commit(
            lambda path: writer(path, names, records, about), items=about["items"], tally=tally
        )
        index.append(self.folder, {stored.path.stem: items})
        return stored
