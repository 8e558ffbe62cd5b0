"""Making sure that work read the very files that its key was made from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hoipipe.data.files import current_checksum, stamp
from hoipipe.errors import HoipipeError


def _check(path: Path, expected: str, earlier_stamp: list[int] | None = None) -> list[int]:
    """Raise unless the file has this checksum, and this stamp if one is given. Returns its stamp."""
    try:
        current = stamp(path)
        untouched = earlier_stamp is None or earlier_stamp == current
        if untouched and current_checksum(path) == expected:
            return current
    except FileNotFoundError:
        pass
    raise HoipipeError(
        f"{path} changed during the run, so what was computed from it is not kept. Other finished "
        "work is; run the same command again."
    )


@contextmanager
def unchanged(checksums: Mapping[Path, str]) -> Iterator[None]:
    """Raise unless each file has its checksum from the start of the block to its end.

    The stamps catch a file that was changed and put back meanwhile. Store results after the block.
    """
    stamps = {path: _check(path, expected) for path, expected in checksums.items()}
    yield
    for path, expected in checksums.items():
        _check(path, expected, stamps[path])
