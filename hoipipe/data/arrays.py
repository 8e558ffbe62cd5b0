"""Columns that stay aligned, and the index arithmetic for grouping and joining them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Self

import numpy as np

Record = dict[str, np.ndarray]  # one image's arrays by name, each with any number of rows
BLOCK = 65_536


@dataclass(frozen=True)
class AlignedArrays:
    """A dataclass whose fields are arrays with one entry per row, or None."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        columns = {k: None if v is None else v[index] for k, v in vars(self).items()}
        return type(self)(**columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns: dict[str, Any] = {}
        for field in fields(cls):
            values = [getattr(part, field.name) for part in parts]
            columns[field.name] = None if values[0] is None else np.concatenate(values)
        return cls(**columns)


def positions(values: Iterable[Hashable], known: Iterable[Hashable]) -> np.ndarray:
    """Where each value stands in `known`, or -1."""
    index = {value: position for position, value in enumerate(known)}
    return np.array([index.get(value, -1) for value in values], np.int64)


def object_array(values: Sequence[Any]) -> np.ndarray:
    """A one-dimensional array of Python objects, even where they are lists of one length."""
    return np.fromiter(values, object, len(values))


def spans(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number of each range in turn, after the position of the range that it is from."""
    count = stop - start
    owner = np.repeat(np.arange(len(start)), count)
    return owner, np.arange(len(owner)) + (stop - np.cumsum(count))[owner]


def join(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers of every (left, right) pair with equal keys, in left then right order."""
    order = np.argsort(right, kind="stable")
    keys = right[order]
    rows, found = spans(keys.searchsorted(left, "left"), keys.searchsorted(left, "right"))
    return rows, order[found]


def join_in_blocks(left: np.ndarray, right: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`join` for a sorted `right`, in blocks of about `BLOCK` pairs. A left row's pairs stay together."""
    for first in range(0, len(left), BLOCK):
        keys = left[first : first + BLOCK]
        start, stop = right.searchsorted(keys, "left"), right.searchsorted(keys, "right")
        edges = np.flatnonzero(starts(np.cumsum(stop - start) // BLOCK)).tolist()
        for begin, end in pairwise([*edges, len(keys)]):
            rows, found = spans(start[begin:end], stop[begin:end])
            yield rows + first + begin, found


def starts(groups: np.ndarray) -> np.ndarray:
    """True at the first row of each run of equal values."""
    first = np.ones(len(groups), bool)
    first[1:] = groups[1:] != groups[:-1]
    return first


def best_of_runs(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The row of the largest value in each run of equal `groups`; the first on ties."""
    if not len(groups):
        return np.zeros(0, np.int64)
    first = starts(groups)
    largest = np.maximum.reduceat(values, np.flatnonzero(first))
    best = np.flatnonzero(values == largest[np.cumsum(first) - 1])
    return best[starts(groups[best])]


def first_rows(*columns: np.ndarray) -> np.ndarray:
    """Where each distinct row of aligned columns first occurs, in the rows' sorted order."""
    return np.unique(row_numbers(*columns), return_index=True)[1]


def row_numbers(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of aligned columns from 0, in their sorted order."""
    order = np.lexsort(columns[::-1])
    new = np.logical_or.reduce([starts(column[order]) for column in columns])
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(new) - 1
    return numbers
