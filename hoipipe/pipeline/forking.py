"""A process that imports the networks' libraries once, for local CPU workers to be forked from.

It works while the command is still importing Dask, and the workers share its memory.
"""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import forkserver, get_context
from typing import Any
from unittest.mock import patch

COMMON = ("hoipipe.pipeline.template", "hoipipe.pipeline.cli", "distributed")
LONGEST_TEMPORARY = 64  # bytes: the server's socket lies in that folder, and its path must be short


def gains_by_forking(packages: Sequence[str]) -> bool:
    fits = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMPORARY
    return fits and "transformers" in packages


@contextmanager
def fork_server(packages: Sequence[str]) -> Iterator[None]:
    forkserver.set_forkserver_preload([*COMMON, *packages])
    # It must import what the command would, and not a namesake in the working directory.
    with patch.dict(os.environ, PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    try:
        yield
    finally:
        # Python has no public way to end it, and it would outlive the command by a second.
        server: Any = forkserver._forkserver
        os.kill(server._forkserver_pid, signal.SIGKILL)
        server._stop()


def wait_for_fork_server() -> None:
    """Ctrl-C is clean during this wait, and not while Dask is starting a worker."""
    probe = get_context("forkserver").Process()
    probe.start()
    probe.join()
