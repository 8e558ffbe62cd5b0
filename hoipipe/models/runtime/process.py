"""Process-wide state: the cache of loaded models, torch's settings and the memory allocator.

A command or a worker tunes its process permanently. The Python API restores the caller's.
"""

import atexit
import ctypes
import gc
import itertools
import os
import platform
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
_IN_USE: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_LOADING = threading.RLock()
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


class ModelCache:
    """An LRU cache of loaded networks and heads."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """Return the model for `key`. Call `load` only if nothing in the process still holds it."""
        with _LOADING:
            loaded: T | None = _IN_USE.get(key)
            self._kept.pop(key, None)
            while len(self._kept) >= self.capacity:
                del self._kept[next(iter(self._kept))]
            if loaded is None:
                loaded = _IN_USE[key] = load()
            self._kept[key] = loaded
            return loaded

    def clear(self) -> None:
        with _LOADING:
            self._kept.clear()


_PROCESS_MODELS = ModelCache(capacity=1)


class _Scope(NamedTuple):
    undo: ExitStack | None  # which undoes changes to the process; None if they may stay
    models: ModelCache


_SCOPE: ContextVar[_Scope | None] = ContextVar("scope", default=None)


@contextmanager
def restore_torch_state(models: ModelCache | None = None, restore: bool = True) -> Iterator[None]:
    """Undo, after the block, hoipipe's changes to the process, such as torch's threads and seeds.

    Models loaded in the block are freed too, unless the caller keeps them in `models`. If blocks are
    nested, the outermost decides: so a command, which passes `restore=False`, keeps the API's changes.
    """
    with ExitStack() as stack:
        if not _SCOPE.get():
            scope = _Scope(None, _PROCESS_MODELS)
            if restore:
                scope = _Scope(stack, models or ModelCache(capacity=1))
            stack.callback(_SCOPE.reset, _SCOPE.set(scope))
        yield


def undo_stack() -> ExitStack | None:
    """Return the stack that undoes changes to an API caller's process; None in a command or a worker."""
    scope = _SCOPE.get()
    return scope.undo if scope else None


def loaded_once(key: Hashable, load: Callable[[], T]) -> T:
    """Return the network or head for `key` from the current `ModelCache`, loading it if need be."""
    scope = _SCOPE.get()
    return (scope.models if scope else _PROCESS_MODELS).get(key, load)


def unload() -> None:
    """Release the network or head that a command or a worker has kept for its next task."""
    _PROCESS_MODELS.clear()


@cache
def tune_allocator() -> None:
    """Tune this process's memory allocator for large tensors. This cannot be undone.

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
    """Return the heap's free pages to the system, at every `TRIM_EVERY`-th call.

    Each new size of image leaves holes in the heap, which glibc would keep. Unlike `tune_allocator`,
    this changes no setting, so it also suits a caller's process.
    """
    if next(_CALLS) % TRIM_EVERY == 0 and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
