"""File helpers: reading JSON, detecting changes by checksum and stamp, and writing atomically."""

import fcntl
import gc
import glob
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError, reading

TEMPORARY_SUFFIX = ".hoipipe-tmp"
# A file this young may change again within the resolution of its time stamps.
SETTLED_NS = 2 * 10**9


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would scan a parser's millions of objects for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _describe_json_error(error: json.JSONDecodeError) -> str:
    """Describe where and why parsing stopped, quoting the text, as JSON files often have one line."""
    rest = error.doc[error.pos :].strip()
    is_cut_off = error.msg.startswith("Unterminated") or bool(re.fullmatch(r"[^]}]{0,8}", rest))
    stop = len(error.doc) if is_cut_off else error.pos
    cause = "it is cut off" if is_cut_off else error.msg.lower()
    return f"{cause} at character {stop:,}, after {error.doc[max(stop - 80, 0) : stop]!r}"


def read_json(path: Path, expected: str) -> Any:
    """Parse a JSON file. `expected` says what it should hold, for the error message."""
    with reading(path, expected), without_collection():
        try:
            return json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise HoipipeError(
                f"{path}: cannot be read as {expected}: {_describe_json_error(error)}"
            ) from None


def read_json_lines(path: Path) -> tuple[list[Any], list[int]]:
    """Return the values of a JSON Lines file and their line numbers, skipping blank lines."""
    values = []
    numbers = []
    with reading(path, "JSON Lines"), path.open(encoding="utf-8-sig") as file, without_collection():
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                values.append(json.loads(line))
            except json.JSONDecodeError as error:
                raise HoipipeError(
                    f"{path}, line {number}: {_describe_json_error(error)}"
                ) from None
            numbers.append(number)
    return values, numbers


def json_files(folder: Path | str) -> list[str]:
    """Return the sorted relative paths of the JSON files under a folder, skipping hidden ones."""
    return sorted(glob.glob("**/*.json", root_dir=folder, recursive=True))


def checksum(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal. For a folder, hash its `json_files`."""
    if path.is_dir():
        listed = [(name, checksum(path / name)) for name in json_files(path)]
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path | str) -> list[int]:
    """Return a file's size, modification time and change time. A folder's cover its `json_files`.

    The change time catches an edit that puts the modification time back.
    """
    status = os.stat(path)
    itself = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if not stat.S_ISDIR(status.st_mode):
        return itself
    inside = (stamp(f"{path}/{name}") for name in json_files(path))
    sizes, modified, changed = zip(itself, *inside, strict=True)
    return [sum(sizes), max(modified), max(changed)]


def file_version(path: Path) -> tuple[int | str, ...]:
    """Return a value that changes with a file's content, as a key for in-memory caches."""
    size, modified, changed = stamp(path)
    if changed < time.time_ns() - SETTLED_NS:
        return size, modified, changed
    return size, modified, changed, checksum(path)


@lru_cache(maxsize=256)
def _checksum_of_version(path: Path, _version: tuple[int | str, ...]) -> str:
    return checksum(path)


def current_checksum(path: Path) -> str:
    """Return a file's `checksum`, computed once per process for each version of the file."""
    return _checksum_of_version(path, file_version(path))


def _stamp_if_there(path: Path) -> list[int] | None:
    try:
        return stamp(path)
    except FileNotFoundError:
        return None


class WatchedFiles:
    """Files that must keep their `checksums` from now on. `hash_file` computes a checksum.

    Stamps are compared too, to catch a file that is changed and then restored.
    """

    def __init__(
        self, checksums: Mapping[Path, str], hash_file: Callable[[Path], str] = current_checksum
    ) -> None:
        self.checksums = checksums
        self.hash_file = hash_file
        self.stamps = {path: _stamp_if_there(path) for path in checksums}

    def _is_unchanged(self, path: Path) -> bool:
        try:
            return self.hash_file(path) == self.checksums[path] and stamp(path) == self.stamps[path]
        except FileNotFoundError:
            return False

    def confirm(self, paths: Iterable[Path] | None = None) -> None:
        """Raise if any of `paths` (by default, of all the files) has changed since watching began."""
        for path in self.checksums if paths is None else paths:
            if not self._is_unchanged(path):
                raise HoipipeError(
                    f"{path} changed during the run, so what was computed from it is not kept. Other "
                    "finished work is; run the same command again."
                )


@contextmanager
def unchanged(checksums: Mapping[Path, str]) -> Iterator[None]:
    """Raise unless each file has its checksum from the start of the block to its end.

    Store results after the block.
    """
    files = WatchedFiles(checksums)
    files.confirm()
    yield
    files.confirm()


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn an `OSError`, such as a full disk or a missing permission, into a `HoipipeError`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise HoipipeError(
            f"cannot write in {folder}: {cause}. Finished work is kept; "
            "run the same command again once that is mended."
        ) from error


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """Yield a unique temporary path in `folder`, and afterwards delete any file left there."""
    path = folder / (uuid.uuid4().hex + TEMPORARY_SUFFIX)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a temporary folder in `parent`, first deleting those that killed processes left there.

    A file lock ensures that only one such folder is in use at a time.
    """
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / "lock").open("a") as lock:
        with suppress(OSError):  # without file locks, a leftover cannot be told from one in use
            fcntl.flock(lock, fcntl.LOCK_EX)
            for leftover in parent.glob("tmp*/"):
                shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix="tmp", dir=parent) as scratch:
            yield Path(scratch)


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file atomically, so that no reader sees a part of it."""
    with scratch_file(path.parent) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        scratch.replace(path)
