"""Writing a table as Parquet, CSV or JSON Lines."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hoipipe.data.formats.triplet_table import LEARNED, LEARNED_COLUMN
from hoipipe.errors import HoipipeError

ROWS_AT_ONCE = 100_000


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(ROWS_AT_ONCE):
        yield from zip(*batch.to_pydict().values(), strict=True)


def _with_learned_column(table: pa.Table) -> pa.Table:
    """The table with a column that says what its metadata does, if that lists any image."""
    if LEARNED not in (table.schema.metadata or {}):
        return table
    learned = pa.array(json.loads(table.schema.metadata[LEARNED]))
    return table.append_column(LEARNED_COLUMN, pc.is_in(table["image"], learned))


def _write_parquet(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, compression="zstd")


def _write_csv(table: pa.Table, path: Path) -> None:
    from hoipipe.data.formats.tables.spreadsheet import as_text

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(table.column_names)
        for row in _rows(table):
            writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)


def _write_json_lines(table: pa.Table, path: Path) -> None:
    names = table.column_names
    with path.open("w", encoding="utf-8") as file:
        for row in _rows(table):
            file.write(json.dumps(dict(zip(names, row, strict=True))) + "\n")


WRITERS = {
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
}


def check_table_name(path: Path) -> None:
    """Refuse a path whose suffix is that of no kind of table."""
    if path.suffix.lower() not in WRITERS:
        raise HoipipeError(f"{path}: a table's name must end in .parquet, .csv or .jsonl")


def write_table(table: pa.Table, path: Path) -> None:
    """Write a table in the format that the path's suffix names."""
    check_table_name(path)
    WRITERS[path.suffix.lower()](_with_learned_column(table), path)
