"""Validating the entries of parsed JSON or pickles, with errors that name the file, entry and cause.

For speed, one field of all the entries is converted at once. Only if that fails is the bad entry found,
by bisection.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from hoipipe.errors import HoipipeError

T = TypeVar("T")
CONVERSION_ERRORS = (LookupError, TypeError, ValueError, OverflowError, AttributeError)
LARGEST_WHOLE = 2**53


def _floats(values: Sequence[Any], width: int | None, quoted: bool, finite: bool) -> np.ndarray:
    """Convert to numbers (N,), or rows of them (N, width). With `quoted`, strings are accepted."""
    flat = values
    if width:
        if str in set(map(type, values)) or set(map(len, values)) - {width}:
            raise ValueError
        flat = list(chain.from_iterable(values))
    if not set(map(type, flat)).isdisjoint([bool] if quoted else [bool, str]):
        raise TypeError
    numbers = np.fromiter(map(float, flat), np.float64, len(flat))
    if finite and not np.isfinite(numbers).all():
        raise ValueError
    return numbers.reshape(-1, width) if width else numbers


def _of_types(values: Sequence[Any], kinds: set[type]) -> Sequence[Any]:
    if not set(map(type, values)) <= kinds:
        raise TypeError
    return values


def _mismatch(what: str, wanted: str) -> Callable[[Any], str]:
    """Return the function that describes a value of `what` which is missing or is not `wanted`."""

    def cause(value: Any) -> str:
        return f"lacks {what}" if value is None else f"{what} is {value!r:.60}, not {wanted}"

    return cause


@dataclass(frozen=True)
class Entries:
    """A list of dicts or lists from the file `source`. `location(row)` names an entry in messages.

    In the result of `children`, `parent` has the row of the entry that each item came from.
    """

    items: Sequence[Any]
    source: Path | str
    location: Callable[[int], str] = field(default=lambda row: f"entry {row + 1}")
    parent: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def __len__(self) -> int:
        return len(self.items)

    def fault(self, row: int, cause: str) -> HoipipeError:
        """Return an error that names the file, the entry at `row` and the cause."""
        return HoipipeError(f"{self.source}, {self.location(row)}: {cause}")

    def refuse(self, bad: np.ndarray | np.bool, cause: Callable[[int], str]) -> None:
        """Raise for the first entry that the mask `bad` marks, if any."""
        if bad.any():
            row = int(bad.argmax())
            more = f" ({bad.sum():,} are like this)" if bad.sum() > 1 else ""
            raise self.fault(row, cause(row) + more)

    def refuse_repeats(self, names: Sequence[Any]) -> None:
        """Raise for the first entry that is about the same image as an earlier one."""
        first_row: dict[Any, int] = {}
        for row, name in enumerate(names):
            if first_row.setdefault(name, row) != row:
                raise self.fault(row, f"{name} is also in {self.location(first_row[name])}")

    def converted(
        self,
        values: Sequence[Any],
        convert: Callable[[Sequence[Any]], T],
        cause: Callable[[Any], str],
    ) -> T:
        """Return `convert(values)`, one value per entry. On failure, raise `cause(first bad value)`."""
        try:
            return convert(values)
        except CONVERSION_ERRORS:
            start, stop = 0, len(values)
        while stop - start > 1:
            middle = (start + stop) // 2
            try:
                convert(values[start:middle])
                start = middle
            except CONVERSION_ERRORS:
                stop = middle
        raise self.fault(start, cause(values[start]))

    def take(self, rows: np.ndarray) -> Self:
        """Select the entries at `rows`. Messages still give their original locations."""
        if len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self
        items = list(map(self.items.__getitem__, rows.tolist()))
        parent = self.parent[rows] if len(self.parent) else self.parent
        return type(self)(items, self.source, lambda row: self.location(rows[row]), parent)

    def named(self, names: Sequence[Any]) -> Self:
        """Return the same entries, with these names added to their locations in messages."""
        return type(self)(
            self.items, self.source, lambda row: f"{self.location(row)} ({names[row]})"
        )

    def values(self, key: str | int, what: str = "") -> Sequence[Any]:
        """Return each entry's value under a key or at a position. Messages may call it `what`."""

        def cause(item: Any) -> str:
            lacking = what or repr(key)
            if isinstance(item, dict):
                return f"lacks {lacking}"
            return f"is {item!r:.60}, which lacks {lacking}"

        return self.converted(self.items, lambda items: list(map(itemgetter(key), items)), cause)

    def optional(self, *keys: str) -> Sequence[Any]:
        """Return each dict's value under the first of these keys that has one, or else None."""
        first, *others = keys
        values = self.converted(
            self.items,
            lambda items: [item.get(first) for item in items],
            lambda item: f"is {item!r:.60}, not an object with {first}",
        )
        if others and (None in values or "" in values):
            both = zip(values, self.optional(*others), strict=True)
            return [other if value is None or value == "" else value for value, other in both]
        return values

    def typed(
        self, values: Sequence[Any], what: str, kinds: set[type], wanted: str
    ) -> Sequence[Any]:
        """Return `values`, one per entry, if their types are in `kinds`, which `wanted` describes."""
        return self.converted(values, partial(_of_types, kinds=kinds), _mismatch(what, wanted))

    def as_numbers(
        self,
        values: Sequence[Any],
        what: str,
        width: int | None = None,
        quoted: bool = False,
        finite: bool = True,
    ) -> np.ndarray:
        """Convert `values`, one per entry, to numbers (N,) or rows of them (N, width)."""
        wanted = f"{width} finite numbers" if width else "a finite number"
        convert = partial(_floats, width=width, quoted=quoted, finite=finite)
        return self.converted(values, convert, _mismatch(what, wanted))

    def as_whole_numbers(
        self, values: Sequence[Any], what: str, quoted: bool = False
    ) -> np.ndarray:
        """Convert `values`, one per entry, to integers (N,)."""
        numbers = self.as_numbers(values, what, quoted=quoted)
        self.refuse(
            (np.floor(numbers) != numbers) | (abs(numbers) > LARGEST_WHOLE),
            lambda row: f"{what} is {numbers[row]:g}, not a whole number",
        )
        return numbers.astype(np.int64)

    def numbers(self, key: str, width: int | None = None, quoted: bool = False) -> np.ndarray:
        """Return each entry's number under a key (N,), or its `width` numbers (N, width)."""
        return self.as_numbers(self.values(key), key, width, quoted)

    def whole_numbers(self, key: str, quoted: bool = False) -> np.ndarray:
        """Return each entry's integer under a key (N,)."""
        return self.as_whole_numbers(self.values(key), key, quoted)

    def children(self, key: str | None, noun: str) -> Self:
        """Flatten the lists under `key`, or the entries themselves if it is None, into new entries."""
        lists = self.items if key is None else self.values(key)
        self.typed(lists, key or "it", {list, tuple}, "a list")
        parent = np.repeat(np.arange(len(self)), np.fromiter(map(len, lists), int, len(self)))

        def location(row: int) -> str:
            number = row - parent.searchsorted(parent[row]) + 1
            return f"{self.location(parent[row])}, {noun} {number}"

        return type(self)(list(chain.from_iterable(lists)), self.source, location, parent)

    def parallel(self, noun: str, *keys: str) -> list[Self]:
        """Return the `children` under each key. Raise if an entry's lists differ in length."""
        columns = [self.children(key, noun) for key in keys]
        counts = np.array([np.bincount(column.parent, minlength=len(self)) for column in columns]).T

        def cause(row: int) -> str:
            lengths = (f"{count} in `{key}`" for key, count in zip(keys, counts[row], strict=True))
            return f"has {', '.join(lengths)}; each {noun} needs all of them"

        self.refuse(np.ptp(counts, axis=1) > 0, cause)
        return columns
