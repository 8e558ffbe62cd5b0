"""Choosing a device, and setting a process up so that its results are repeatable."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from hoipipe.errors import HoipipeError

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def count_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@contextmanager
def caller_threads() -> Iterator[None]:
    """Give a program that calls our API its number of threads back afterwards."""
    import torch

    before = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def _keep_freed_memory() -> None:
    """glibc maps each large tensor afresh, and the page faults cost a convolution a third."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def prepare(device: str, threads: int = 1) -> str:
    """Call before computing with torch. The number of threads changes the order of sums."""
    import torch

    _keep_freed_memory()
    torch.set_num_threads(threads)
    if device == "cuda":
        if not count_gpus():
            raise HoipipeError("a task was sent to a GPU, but torch finds none on its worker")
        torch.backends.cudnn.allow_tf32 = False
    return device
