"""Reading and writing the table of predictions or labels: Parquet, CSV, JSON Lines, or in memory.

`pyarrow.compute` is slow to load, so it and `spreadsheet` are imported only where they are needed.
"""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hoipipe.data.boxes import from_xywh
from hoipipe.data.checks.units import are_drawn_corners, in_order
from hoipipe.data.files import read_json_lines
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.file_types import kind_of_file
from hoipipe.data.formats.triplet_table import (
    COLUMNS,
    GROUP,
    HUMAN,
    LEARNED,
    LEARNED_COLUMN,
    NAMES,
    OBJECT,
    TextColumn,
    TripletTable,
    box_columns,
    check_columns,
    image_name,
    row_faults,
    tidy,
)
from hoipipe.errors import CellError, HoipipeError, reading

BOXES = {"human_box": HUMAN, "object_box": OBJECT}
XYWH_COLUMNS = [f"{box}_{part}" for box in ("human", "object") for part in "xywh"]
KNOWN_COLUMNS = (*COLUMNS, *XYWH_COLUMNS, *BOXES, GROUP, LEARNED_COLUMN)
KINDS = "an Arrow table, a DataFrame, a dict of columns or a list of dicts"
IN_MEMORY = "the table"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
NULL_NAMES = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "none", "-"}
)
ROWS_AT_ONCE = 100_000


def _row_location(row: int) -> str:
    return f"row {row + 1}"


def _arrow_column(rows: Entries, name: str) -> pa.Array:
    """Convert one key of all the rows to an Arrow column. Raise for a value of the wrong type."""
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
    """Convert dicts to an Arrow table. A column that a row lacks is null there."""
    rows.converted(
        rows.items,
        lambda some: [row.keys for row in some],
        lambda row: f"is {row!r:.60}, but the rows must be dicts",
    )
    present = [name for name in KNOWN_COLUMNS if any(name in row for row in rows.items)]
    columns = {name: _arrow_column(rows, name) for name in (present if rows else COLUMNS)}
    return _with_corners(pa.table(columns), str(rows.source))


def _with_corners(table: pa.Table, source: str) -> pa.Table:
    """Expand the list columns `human_box` and `object_box` into four columns of corners each."""
    import pyarrow.compute as pc

    for name, corners in BOXES.items():
        if name not in table.column_names or corners[0] in table.column_names:
            continue
        boxes = table[name].cast(pa.list_(pa.float64()))
        if pc.any(pc.not_equal(pc.list_value_length(boxes), 4)).as_py():
            raise HoipipeError(f"{source}: each {name} must be four numbers: x1, y1, x2, y2")
        for index, corner in enumerate(corners):
            table = table.append_column(corner, pc.list_element(boxes, index))
    return table


def as_arrow(given: Any, source: str) -> pa.Table:
    """Convert one of the `KINDS` of table to Arrow. `source` names it in messages."""
    try:
        if isinstance(given, list | tuple):
            rows = [row._asdict() if hasattr(row, "_asdict") else row for row in given]
            return arrow_of_rows(Entries(rows, source, _row_location))
        if hasattr(given, "iloc") and hasattr(given, "columns"):
            # pandas' other columns may hold anything, and Arrow would refuse some.
            given = given.loc[:, given.columns.isin(KNOWN_COLUMNS)]
        if (
            isinstance(given, Mapping)
            or hasattr(given, "__arrow_c_stream__")
            or hasattr(given, "iloc")
        ):
            return _with_corners(pa.table(given), source)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise HoipipeError(f"{source}: cannot be read as a table: {error}") from error
    raise HoipipeError(f"{source} must be {KINDS}, not {type(given).__name__}")


def _is_text(kind: pa.DataType) -> bool:
    return not (pa.types.is_floating(kind) or pa.types.is_integer(kind))


