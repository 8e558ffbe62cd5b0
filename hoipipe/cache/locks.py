"""File locks on a cache, which the operating system releases when their process dies."""

import fcntl
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from hoipipe.data.files import writing
from hoipipe.errors import HoipipeError

LOCK = "lock"
LEASES = "leases"
LEASE_SUFFIX = ".lease"
log = logging.getLogger(__name__)


def _try_lock(file: IO[str]) -> bool:
    """Try to lock the file without waiting, and return whether that worked."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def require_locks(cache: Path) -> None:
    """Raise if the cache's file system has no `flock`. A cache that cannot be written needs none."""
    try:
        (cache / LEASES).mkdir(parents=True, exist_ok=True)
        gate = (cache / LEASES / LOCK).open("a")
    except OSError:
        return
    with gate:
        try:
            _try_lock(gate)
        except OSError as error:
            raise HoipipeError(
                f"{cache} is on a file system without file locks (flock: {error.strerror}), which "
                "training and `gc` need. Pass --cache on another one, or have it mounted with the "
                "flock option."
            ) from None


@contextmanager
def exclusive(folder: Path, waiting: str) -> Iterator[None]:
    """Hold a folder's lock during a block. If another job has it, log `waiting` and wait."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("a")
    with file:
        with writing(folder):
            if not _try_lock(file):
                log.info(waiting)
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def lease(cache: Path) -> Iterator[None]:
    """Mark the cache as in use during a block, so `gc` leaves it. A read-only cache needs no mark."""
    path = cache / LEASES / (uuid.uuid4().hex + LEASE_SUFFIX)
    file = None
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with (path.parent / LOCK).open("a") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)  # waits for a `gc` that is deleting
            file = path.open("w")
            fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if file:
            path.unlink(missing_ok=True)
            file.close()


def running_jobs(cache: Path) -> int:
    """Count the jobs that hold a lease on the cache, and remove the leases of killed jobs.

    Call it while holding `exclusive` on the leases' folder.
    """
    live = 0
    for path in (cache / LEASES).glob(f"*{LEASE_SUFFIX}"):
        with suppress(FileNotFoundError), path.open("r+") as file:
            if _try_lock(file):
                path.unlink()
            else:
                live += 1
    return live
