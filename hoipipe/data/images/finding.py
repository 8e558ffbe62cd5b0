"""Finding the photographs in the files and folders that a user names."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.images.loading import SUFFIXES
from hoipipe.errors import HoipipeError, listing

OUTPUT_MARK = ".hoipipe-pictures"  # a folder that holds this file is our own output
UNREADABLE = frozenset(
    [".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".jxl"]
)
log = logging.getLogger(__name__)


def _fail(error: OSError) -> None:
    raise HoipipeError(f"{error.filename}: cannot be listed: {error.strerror}")


def _files(folder: Path) -> list[Path]:
    """Hidden files and folders, such as thumbnails, are passed over. Links are followed once."""
    found, visited = [], set()
    for here, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        if OUTPUT_MARK in names or os.path.realpath(here) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(here))
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name != "@eaDir"
        )
        found += [Path(here, name) for name in sorted(names) if not name.startswith(".")]
    return found


def find_photos(inputs: Sequence[Path]) -> list[tuple[ImageFolder, str]]:
    """Each photograph's base folder, and its path from there.

    The base is the input folder. Where that would give two one name, it is their common parent.
    """
    bases: dict[Path, Path] = {}
    for given in inputs:
        path = Path(os.path.abspath(given))
        if not os.path.lexists(path):
            raise HoipipeError(f"{given}: no such file or folder")
        files = _files(path) if path.is_dir() else []
        if others := [file.name for file in files if file.suffix.lower() in UNREADABLE]:
            log.warning("%s: convert these to JPEG to include them: %s", given, listing(others))
        for file in files:
            if file.suffix.lower() in SUFFIXES:
                bases.setdefault(file, path)
        if not path.is_dir():
            bases.setdefault(path, path.parent)
    if not bases:
        raise HoipipeError(
            f"no photograph in {listing(inputs)}; looked for {' '.join(sorted(SUFFIXES))}"
        )
    if max(Counter(file.relative_to(base) for file, base in bases.items()).values()) > 1:
        bases = dict.fromkeys(bases, Path(os.path.commonpath(list(bases.values()))))
    return [(ImageFolder(base), file.relative_to(base).as_posix()) for file, base in bases.items()]