@dataclass(frozen=True)
class _Columns:
    """A table's columns, each read when it is asked for, so that a large table is not held twice.

    The constructors check for the columns of labels, or with `scored` for those of predictions.
    """

    schema: pa.Schema
    rows: int
    read: Callable[[str], pa.ChunkedArray]
    location: Callable[[int], str]  # names a row in messages
    unguard: Callable[[str], str] = str  # undoes the guard against a spreadsheet's formulas

    @classmethod
    def of_parquet(cls, path: Path, scored: bool) -> Self:
        path.stat()  # a missing file fails here, with Python's own error
        schema = pq.read_schema(path)
        check_columns(path, schema.names, scored)
        text_columns = [name for name in NAMES if name in schema.names]
        file = pq.ParquetFile(path, read_dictionary=text_columns)

        def read(name: str) -> pa.ChunkedArray:
            return file.read([name])[name]

        return cls(schema, file.metadata.num_rows, read, location=_row_location)

    @classmethod
    def of_memory(cls, given: object, source: str, scored: bool) -> Self:
        table = as_arrow(given, source)
        check_columns(source, table.column_names, scored)
        return cls(table.schema, len(table), table.column, location=_row_location)

    @classmethod
    def of_csv(cls, path: Path, scored: bool) -> Self:
        from hoipipe.data.formats.tables.spreadsheet import from_text, read_csv

        cells, lines = read_csv(path, scored, (*NAMES, GROUP, LEARNED_COLUMN))
        return cls(
            schema=cells.schema,
            rows=len(cells),
            read=cells.column,
            location=lambda row: f"line {lines[row]}",
            unguard=from_text,
        )

    @classmethod
    def of_json_lines(cls, path: Path, scored: bool) -> Self:
        rows, lines = read_json_lines(path)
        entries = Entries(rows, path, lambda row: f"line {lines[row]}")
        table = arrow_of_rows(entries)
        check_columns(path, table.column_names, scored)
        return cls(table.schema, len(table), table.column, entries.location)

    @classmethod
    def of_file(cls, path: Path, scored: bool) -> Self:
        """Open a Parquet, JSON Lines or CSV file, whichever its content shows it to be."""
        refuse_workbooks([path])
        readers = {"parquet": cls.of_parquet, "jsonl": cls.of_json_lines}
        return readers.get(kind_of_file(path), cls.of_csv)(path, scored)

    def names(self, column: str) -> TextColumn:
        """Read a column of names, tidied. Nulls, and a column that is missing, become ""."""
        if column not in self.schema.names:
            return TextColumn(np.zeros(self.rows, np.int32), [""])
        names = TextColumn.of(self.read(column)).renamed(lambda text: tidy(self.unguard(text)))
        return names.renamed(lambda text: "" if text in NULL_NAMES else text)

    def learned(self, image: TextColumn) -> frozenset[str]:
        """Return the images that the table's model was trained on, from its metadata or column."""
        listed = json.loads((self.schema.metadata or {}).get(LEARNED, "[]"))
        marked = self.names(LEARNED_COLUMN).where(lambda cell: cell.lower() == "true")
        return frozenset(
            [*listed, *(image.values[code] for code in np.unique(image.codes[marked]))]
        )

    def numbers(self, *groups: Sequence[str]) -> list[np.ndarray]:
        """Read each group of columns as one array (rows, columns): float32 if all are, else float64."""
        types = {name: self.schema.field(name).type for group in groups for name in group}
        text = [name for name, kind in types.items() if _is_text(kind)]
        parsed = {}
        if text:
            from hoipipe.data.formats.tables.spreadsheet import parse_numbers

            parsed = parse_numbers({name: self.read(name).cast(pa.string()) for name in text})
        arrays = []
        for group in groups:
            all_float32 = all(types[name] == pa.float32() for name in group)
            array = np.empty((self.rows, len(group)), np.float32 if all_float32 else np.float64)
            for column, name in enumerate(group):
                array[:, column] = parsed.pop(name) if name in text else self.read(name).to_numpy()
            arrays.append(array)
        return arrays


