"""A folder in which to write downloaded or converted networks, before they get their names."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder in `parent`. Those that killed processes left there are deleted first.

    A lock, which dies with its process, lets only one be in use at a time.
    """
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / "lock").open("a") as lock:
        with suppress(OSError):  # without file locks, a leftover cannot be told from one in use
            fcntl.flock(lock, fcntl.LOCK_EX)
            for leftover in parent.glob("tmp*/"):
                shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix="tmp", dir=parent) as scratch:
            yield Path(scratch)
