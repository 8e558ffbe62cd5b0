"""What was learned by reading a file, remembered until the file changes."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from hoipipe.cache.checked_json import read_checked_json, write_checked_json
from hoipipe.cache.keys import digest
from hoipipe.data.files import SETTLED_NS, checksum, stamp
from hoipipe.errors import HoipipeError
from hoipipe.progress import progress

FOLDER = "memo"
READERS = 8
FEW_FILES = 16  # up to this many get a memo of their own, so that their folder's size costs nothing
MANY_FILES = 2000  # from this many, reading them gets a progress bar


def _stamps(folder: str, names: Sequence[str]) -> dict[str, list[int]]:
    """The stamps of those of the named files that exist."""
    if len(names) > MANY_FILES:  # labels often come without their images, and a listing shows that
        with suppress(OSError):
            listed = {entry.casefold() for entry in os.listdir(folder)}
            names = [n for n in names if not n.isascii() or n.partition("/")[0].lower() in listed]
    stamps = {}
    for name in names:
        try:
            stamps[name] = stamp(f"{folder}/{name}")
        except OSError:
            continue
    return stamps


def _read_all(paths: Sequence[Path], read: Callable[[Path], Any]) -> list[Any]:
    with ThreadPoolExecutor(READERS) as pool:
        found = pool.map(read, paths)
        if len(paths) < MANY_FILES:
            return list(found)
        results = []
        with progress("reading new files", len(paths), "file") as bar:
            for result in found:
                results.append(result)
                bar.update()
        return results


def remember(
    cache: Path, folder: Path, names: Sequence[str], read: Callable[[Path], Any]
) -> list[Any]:
    """`read(folder / name)` for each name, or None where no such file can be reached."""
    home = os.path.abspath(folder)
    if not os.path.isdir(home):
        return [None] * len(names)
    own_names = list(names) if len(names) <= FEW_FILES else []
    path = cache / FOLDER / f"{digest(home, read.__name__, *own_names)}.json"
    known = (read_checked_json(path) or {}).get("files", {})
    stamps = _stamps(home, names)
    if changed := [name for name in stamps if known.get(name, [None])[0] != stamps[name]]:
        settled = time.time_ns() - SETTLED_NS
        found = _read_all([folder / name for name in changed], read)
        known |= {name: [stamps[name], it] for name, it in zip(changed, found, strict=True)}
        keep = {name: entry for name, entry in known.items() if entry[0][2] < settled}
        if not keep.keys().isdisjoint(changed):
            with suppress(HoipipeError):  # a read-only cache is only slower
                write_checked_json(path, {"folder": home, "files": keep})
    return [known[name][1] if name in stamps else None for name in names]


def remember_by_key(cache: Path, key: str, compute: Callable[[], Any]) -> Any:
    """The JSON value that `compute` gives, which must depend only on what `key` hashes."""
    path = cache / FOLDER / f"{key}.json"
    if stored := read_checked_json(path):
        return stored["value"]
    value = compute()
    with suppress(HoipipeError):  # a read-only cache is only slower
        write_checked_json(path, {"value": value})
    return value


def file_checksum(cache: Path, path: Path, setting: str) -> str:
    """The checksum of the file that `setting` names."""
    if not path.is_file():
        raise HoipipeError(f"{path}: no such file; change {setting}")
    return str(remember(cache, path.parent, [path.name], checksum)[0])
