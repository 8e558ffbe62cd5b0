"""Progress bars, on stderr. In a log file they update seldom."""

import logging
import sys
from typing import Any


def progress(name: str, total: int, unit: str, done: int = 0) -> Any:
    """A `tqdm` bar. It is hidden unless hoipipe's logger shows INFO, as the command line's does."""
    from tqdm import tqdm

    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=unit,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        smoothing=0,
        disable=not logging.getLogger("hoipipe").isEnabledFor(logging.INFO),
    )
