"""Choosing a device, and setting a process up so that its results are repeatable."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from hoipipe.errors import HoipipeError

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
_GUEST = ContextVar("guest", default=False)


def _has_gpu_driver() -> bool:
    """NVIDIA's or AMD's. Asking torch would cost seconds before any worker starts."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg")
    return True


def count_gpus() -> int:
    if not _has_gpu_driver():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@contextmanager
def as_guest() -> Iterator[None]:
    """Within another program: leave its allocator alone, and give back its number of threads."""
    import torch

    threads, token = torch.get_num_threads(), _GUEST.set(True)
    try:
        yield
    finally:
        _GUEST.reset(token)
        torch.set_num_threads(threads)


@cache
def _keep_freed_memory() -> None:
    """glibc maps each large tensor afresh, and the page faults slow convolutions down."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def prepare(device: str, threads: int = 1) -> str:
    """Call before computing with torch. The number of threads changes the order of sums."""
    import torch

    if not _GUEST.get():
        _keep_freed_memory()
    torch.set_num_threads(threads)
    if device == "cuda":
        if not count_gpus():
            raise HoipipeError("a task was sent to a GPU, but torch finds none on its worker")
        torch.backends.cudnn.allow_tf32 = False
    return device
