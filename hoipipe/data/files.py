"""Reading JSON, telling whether a file has changed, and writing one whole or not at all."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError, reading

TEMPORARY_SUFFIX = ".hoipipe-tmp"
# A file this young may change again within the resolution of its time stamps.
SETTLED_NS = 2 * 10**9


def checksum(path: Path) -> str:
    """The SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path | str) -> list[int]:
    """A file's size, modification time and change time.

    The change time catches an edit that puts the modification time back.
    """
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def file_version(path: Path) -> tuple[int | str, ...]:
    """A value that changes with the file's content: the key for what a process keeps in memory."""
    size, modified, changed = stamp(path)
    if changed < time.time_ns() - SETTLED_NS:
        return size, modified, changed
    return size, modified, changed, checksum(path)


@lru_cache(maxsize=256)
def _checksum_of_version(path: Path, _version: tuple[int | str, ...]) -> str:
    return checksum(path)


def current_checksum(path: Path) -> str:
    """`checksum`, which a process computes once for each version of a file."""
    return _checksum_of_version(path, file_version(path))


def read_json(path: Path, expected: str) -> Any:
    """A JSON file's content. `expected` says what it should hold, for the error message."""
    with reading(path, expected):
        return json.loads(path.read_bytes())


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message."""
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
    """A unique temporary path in `folder`. Whatever still has that name afterwards is removed."""
    path = folder / (uuid.uuid4().hex + TEMPORARY_SUFFIX)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file atomically, so that no reader sees a part of it."""
    with scratch_file(path.parent) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        scratch.replace(path)
