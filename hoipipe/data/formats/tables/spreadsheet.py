"""CSV files as spreadsheets save them, read into columns with their line numbers."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoipipe.data.formats.triplet_table import check_columns, needed_columns
from hoipipe.errors import CellError, HoipipeError

DELIMITERS = ",;\t"
HEADER_LINES = 50
CHUNK_ROWS = 100_000
NULLS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark; `SPACES` may serve too
SPACES = " \u00a0\u202f"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def column_name(cell: str) -> str:
    """Normalise a header cell: `Human X1` becomes `human_x1`."""
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def as_text(cell: str) -> str:
    """Guard a cell with an apostrophe where a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def _find_header(path: Path, file: TextIO, needed: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its delimiter and its column names.

    It is the first line that names two needed columns. Titles and notes may stand above it.
    """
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


def _swallows_rows(lines: Sequence[str], delimiter: str, columns: int) -> bool:
    """Return whether a line break inside a cell comes from a quote left open by mistake."""
    try:
        next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # A stray quote further down may have closed it. Then both ends are whole rows by themselves.
    return sum(line.count(delimiter) >= columns - 1 for line in lines) > 1


def _records(
    path: Path, file: TextIO, header_line: int, delimiter: str, columns: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line number and its cells. A full row has at least `columns` cells."""
    to_parse, raw_lines = itertools.tee(file)
    reader = csv.reader(to_parse, delimiter=delimiter, skipinitialspace=True)
    lines_done = 0
    with suppress(csv.Error):  # a cell past the module's limit, as when it takes in a long file
        for cells in reader:
            lines = list(itertools.islice(raw_lines, reader.line_num - lines_done))
            has_line_break = len(lines) > 1 or (cells and cells[-1].endswith(("\n", "\r")))
            if has_line_break and _swallows_rows(lines, delimiter, columns):
                break
            yield header_line + lines_done + 1, cells
            lines_done = reader.line_num
        else:
            return
    raise HoipipeError(
        f'{path}, line {header_line + lines_done + 1}: a quote (") opens a cell and is not closed, '
        "so the cell would take in the rows below. Close it, or remove it."
    )


def _rows(
    path: Path,
    file: TextIO,
    header_line: int,
    delimiter: str,
    names: list[str],
    needed: Sequence[str],
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and a cell per name, skipping blank rows and repeated headers."""
    for line, cells in _records(path, file, header_line, delimiter, len(needed)):
        if not "".join(cells).strip() or [column_name(cell) for cell in cells[:2]] == names[:2]:
            continue
        if "".join(cells[len(names) :]).strip():
            raise HoipipeError(
                f"{path}, line {line}: {len(cells)} values under {len(names)} column names; "
                f"put values that hold {delimiter!r} in double quotes"
            )
        yield line, cells[: len(names)] + [""] * (len(names) - len(cells))


class _Numbers:
    """Columns of numbers, parsed chunk by chunk. A chunk stays text until the decimal mark is known."""

    def __init__(self, names: Sequence[str]) -> None:
        self.parsed: dict[str, list[np.ndarray]] = {name: [] for name in names}
        self.waiting: list[dict[str, pa.Array]] = []
        self.mark = ""
        self.rows = 0

    def add(self, chunk: dict[str, pa.Array]) -> None:
        """Append rows, given as text by column name."""
        self.waiting.append(chunk)
        self.mark = self.mark or _decimal_mark(map(_trimmed, chunk.values()))
        if self.mark:
            self._parse()

    def _parse(self) -> None:
        for chunk in self.waiting:
            try:
                numbers = parse_numbers(chunk, self.mark)
            except CellError as error:
                raise CellError(self.rows + error.row, str(error)) from None
            for name, values in numbers.items():
                self.parsed[name].append(values)
            self.rows += len(values)
        self.waiting.clear()

    def columns(self) -> dict[str, pa.ChunkedArray]:
        """Return all the rows as float64, by column name."""
        self._parse()
        return {name: pa.chunked_array(parts, pa.float64()) for name, parts in self.parsed.items()}


def read_csv(path: Path, scored: bool, text: Sequence[str]) -> tuple[pa.Table, np.ndarray]:
    """Read a CSV file's required columns, and any named in `text`. Return them and the line numbers.

    The columns that are not in `text` are parsed as numbers.
    """
    lines = [np.zeros(0, int)]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header_line, delimiter, names = _find_header(path, file, needed_columns([], scored))
            check_columns(path, names, scored)
            needed = needed_columns(names, scored)
            rows = _rows(path, file, header_line, delimiter, names=names, needed=needed)
            words: dict[str, list[pa.Array]] = {name: [] for name in text if name in names}
            numbers = _Numbers([name for name in needed if name not in text])
            while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
                first_lines, records = zip(*chunk, strict=True)
                lines.append(np.array(first_lines))
                cells = dict(zip(names, zip(*records, strict=True), strict=True))
                for name, parts in words.items():
                    parts.append(pa.array(cells[name], pa.string()).dictionary_encode())
                numbers.add({name: pa.array(cells[name], pa.string()) for name in numbers.parsed})
            columns = numbers.columns()
    except UnicodeDecodeError:
        raise HoipipeError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from None
    except CellError as error:
        raise HoipipeError(f"{path}, line {np.concatenate(lines)[error.row]}: {error}") from None
    coded = pa.dictionary(pa.int32(), pa.string())
    columns |= {name: pa.chunked_array(parts, coded) for name, parts in words.items()}
    return pa.table(columns), np.concatenate(lines)


def _trimmed(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.utf8_trim_whitespace(pc.fill_null(column, ""))


def _grouped(group: str) -> str:
    """Return the regex of a number's integer part, with `group` as its thousands separator."""
    return rf"^[+-]?[1-9]\d{{0,2}}([{group}{SPACES}]\d{{3}})+"


def _decimal_mark(columns: Iterable[pa.ChunkedArray]) -> str:
    """Return the decimal mark that the cells show unambiguously, or "" if none or both appear."""
    marks = set()
    for column, (mark, group) in itertools.product(columns, THOUSANDS_SEPARATORS.items()):
        # Such as 0.123, 1234.567, 1.5 or 1.2345, but not 1.234.
        ungrouped = rf"^[+-]?((0?|\d{{4,}})[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}|\d+[eE].+))$"
        grouped = rf"{_grouped(group)}[{mark}]\d+$"  # such as 1,234.567
        if pc.any(pc.match_substring_regex(column, f"{ungrouped}|{grouped}")).as_py():
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else ""


def _standard_form(cells: pa.Array | pa.ChunkedArray, mark: str) -> pa.Array | pa.ChunkedArray:
    """Rewrite numbers with a decimal point and no thousands separator, and `NULLS` as null."""
    group = THOUSANDS_SEPARATORS.get(mark, "")
    grouped = pc.match_substring_regex(cells, rf"{_grouped(group)}([{mark or '.'}]\d+)?$")
    if pc.any(grouped).as_py():
        cells = pc.if_else(
            grouped, pc.replace_substring_regex(cells, f"[{group}{SPACES}]", ""), cells
        )
    if mark == ",":  # a point that is left belongs to no such number, and must not pass as one
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    is_null = pc.is_in(pc.utf8_lower(cells), pa.array(NULLS))
    return pc.if_else(is_null, None, cells)


def _not_a_number(name: str, value: str, mark: str) -> str:
    message = f"{name} is {value!r}, not a number such as 1234.5"
    if mark == "," and "." in value:
        return f"{message}, for other cells have decimal commas"
    if "," in value:
        return f"{message}; a comma here could mark decimals or thousands"
    return message


def parse_numbers(
    columns: dict[str, pa.Array | pa.ChunkedArray], mark: str = ""
) -> dict[str, np.ndarray]:
    """Parse columns of text as floats, with NaN for an empty cell. Raises `CellError`.

    If the decimal `mark` is not given, it is inferred from the cells.
    """
    text = {name: _trimmed(column) for name, column in columns.items()}
    mark = mark or _decimal_mark(text.values())
    numbers = {}
    for name, column in text.items():
        cells = _standard_form(column, mark)
        bad_row = pc.index(pc.match_substring_regex(cells, NUMBER), False).as_py()
        if bad_row >= 0:
            raise CellError(bad_row, _not_a_number(name, column[bad_row].as_py(), mark))
        numbers[name] = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
        del cells  # so that two columns' copies are never held at once
    return numbers
