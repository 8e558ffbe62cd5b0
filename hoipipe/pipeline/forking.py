"""A process that imports the networks' libraries once, for local CPU workers to be forked from.

It works while the command is still importing Dask, and the workers share its memory.
"""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import forkserver, get_context
from typing import Any

COMMON = ("hoipipe.pipeline.template", "hoipipe.pipeline.cli", "distributed")


@contextmanager
def fork_server(packages: Sequence[str]) -> Iterator[None]:
    forkserver.set_forkserver_preload([*COMMON, *packages])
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
