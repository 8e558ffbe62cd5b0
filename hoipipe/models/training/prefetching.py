"""Training batches from a torch `DataLoader`, whose workers make them while the head learns."""

import gc
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from hoipipe.errors import HoipipeError
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.packed_batch import PackedBatch, to_device
from hoipipe.models.runtime.devices import usable_cores
from hoipipe.models.training.loader import BatchLoader

Request = tuple[Sequence[int], Sequence[int]]  # a step's images, and its seed
MOST_WORKERS = 8
WORTH_A_WORKER = 5000  # images to be read, over all steps
SHARED_MEMORY = "/dev/shm"  # through which workers send batches; a container may have very little
SHARED_BYTES = 256 * 2**20  # that each worker may need there
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
log = logging.getLogger(__name__)


def loader_workers(device: str, threads: int, images: int) -> int:
    """Return how many processes should load `images` images, beside a head that uses `threads`."""
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not can_fork or images < WORTH_A_WORKER:
        return 0
    spare_cores = max(usable_cores() - threads, 0)
    wanted = min(MOST_WORKERS if device == "cuda" else 1, spare_cores)
    free = shutil.disk_usage(SHARED_MEMORY).free if os.path.isdir(SHARED_MEMORY) else 0
    workers = min(wanted, free // SHARED_BYTES)
    if workers < wanted:
        log.warning(
            "training is slower than it could be: %s has %d MB free, so %d of %d processes read its "
            "batches. Give the container more, as with Docker's --shm-size=4g.",
            SHARED_MEMORY,
            free // 2**20,
            workers,
            wanted,
        )
    return workers


def _ignore_signals_except_from_trainer() -> None:
    """Ignore stop signals that are not the trainer's, to outlive its saving of a checkpoint.

    A signal to the whole job reaches the workers too.
    """
    trainer = os.getppid()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def wait() -> None:
        while signal.sigwaitinfo(STOP_SIGNALS).si_pid != trainer:
            continue
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


def _start_worker(_number: int) -> None:
    gc.freeze()  # garbage from before the fork may hold a GPU's events, which only the trainer can free
    _ignore_signals_except_from_trainer()


class _Steps(Dataset[Any]):
    """A dataset of batches, by request. It returns an error, as a `DataLoader` rewrites a raised one."""

    def __init__(self, loader: BatchLoader, packed: bool) -> None:
        self.loader = loader
        self.packed = packed

    def __getitem__(self, request: Request) -> Batch | PackedBatch | HoipipeError | None:
        try:
            batch = self.loader.batch(*request)
        except HoipipeError as error:
            return error
        return PackedBatch.of(batch) if batch and self.packed else batch


def _identity(item: Any) -> Any:
    return item


def prefetched(
    loader: BatchLoader, requests: Iterable[Request], device: str, workers: int
) -> Generator[Batch | None, None, None]:
    """Yield the batch of each request, on the device. The number of workers changes none of them."""
    ended = threading.Event()
    batches = DataLoader(
        _Steps(loader, packed=bool(workers) or device == "cuda"),
        batch_size=None,
        sampler=takewhile(lambda _: not ended.is_set(), requests),
        collate_fn=_identity,
        num_workers=workers,
        pin_memory=device == "cuda",
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # or it would draw from the head's random numbers
    )
    arriving = iter(batches)
    try:
        for batch in arriving:
            if isinstance(batch, HoipipeError):
                raise batch
            yield to_device(batch, device) if batch else None
    finally:
        # Only at its end does a `DataLoader` surely stop its workers, which hold the model's lock too.
        ended.set()
        with suppress(RuntimeError):  # raised for a worker that has died
            deque(arriving, maxlen=0)
