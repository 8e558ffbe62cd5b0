"""Reading JSON, and writing any file so that it is either whole or absent."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError, reading

TEMPORARY_SUFFIX = ".hoipipe-tmp"


def read_json(path: Path, expected: str) -> Any:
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
    """A unique name in `folder`. Whatever still has that name afterwards is removed."""
    path = folder / (uuid.uuid4().hex + TEMPORARY_SUFFIX)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str) -> None:
    with scratch_file(path.parent) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        scratch.replace(path)
