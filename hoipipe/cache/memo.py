"""What was learned by reading a file, remembered until the file changes."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from hoipipe.cache.keys import checksum, digest
from hoipipe.cache.sealed import read_sealed, write_sealed
from hoipipe.errors import HoipipeError

FOLDER = "memo"
# A file this young may change again within the resolution of its time stamps.
SETTLED_NS = 2 * 10**9
READERS = 8


def stamp(path: Path | str) -> list[int]:
    """The change time catches an edit that puts the modification time back."""
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def remember(
    cache: Path, folder: Path, names: Sequence[str], read: Callable[[Path], Any]
) -> list[Any]:
    """`read(folder / name)` for each name, or None where there is no such file."""
    home = os.path.abspath(folder)
    path = cache / FOLDER / f"{digest(home, read.__name__)}.json"
    known = (read_sealed(path) or {}).get("files", {})
    stamps = {}
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError):
            stamps[name] = stamp(os.path.join(home, name))
    if changed := [name for name in stamps if known.get(name, [None])[0] != stamps[name]]:
        settled = time.time_ns() - SETTLED_NS
        with ThreadPoolExecutor(READERS) as pool:
            found = pool.map(lambda name: read(folder / name), changed)
            known |= {name: [stamps[name], it] for name, it in zip(changed, found, strict=True)}
        keep = {name: entry for name, entry in known.items() if entry[0][2] < settled}
        if not keep.keys().isdisjoint(changed):
            with suppress(HoipipeError):  # a read-only cache is only slower
                write_sealed(path, {"folder": home, "files": keep})
    return [known[name][1] if name in stamps else None for name in names]


def file_checksum(cache: Path, path: Path, setting: str) -> str:
    """Of the file that `setting` names."""
    if not path.is_file():
        raise HoipipeError(f"{path}: no such file; change {setting}")
    return str(remember(cache, path.parent, [path.name], checksum)[0])
