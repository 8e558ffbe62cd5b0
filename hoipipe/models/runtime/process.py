"""Whose process this is. hoipipe tunes its own, and leaves a caller's as it found it."""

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
from typing import Any, TypeVar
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


class Shelf:
    """The last few networks or heads that were asked for, which stay loaded while it lives."""

    def __init__(self, room: int) -> None:
        self.room = room
        self._kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """What `key` stands for. It is loaded unless it is here, or in use anywhere in the process."""
        with _LOADING:
            loaded: T | None = _IN_USE.get(key)
            self._kept.pop(key, None)
            while len(self._kept) >= self.room:
                del self._kept[next(iter(self._kept))]
            if loaded is None:
                loaded = _IN_USE[key] = load()
            self._kept[key] = loaded
            return loaded

    def clear(self) -> None:
        """Let go of all that is here."""
        with _LOADING:
            self._kept.clear()


_OWN_SHELF = Shelf(room=1)
_SHELF: ContextVar[Shelf | None] = ContextVar("shelf", default=None)
_OWNED = ContextVar("owned", default=False)
_UNDO: ContextVar[ExitStack | None] = ContextVar("undo", default=None)


def loaded_once(key: Hashable, load: Callable[[], T]) -> T:
    """A network or a head, from the shelf that is in use."""
    return (_SHELF.get() or _OWN_SHELF).get(key, load)


def unload() -> None:
    """Let go of the network or head that a command or a worker has kept for its next task."""
    _OWN_SHELF.clear()


@contextmanager
def as_owner() -> Iterator[None]:
    """Run a block as a command: within it, `as_guest` does nothing."""
    token = _OWNED.set(True)
    try:
        yield
    finally:
        _OWNED.reset(token)


@contextmanager
def as_guest(shelf: Shelf | None = None) -> Iterator[None]:
    """Run a block inside another program. What it changes in the process is undone after it.

    What it loads is freed too, unless that is on a `shelf` that the caller keeps.
    """
    with ExitStack() as undo:
        if not _OWNED.get():
            undo.callback(_UNDO.reset, _UNDO.set(undo))
            undo.callback(_SHELF.reset, _SHELF.set(shelf or _SHELF.get() or Shelf(room=1)))
        yield


def undo_stack() -> ExitStack | None:
    """Within `as_guest`, where to register the undoing of a change. In hoipipe's own process, None."""
    return _UNDO.get()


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
