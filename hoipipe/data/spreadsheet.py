"""CSV files as spreadsheets save them, read into columns of text with their line numbers."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoipipe.errors import HoipipeError

DELIMITERS = ",;\t"
HEADER_LINES = 50
CHUNK_ROWS = 100_000
NULLS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def as_text(cell: str) -> str:
    """Guard a cell with an apostrophe where a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def _find_header(path: Path, file: TextIO, needed: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names two needed columns. Titles and notes may stand above it."""
    for number, line in enumerate(itertools.islice(file, HEADER_LINES), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [column_name(cell) for cell in cells]
            if len(set(names) & set(needed)) >= 2:
                return number, delimiter, names
    raise HoipipeError(
        f"{path}: no header line with the columns {', '.join(needed)}, "
        "separated by commas, semicolons or tabs"
    )


def _rows(
    path: Path, file: TextIO, above: int, delimiter: str, names: list[str]
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        line = above + reader.line_num
        if not "".join(cells).strip() or [column_name(c) for c in cells[:2]] == names[:2]:
            continue
        if "".join(cells[len(names) :]).strip():
            raise HoipipeError(
                f"{path}, line {line}: {len(cells)} values under {len(names)} column names; "
                f"put values that hold {delimiter!r} in double quotes"
            )
        yield line, cells[: len(names)] + [""] * (len(names) - len(cells))


def read_csv(path: Path, needed: Sequence[str]) -> tuple[pa.Table, np.ndarray]:
    """A table of strings, and each row's line in the file."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            above, delimiter, names = _find_header(path, file, needed)
            rows = _rows(path, file, above, delimiter, names)
            schema = pa.schema([(name, pa.string()) for name in names])
            batches, lines = [], [np.zeros(0, int)]
            while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
                numbers, cells = zip(*chunk, strict=True)
                lines.append(np.array(numbers))
                columns = [pa.array(column, pa.string()) for column in zip(*cells, strict=True)]
                batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
    except UnicodeDecodeError:
        raise HoipipeError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from None
    return pa.Table.from_batches(batches, schema), np.concatenate(lines)


def parse_numbers(columns: dict[str, pa.ChunkedArray]) -> dict[str, np.ndarray]:
    """Text to floats, NaN for an empty cell. Raises ValueError(row, cause).

    A comma is a decimal mark if no cell has a point and some cell rules out thousands.
    """
    text = {name: pc.utf8_trim_whitespace(pc.fill_null(c, "")) for name, c in columns.items()}

    def anywhere(pattern: str) -> bool:
        return any(pc.any(pc.match_substring_regex(c, pattern)).as_py() for c in text.values())

    comma = anywhere(r"^[+-]?(0?,\d+|\d{4,},\d+|\d+,(\d\d?|\d{4,}|\d+[eE].+))$")
    comma = comma and not anywhere(r"\.")
    numbers = {}
    for name, column in text.items():
        cells = pc.replace_substring(column, ",", ".") if comma else column
        cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(NULLS)), None, cells)
        row = pc.index(pc.match_substring_regex(cells, NUMBER), False).as_py()
        if row >= 0:
            value = column[row].as_py()
            doubt = "; a comma here could mark decimals or thousands" if "," in value else ""
            raise ValueError(row, f"{name} is {value!r}, not a number such as 1234.5{doubt}")
        numbers[name] = pc.cast(cells, pa.float64()).to_numpy()
    return numbers
