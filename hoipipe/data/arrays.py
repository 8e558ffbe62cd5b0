"""Tables of aligned NumPy columns, and the index arithmetic for grouping and joining them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Self

import numpy as np

Record = dict[str, np.ndarray]  # one image's arrays by name, each with any number of rows
BLOCK = 65_536  # about how many pairs `join_in_blocks` gives at a time


@dataclass(frozen=True)
class AlignedArrays:
    """A table as a dataclass: each field is an array with one entry per row, or None.

    Indexing it selects the same rows of every field.
    """

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        columns = {
            name: None if column is None else column[index] for name, column in vars(self).items()
        }
        return type(self)(**columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return one table with the rows of all `parts`, in order."""
        columns: dict[str, Any] = {}
        for field in fields(cls):
            values = [getattr(part, field.name) for part in parts]
            columns[field.name] = None if values[0] is None else np.concatenate(values)
        return cls(**columns)


def positions(values: Iterable[Hashable], known: Iterable[Hashable]) -> np.ndarray:
    """Return each value's index in `known` (the last, if it is repeated), or -1."""
    index = {value: position for position, value in enumerate(known)}
    return np.array([index.get(value, -1) for value in values], np.int64)


def take_or(values: np.ndarray, rows: np.ndarray, absent: float | str | np.generic) -> np.ndarray:
    """Return `values[rows]`, where row -1 gives `absent`, as for a triplet with no object."""
    blank = np.full((1, *values.shape[1:]), absent, values.dtype)
    return np.concatenate([values, blank])[rows]


def object_array(values: Sequence[Any]) -> np.ndarray:
    """Return a one-dimensional array of Python objects, even if they are lists of one length."""
    return np.fromiter(values, object, len(values))


def spans(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the ranges `start[i]:stop[i]`. Return each number's `i`, and the numbers.

    Starts [5, 0] and stops [7, 1] give [0, 0, 1] and [5, 6, 0].
    """
    lengths = stop - start
    owner = np.repeat(np.arange(len(start)), lengths)
    return owner, np.arange(len(owner)) + (stop - np.cumsum(lengths))[owner]


def join(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers of every (left, right) pair with equal keys, sorted by left, then right."""
    order = np.argsort(right, kind="stable")
    keys = right[order]
    left_rows, sorted_rows = spans(
        keys.searchsorted(left, "left"), keys.searchsorted(left, "right")
    )
    return left_rows, order[sorted_rows]


def join_in_blocks(left: np.ndarray, right: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `join` with a sorted `right` in blocks of about `BLOCK` pairs. No left row is split."""
    for first in range(0, len(left), BLOCK):
        keys = left[first : first + BLOCK]
        start = right.searchsorted(keys, "left")
        stop = right.searchsorted(keys, "right")
        edges = np.flatnonzero(starts(np.cumsum(stop - start) // BLOCK)).tolist()
        for begin, end in pairwise([*edges, len(keys)]):
            left_rows, right_rows = spans(start[begin:end], stop[begin:end])
            yield left_rows + first + begin, right_rows


def starts(groups: np.ndarray) -> np.ndarray:
    """Return a mask of the first row of each run of equal values."""
    first = np.ones(len(groups), bool)
    first[1:] = groups[1:] != groups[:-1]
    return first


def best_of_runs(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the row of the largest value in each run of equal `groups`; the first on ties."""
    if not len(groups):
        return np.zeros(0, np.int64)
    first = starts(groups)
    largest = np.maximum.reduceat(values, np.flatnonzero(first))
    best = np.flatnonzero(values == largest[np.cumsum(first) - 1])
    return best[starts(groups[best])]


def ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """Number each row within its run of equal sorted keys: [4, 4, 7] gives [0, 1, 0]."""
    return np.arange(len(keys)) - keys.searchsorted(keys)


def first_rows(*columns: np.ndarray) -> np.ndarray:
    """Return the first index of each distinct row of aligned columns, in the rows' sorted order."""
    return np.unique(row_numbers(*columns), return_index=True)[1]


def row_numbers(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of aligned columns from 0, in their sorted order."""
    order = np.lexsort(columns[::-1])
    new = np.logical_or.reduce([starts(column[order]) for column in columns])
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(new) - 1
    return numbers


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Apply the logistic function, without overflow for any input."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def looked_up(numbers: np.ndarray, table: Mapping[int, int]) -> np.ndarray:
    """Map an array of numbers through `table`. A number that it lacks gives -1."""
    distinct, inverse = np.unique(numbers, return_inverse=True)
    return np.array([table.get(number, -1) for number in distinct.tolist()], np.int64)[inverse]
