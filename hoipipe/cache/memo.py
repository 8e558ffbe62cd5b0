"""Memoisation on disk: small JSON results, kept until the file or the key behind them changes.

Where `cache` is None, as for a `Predictor`, nothing is kept and everything is computed.
"""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from hoipipe.cache.file_formats import read_checked_json, write_checked_json
from hoipipe.cache.keys import digest
from hoipipe.data.files import SETTLED_NS, current_checksum, stamp, unchanged
from hoipipe.errors import HoipipeError
from hoipipe.progress import progress

FOLDER = "memo"
READERS = 8
FEW_FILES = 16  # up to this many get a memo of their own, so that their folder's size costs nothing
MANY_FILES = 2000  # from this many, reading them gets a progress bar


def _may_exist(name: str, listed: set[str]) -> bool:
    """Return False if a folder's case-folded listing rules out `name`, which it can only for ASCII."""
    return not name.isascii() or name.partition("/")[0].lower() in listed


def _stamps(folder: str, names: Sequence[str]) -> dict[str, list[int]]:
    """Return the stamp (size and times) of each named file that exists."""
    if len(names) > MANY_FILES:  # labels often come without their images, and a listing shows that
        with suppress(OSError):
            listed = {entry.casefold() for entry in os.listdir(folder)}
            names = [name for name in names if _may_exist(name, listed)]
    stamps = {}
    for name in names:
        try:
            stamps[name] = stamp(f"{folder}/{name}")
        except OSError:
            continue
    return stamps


def _read_all(paths: Sequence[Path], read: Callable[[Path], Any]) -> list[Any]:
    with ThreadPoolExecutor(READERS) as pool:
        arriving = pool.map(read, paths)
        if len(paths) < MANY_FILES:
            return list(arriving)
        results = []
        with progress("reading new files", len(paths), "file") as bar:
            for result in arriving:
                results.append(result)
                bar.update()
        return results


def _settled(entries: dict[str, list[Any]], before_ns: int) -> dict[str, list[Any]]:
    """Keep the entries of files last changed before a time. Newer ones may change unnoticed."""
    settled = {}
    for name, entry in entries.items():
        _size, _modified_ns, changed_ns = entry[0]
        if changed_ns < before_ns:
            settled[name] = entry
    return settled


def remember(
    cache: Path | None, folder: Path, names: Sequence[str], read: Callable[[Path], Any]
) -> list[Any]:
    """Return `read(folder / name)` for each name, or None where the file cannot be reached.

    The results must be JSON values. They are kept in the cache, in a file whose key includes
    `read.__name__`, and only new or changed files are read.
    """
    absolute = os.path.abspath(folder)
    if not os.path.isdir(absolute):
        return [None] * len(names)
    if cache is None:
        present = _stamps(absolute, names)
        return [read(folder / name) if name in present else None for name in names]
    names_in_key = list(names) if len(names) <= FEW_FILES else []
    memo_path = cache / FOLDER / f"{digest(absolute, read.__name__, *names_in_key)}.json"
    memo = read_checked_json(memo_path) or {}
    known = memo.get("files", {})  # [stamp, result] by name
    stamps = _stamps(absolute, names)
    changed = [name for name in stamps if name not in known or known[name][0] != stamps[name]]
    if changed:
        settled_before = time.time_ns() - SETTLED_NS
        results = _read_all([folder / name for name in changed], read)
        for name, result in zip(changed, results, strict=True):
            known[name] = [stamps[name], result]
        settled = _settled(known, settled_before)
        if not settled.keys().isdisjoint(changed):
            with suppress(HoipipeError):  # a read-only cache is only slower
                write_checked_json(memo_path, {"folder": absolute, "files": settled})
    return [known[name][1] if name in stamps else None for name in names]


def is_remembered(cache: Path | None, key: str) -> bool:
    """Return whether `remember_by_key` has stored a value under this key."""
    return cache is not None and (cache / FOLDER / f"{key}.json").is_file()


def remember_by_key(cache: Path | None, key: str, compute: Callable[[], Any]) -> Any:
    """Return the JSON value of `compute()`, memoised. It must depend only on what `key` hashes."""
    if cache is None:
        return compute()
    path = cache / FOLDER / f"{key}.json"
    if stored := read_checked_json(path):
        return stored["value"]
    value = compute()
    with suppress(HoipipeError):  # a read-only cache is only slower
        write_checked_json(path, {"value": value})
    return value


def remember_from_file(
    cache: Path | None, key: str, path: Path, checksum: str, read: Callable[[], Any]
) -> Any:
    """Memoise `read()` under `key`, and raise if `path` loses its `checksum` while it is read."""

    def watched() -> Any:
        with unchanged({path: checksum}):
            return read()

    return remember_by_key(cache, key, watched)


def file_checksum(cache: Path | None, path: Path, setting: str) -> str:
    """Return a file's memoised checksum. For a missing file, the error says to change `setting`."""
    if not path.exists():
        raise HoipipeError(f"{path}: no such file; change {setting}")
    return str(remember(cache, path.parent, [path.name], current_checksum)[0])
