"""Checks of a caller's arguments, so that a wrong one is a `HoipipeError` that names it."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError
from hoipipe.settings.recipe_files import flatten
from hoipipe.settings.stage_settings import DEVICES, MOST_FPS

PathLike = str | os.PathLike[str]


def require_type(name: str, value: object, kinds: Any, expected: str) -> None:
    """Raise unless `value` is an instance of `kinds`, which `expected` describes in words."""
    if not isinstance(value, kinds):
        raise HoipipeError(f"{name} must be {expected}, not {type(value).__name__}")


def as_path(name: str, value: Any) -> Path:
    """Return the argument as a path, with `~` expanded."""
    require_type(name, value, str | os.PathLike, "a path")
    return Path(os.path.expanduser(value))


def optional_path(name: str, value: Any) -> Path | None:
    """Return the argument as `as_path` does, or None if it is None."""
    return None if value is None else as_path(name, value)


def as_count(name: str, value: Any, lowest: int = 1) -> int:
    """Return the argument as a whole number, which must be at least `lowest`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        raise HoipipeError(f"{name} must be a whole number from {lowest} up, not {value!r:.80}")
    return int(value)


def as_min_score(value: Any) -> float:
    """Return the argument as a score from 0 to 1."""
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise HoipipeError(f"min_score must be a number from 0 to 1, not {value!r:.80}")
    return float(value)


def as_device(value: Any) -> str:
    """Return the argument as one of `DEVICES`. A `torch.device` stands for its name."""
    if str(value) not in DEVICES:
        raise HoipipeError(f"device must be one of {', '.join(DEVICES)}, not {value!r:.80}")
    return str(value)


def as_changes(settings: Any) -> dict[str, Any]:
    """Return settings by their full names, from a flat dict or a nested one."""
    named = isinstance(settings, Mapping) and all(isinstance(name, str) for name in settings)
    if not (settings is None or named):
        raise HoipipeError(
            'settings must be a dict of names and values, such as {"detect.object_score": 0.2}, '
            f"not {settings!r:.80}"
        )
    return flatten(settings or {})


def as_predictions(given: object) -> object:
    """Return a file's name as a `Path`. Anything else is left as it is, to be read as a table."""
    return as_path("predictions", given) if isinstance(given, str | os.PathLike) else given


def as_fps(value: Any) -> float:
    """Return the argument as the number of frames to take from each second of a video."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= MOST_FPS:
        raise HoipipeError(
            f"fps must be a number above 0, and {MOST_FPS} at most, not {value!r:.80}"
        )
    return float(value)
