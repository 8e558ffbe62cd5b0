"""Frozen, typed, validated groups of settings."""

import math
from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self, TypeVar, get_args, get_origin

from hoipipe.errors import HoipipeError, suggest

T = TypeVar("T")
AUTO = "auto"
TRUTH = {"true": True, "yes": True, "on": True, "1": True}
TRUTH |= {"false": False, "no": False, "off": False, "0": False}
KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def setting(
    default: T,
    doc: str,
    choices: Sequence[str] = (),
    low: float = -math.inf,
    high: float = math.inf,
) -> T:
    """A field of a `Section`. Where its type admits None, users write that as `auto`."""
    rules = {"doc": doc, "choices": tuple(choices), "low": low, "high": high}
    return field(default=default, metadata=rules)


def show(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, tuple | list):
        return ",".join(map(show, value))
    return AUTO if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _scalar(kind: Any, value: Any, spec: Field[Any]) -> Any:
    text, rules = show(value).strip(), spec.metadata
    try:
        value = TRUTH[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise ValueError(f"must be {KINDS[kind]}") from None
    if rules["choices"] and value not in rules["choices"]:
        raise ValueError(f"is not allowed; {suggest(value, rules['choices'])}")
    low, high = rules["low"], rules["high"]
    if kind in (int, float) and not (math.isfinite(value) and low <= value <= high):
        limit = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"is out of range: it must be {limit}")
    return value


def _parse(value: Any, spec: Field[Any]) -> Any:
    kinds = get_args(spec.type)
    if get_origin(spec.type) is tuple:
        return tuple(_scalar(kinds[0], item, spec) for item in show(value).split(",") if item)
    if kinds and show(value) == AUTO:
        return None
    return _scalar(kinds[0] if kinds else spec.type, value, spec)


@dataclass(frozen=True)
class Section:
    """Settings under one prefix, which is the class's name in lower case."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            try:
                object.__setattr__(self, spec.name, _parse(value, spec))
            except ValueError as error:
                raise HoipipeError(f"{self.prefix()}.{spec.name}={show(value)} {error}") from None

    @classmethod
    def prefix(cls) -> str:
        return cls.__name__.removesuffix("Settings").lower()

    def changed(self, **values: Any) -> Self:
        return replace(self, **values)

    def pick(self, *names: str) -> dict[str, Any]:
        """The named settings, or all of them, under their full names."""
        return {f"{self.prefix()}.{name}": getattr(self, name) for name in names or vars(self)}
