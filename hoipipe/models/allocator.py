"""Tuning a process's memory for large tensors of many sizes."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
# Each new size of image leaves small blocks between the large ones, and the heap would grow by
# gigabytes. So large tensors get whole pages, huge ones if possible, and oneDNN remembers fewer shapes.
COMPACT_HEAP = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
    "LRU_CACHE_CAPACITY": "256",
}
_GUEST = ContextVar("guest", default=False)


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


def tune_allocator() -> None:
    """Call before torch is imported, which is when it reads the environment."""
    if not _GUEST.get():
        _tune_once()


@cache
def _tune_once() -> None:
    # Otherwise Python spends over a second at exit looking for garbage in torch and transformers.
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # glibc maps each large tensor afresh, and the page faults slow convolutions down.
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)
        for name, setting in COMPACT_HEAP.items():
            os.environ.setdefault(name, setting)