def refuse_workbooks(paths: Iterable[Path]) -> None:
    """Raise if any of these files is a spreadsheet workbook, and say how to save it as CSV."""
    for path in paths:
        if path.suffix.lower() in WORKBOOKS:
            raise HoipipeError(f'{path}: is a workbook, which is not read; save it as "CSV UTF-8"')


def read_table(
    given: object, scored: bool, name: str = IN_MEMORY, sized: bool = False
) -> TripletTable:
    """Read and check a table of triplets: a file at a `Path`, or one in memory with this `name`.

    A missing `role` is `obj`. Labels (not `scored`) get the score 1. Boxes are x, y, width, height if
    they are `sized`, or if their columns' names say so.
    """
    is_file = isinstance(given, Path)
    source = str(given) if is_file else name
    with reading(source, "a table in Parquet, CSV or JSON Lines" if is_file else "triplets"):
        if isinstance(given, Path):
            columns = _Columns.of_file(given, scored)
        else:
            columns = _Columns.of_memory(given, source, scored)
        score_columns = ["score"] if scored else []
        human, target = (box_columns(box, columns.schema.names) for box in (HUMAN, OBJECT))
        try:
            score, human_box, object_box = columns.numbers(score_columns, human, target)
        except CellError as error:
            raise HoipipeError(f"{source}, {columns.location(error.row)}: {error}") from None
        if sized or tuple(human) != HUMAN:
            human_box = from_xywh(human_box)
        if sized or tuple(target) != OBJECT:
            object_box = from_xywh(object_box)
        if not scored and are_drawn_corners(human_box, object_box):
            human_box, object_box = in_order(human_box), in_order(object_box)
        image = columns.names("image").renamed(image_name)
        table = TripletTable(
            image=image,
            verb=columns.names("verb"),
            role=columns.names("role").renamed(lambda role: role.lower() or "obj"),
            object=columns.names("object"),
            score=score[:, 0] if scored else np.ones(columns.rows),
            human_box=human_box,
            object_box=object_box,
            source=source,
            location=columns.location,
            learned=columns.learned(image),
            group=None if scored else columns.names(GROUP),
        )
    del columns
    pa.default_memory_pool().release_unused()
    table.refuse_all(row_faults(table, scored))
    return table


def _row_tuples(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(ROWS_AT_ONCE):
        yield from zip(*batch.to_pydict().values(), strict=True)


def _with_learned_column(table: pa.Table) -> pa.Table:
    """Add a column that marks the model's training images, if the table's metadata lists any."""
    if LEARNED not in (table.schema.metadata or {}):
        return table
    import pyarrow.compute as pc

    learned = pa.array(json.loads(table.schema.metadata[LEARNED]))
    return table.append_column(LEARNED_COLUMN, pc.is_in(table["image"], learned))


def _write_parquet(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, compression="zstd")


def _write_csv(table: pa.Table, path: Path) -> None:
    from hoipipe.data.formats.tables.spreadsheet import as_text

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(table.column_names)
        for row in _row_tuples(table):
            writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)


def _write_json_lines(table: pa.Table, path: Path) -> None:
    names = table.column_names
    with path.open("w", encoding="utf-8") as file:
        for row in _row_tuples(table):
            file.write(json.dumps(dict(zip(names, row, strict=True))) + "\n")


WRITERS = {
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
}


def check_table_name(path: Path) -> None:
    """Raise unless the path's suffix is that of a table format that can be written."""
    if path.suffix.lower() not in WRITERS:
        raise HoipipeError(f"{path}: a table's name must end in .parquet, .csv or .jsonl")


def write_table(table: pa.Table, path: Path) -> None:
    """Write a table in the format that the path's suffix names."""
    check_table_name(path)
    WRITERS[path.suffix.lower()](_with_learned_column(table), path)
