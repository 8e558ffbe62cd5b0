"""An artifact's index: which shards hold which images, so that a lookup reads only their manifests.

It is a file of fixed-size entries that writers append to. It holds only hints: the manifests decide
what is served, so a lost or damaged index costs time and nothing else.
"""

import fcntl
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from hoipipe.cache.keys import KEY_LENGTH, is_among

INDEX = "index"
ENTRY = np.dtype([("item", "<u8"), ("shard", f"S{KEY_LENGTH}")])
# The folders that this process has compared with their index, each with its length at the time.
_COMPARED: dict[Path, int] = {}


def _entries(shards: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return an `ENTRY` for each image of these shards."""
    entries = np.empty(sum(map(len, shards.values())), ENTRY)
    if len(entries):
        entries["item"] = np.concatenate(list(shards.values()))
        entries["shard"] = np.repeat(list(shards), [len(items) for items in shards.values()])
    return entries


def _read(folder: Path) -> np.ndarray:
    """Return the index's complete entries, or none if it cannot be read."""
    try:
        content = (folder / INDEX).read_bytes()
    except OSError:
        content = b""
    return np.frombuffer(content, ENTRY, count=len(content) // ENTRY.itemsize)


def append(folder: Path, shards: Mapping[str, np.ndarray]) -> None:
    """Add shards to a folder's index. `shards` maps the stem of each one's name to its images' keys."""
    try:
        with (folder / INDEX).open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = os.fstat(file.fileno()).st_size
            file.truncate(size - size % ENTRY.itemsize)  # what a killed writer left half written
            file.write(_entries(shards).tobytes())
    except OSError:
        remove(folder)  # an index that lacks these would hide them


def remove(folder: Path) -> None:
    """Delete the index. The next lookup makes it again from the manifests."""
    with suppress(OSError):
        (folder / INDEX).unlink()


def _unindexed(folder: Path, entries: np.ndarray, ending: str) -> list[str]:
    """Return the stems of the shards that have a manifest in the folder but are not in `entries`."""
    indexed = set(entries["shard"].tolist())
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    stems = (name.removesuffix(ending) for name in names if name.endswith(ending))
    return [stem for stem in stems if len(stem) == KEY_LENGTH and os.fsencode(stem) not in indexed]


def shards_holding(
    folder: Path, items: np.ndarray, ending: str, items_of: Callable[[str], np.ndarray]
) -> list[str]:
    """Return the sorted stems of the shards that may hold any of the image keys `items`.

    Where the index lacks an image, the folder is listed, once per process, for shards that were
    never entered: those of a killed job, or of another cache that was copied in. Their manifests'
    names are their stems with `ending`, and `items_of(stem)` reads one.
    """
    entries = _read(folder)
    # An index that has become shorter since it was compared has been deleted meanwhile.
    already_compared = 0 < _COMPARED.get(folder, 0) <= len(entries)
    if not already_compared and not is_among(items, entries["item"]).all():
        unindexed = {stem: items_of(stem) for stem in _unindexed(folder, entries, ending)}
        if unindexed:
            append(folder, unindexed)
            entries = np.concatenate([entries, _entries(unindexed)])
        _COMPARED[folder] = len(entries)
    wanted = is_among(entries["item"], items)
    stems = set(entries["shard"][wanted].tolist())
    return sorted(stem.decode() for stem in stems if stem.isalnum())
