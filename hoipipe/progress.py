"""Progress on stderr: a bar in a terminal, and a line now and then in a log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_SHOWN = ContextVar("shown", default=False)
LINE = "{desc}: {n_fmt}/{total_fmt} {unit}s [{elapsed}<{remaining}{postfix}]"
LINE_WITHOUT_TOTAL = "{desc}: {n_fmt} {unit}s [{elapsed}]"


class _LogLines:
    """A file-like object for `tqdm` that prints each new state of a bar as a line on stderr."""

    def __init__(self) -> None:
        self._last = ""

    def write(self, text: str) -> None:
        line = text.strip()
        if line and line != self._last:
            print(line, file=sys.stderr, flush=True)
            self._last = line

    def flush(self) -> None:
        """Do nothing, as `write` flushes each line."""


@contextmanager
def showing_progress(shown: bool) -> Iterator[None]:
    """Show progress bars within the block if `shown`, whatever the level of hoipipe's logger."""
    token = _SHOWN.set(shown)
    try:
        yield
    finally:
        _SHOWN.reset(token)


def progress(name: str, total: int | None, unit: str, done: int = 0) -> Any:
    """Return a `tqdm` bar, which is visible under `showing_progress` or if the logger shows INFO."""
    from tqdm import tqdm

    style: dict[str, Any] = {"mininterval": 0.2}
    if not sys.stderr.isatty():
        line = LINE if total else LINE_WITHOUT_TOTAL
        style = {"mininterval": 30, "file": _LogLines(), "bar_format": line, "position": 0}
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=unit,
        maxinterval=60,
        smoothing=0,
        disable=not (_SHOWN.get() or logging.getLogger("hoipipe").isEnabledFor(logging.INFO)),
        **style,
    )
