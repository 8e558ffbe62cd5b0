"""A table of predictions or labels that a caller holds in memory, as Arrow."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hoipipe.data.formats.triplet_table import COLUMNS, HUMAN, OBJECT
from hoipipe.errors import HoipipeError

BOXES = {"human_box": HUMAN, "object_box": OBJECT}
READ = (*COLUMNS, *BOXES)
KINDS = "an Arrow table, a DataFrame, a dict of columns or a list of dicts"


def _of_rows(rows: Sequence[Any]) -> pa.Table:
    """From dicts or named tuples. A column that a row lacks is null there."""
    rows = [row._asdict() if hasattr(row, "_asdict") else row for row in rows]
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("its rows are not dicts")
    names = [name for name in READ if any(name in row for row in rows)] if rows else COLUMNS
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _with_corners(table: pa.Table, source: str) -> pa.Table:
    """A column of whole boxes becomes four of corners."""
    for name, corners in BOXES.items():
        if name not in table.column_names or corners[0] in table.column_names:
            continue
        boxes = table[name].cast(pa.list_(pa.float64()))
        if pc.any(pc.not_equal(pc.list_value_length(boxes), 4)).as_py():
            raise HoipipeError(f"{source}: each {name} must be four numbers: x1, y1, x2, y2")
        for place, corner in enumerate(corners):
            table = table.append_column(corner, pc.list_element(boxes, place))
    return table


def as_arrow(given: Any, source: str) -> pa.Table:
    """One of the `KINDS` as an Arrow table. `source` is what a message calls it."""
    try:
        if isinstance(given, list | tuple):
            return _with_corners(_of_rows(given), source)
        if hasattr(given, "iloc") and hasattr(given, "columns"):
            # pandas' other columns may hold anything, and Arrow would refuse some.
            given = given.loc[:, given.columns.isin(READ)]
        if (
            isinstance(given, Mapping)
            or hasattr(given, "__arrow_c_stream__")
            or hasattr(given, "iloc")
        ):
            return _with_corners(pa.table(given), source)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise HoipipeError(f"{source}: cannot be read as a table: {error}") from error
    raise HoipipeError(f"{source} must be {KINDS}, not {type(given).__name__}")
