"""Tuning a process's memory for large tensors of many sizes."""

import atexit
import ctypes
import gc
import itertools
import os
import platform
from functools import cache

# The numbers of glibc's `mallopt` options.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
M_ARENA_MAX = -8
# Each new size of image leaves small blocks between the large ones, and the heap would grow by
# gigabytes. So large tensors get whole pages, huge ones if possible, and oneDNN remembers fewer shapes.
COMPACT_HEAP = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
    "LRU_CACHE_CAPACITY": "256",
}
TRIM_EVERY = 8  # calls. The pages that are given back cost a fault each when they are next used
_CALLS = itertools.count(1)


@cache
def tune_allocator() -> None:
    """Tune this process's memory allocator for large tensors, once and for good.

    Call it before torch is imported, which is when torch reads the environment.
    """
    # Otherwise Python spends over a second at exit looking for garbage in torch and transformers.
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # glibc maps each large tensor afresh, and the page faults slow convolutions down.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_ARENA_MAX, 1)
        for name, setting in COMPACT_HEAP.items():
            os.environ.setdefault(name, setting)


def trim_heap_periodically() -> None:
    """At every `TRIM_EVERY`-th call, give the heap's free pages back to the system.

    Each new size of image leaves holes in the heap, which glibc would keep. Unlike `tune_allocator`,
    this changes no setting, so it also suits a caller's process.
    """
    if next(_CALLS) % TRIM_EVERY == 0 and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
