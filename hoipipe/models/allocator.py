"""Tuning a process's memory for large tensors of many sizes."""

import atexit
import ctypes
import gc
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
