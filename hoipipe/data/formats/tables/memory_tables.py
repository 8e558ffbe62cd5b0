"""A table of predictions or labels that a caller holds in memory, as Arrow."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.triplet_table import COLUMNS, GROUP, HUMAN, LEARNED_COLUMN, NAMES, OBJECT
from hoipipe.errors import HoipipeError

BOXES = {"human_box": HUMAN, "object_box": OBJECT}
SIZED = [f"{box}_{part}" for box in ("human", "object") for part in "xywh"]
READ = (*COLUMNS, *SIZED, *BOXES, GROUP, LEARNED_COLUMN)
KINDS = "an Arrow table, a DataFrame, a dict of columns or a list of dicts"


def _column(rows: Entries, name: str) -> pa.Array:
    """Numbers for a column of numbers. Names may be of any one type, as may numbers in text."""
    values = rows.optional(name)
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        kind = pa.string() if name in (*NAMES, GROUP) else pa.float64()
        kind = pa.list_(kind) if name in BOXES else kind
    wanted = "text" if name in (*NAMES, GROUP) else "numbers"
    return rows.converted(
        values,
        lambda some: pa.array(some, kind),
        lambda value: f"{name} is {value!r:.60}, in a column of {wanted}",
    )


def arrow_of_rows(rows: Entries) -> pa.Table:
    """From dicts. A column that a row lacks is null there."""
    rows.converted(
        rows.items,
        lambda some: [row.keys for row in some],
        lambda row: f"is {row!r:.60}, but the rows must be dicts",
    )
    names = [name for name in READ if any(name in row for row in rows.items)] if rows else COLUMNS
    return _with_corners(pa.table({name: _column(rows, name) for name in names}), str(rows.source))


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
            rows = [row._asdict() if hasattr(row, "_asdict") else row for row in given]
            return arrow_of_rows(Entries(rows, source, lambda row: f"row {row + 1}"))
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
