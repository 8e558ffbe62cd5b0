"""The prediction table, with a row per triplet. Custom labels are the same table without scores."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from hoipipe.data.vocabulary import ROLES
from hoipipe.errors import HoipipeError

NAMES = ("image", "verb", "role", "object")
HUMAN = ("human_x1", "human_y1", "human_x2", "human_y2")
OBJECT = ("object_x1", "object_y1", "object_x2", "object_y2")
COLUMNS = (*NAMES, "score", *HUMAN, *OBJECT)
GROUP = "group"  # a column of labels: images that a hold-out must keep together, such as a clip
LEARNED = b"hoipipe.learned"  # the key of `TripletTable.learned` in a Parquet file's metadata
LEARNED_COLUMN = "model_learned_image"  # says the same in a file that has no metadata


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column of text: `codes` index `values`. The empty string is null."""

    codes: np.ndarray
    values: list[str]

    @classmethod
    def of(cls, column: pa.ChunkedArray | pa.Array | Sequence[str] | np.ndarray) -> Self:
        """Encode these values as text. A null becomes the empty string."""
        array = column if isinstance(column, pa.ChunkedArray | pa.Array) else pa.array(column)
        if pa.types.is_dictionary(array.type) and isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if not pa.types.is_dictionary(array.type):
            array = pa.chunked_array(array if isinstance(array, pa.ChunkedArray) else [array])
            array = array.cast(pa.large_string()).combine_chunks().dictionary_encode()
        values = ["" if value is None else str(value) for value in array.dictionary.to_pylist()]
        codes = array.indices.to_numpy(zero_copy_only=False)
        if array.null_count:
            codes = np.nan_to_num(codes, nan=len(values))
        return cls(codes.astype(np.int32), [*values, ""])

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes[row]]

    def renamed(self, rule: Callable[[str], str]) -> "TextColumn":
        """Return the column with `rule` applied to every value."""
        return TextColumn(self.codes, [rule(value) for value in self.values])

    def where(self, test: Callable[[str], bool]) -> np.ndarray:
        """Return a mask of the rows whose value passes `test`. `where(bool)` marks non-null rows."""
        return np.array([test(value) for value in self.values], bool)[self.codes]

    def arrow(self) -> pa.Array:
        """Return the column as Arrow strings, with nulls."""
        return pa.array([value or None for value in self.values], pa.string()).take(self.codes)


class RowFault(NamedTuple):
    """One kind of invalid row: its name, a mask of the rows, and `cause(row)` for the message."""

    kind: str
    rows: np.ndarray
    cause: Callable[[int], str]


@dataclass(frozen=True)
class TripletTable:
    """A table of triplets by name, as files hold them. `object_box` is NaN where there is no object.

    `source` and `location(row)` name the file and a row of it in error messages. `learned` names the
    images that the model behind the table was trained on.
    """

    image: TextColumn
    verb: TextColumn
    role: TextColumn
    object: TextColumn
    score: np.ndarray
    human_box: np.ndarray  # (N, 4)
    object_box: np.ndarray  # (N, 4)
    source: str = "predictions"
    location: Callable[[int], str] = field(default=lambda row: f"row {row + 1}")
    learned: frozenset[str] = frozenset()
    form: str = "a table"  # the format that it was read from
    notes: tuple[str, ...] = ()  # what the user should know of how it was read
    group: TextColumn | None = None
    set_aside: dict[str, list[str]] = field(default_factory=dict)  # invalid rows, by cause

    def __len__(self) -> int:
        return len(self.score)

    def refuse(
        self, bad: np.ndarray, cause: Callable[[int], str], error: type[HoipipeError] = HoipipeError
    ) -> None:
        """Raise for the first row that the mask `bad` marks, if any. `cause(row)` is the message."""
        self.refuse_all([RowFault("", bad, cause)], error)

    def refuse_all(
        self, faults: Sequence[RowFault], error: type[HoipipeError] = HoipipeError
    ) -> None:
        """Raise if any row has one of these faults, with a line per kind: its first row and count."""
        lines = []
        for fault in faults:
            if count := int(fault.rows.sum()):
                row = int(fault.rows.argmax())
                more = f" ({count:,} rows are like this)" if count > 1 else ""
                lines.append(f"{self.source}, {self.location(row)}: {fault.cause(row)}{more}")
        if lines:
            raise error("\n".join(lines))

    def take(self, rows: np.ndarray) -> "TripletTable":
        """Select these rows. Messages still give their original locations."""
        columns: dict[str, Any] = {
            name: TextColumn(column.codes[rows], column.values)
            for name, column in vars(self).items()
            if isinstance(column, TextColumn)
        }
        return replace(
            self,
            **columns,
            score=self.score[rows],
            human_box=self.human_box[rows],
            object_box=self.object_box[rows],
            location=lambda row: self.location(rows[row]),
        )

    def from_file(self, path: Path, location: Callable[[int], str], form: str) -> "TripletTable":
        """Label the table as read from a file in the format `form`, and raise if a row is invalid."""
        table = replace(self, source=str(path), location=location, form=form)
        table.refuse_all(row_faults(table))
        return table

    def actions(self) -> tuple[np.ndarray, list[tuple[str, str]]]:
        """Return each row's action as an index into a list of (verb, role) pairs, and that list."""
        pairs = [(verb, role) for verb in self.verb.values for role in self.role.values]
        return self.verb.codes * len(self.role.values) + self.role.codes, pairs

    def arrow(self) -> pa.Table:
        """Return the Arrow table of `COLUMNS`, with NaN as null and `learned` in the metadata."""
        numbers = [self.score, *self.human_box.T, *self.object_box.T]
        text = [names.arrow() for names in (self.image, self.verb, self.role, self.object)]
        metadata = {LEARNED: json.dumps(sorted(self.learned))} if self.learned else None
        columns = text + [pa.array(column, mask=np.isnan(column)) for column in numbers]
        return pa.table(columns, COLUMNS, metadata=metadata)


def tidy(text: str) -> str:
    """Strip text of surrounding space, and compose its accents (Unicode NFC)."""
    return unicodedata.normalize("NFC", text.strip())


def image_name(text: str) -> str:
    """Normalise an image's name for comparison, whichever operating system wrote it."""
    return tidy(text).replace("\\", "/").removeprefix("./")


def box_columns(corners: Sequence[str], stored: Sequence[str]) -> list[str]:
    """Return a file's column names for `HUMAN` or `OBJECT`: the corners, or x, y, `_w` and `_h`."""
    x1, y1, x2, _ = corners
    width = x2.replace("_x2", "_w")
    if x2 in stored or width not in stored:
        return list(corners)
    start = [name if name in stored else name.removesuffix("1") for name in (x1, y1)]
    return [*start, width, x2.replace("_x2", "_h")]


def needed_columns(stored: Sequence[str], scored: bool) -> list[str]:
    """Return the columns that a table must have, given the names of those that it has."""
    names = ["image", "verb", "object", *(["score"] if scored else [])]
    return names + box_columns(HUMAN, stored) + box_columns(OBJECT, stored)


def check_columns(path: Path | str, stored: Sequence[str], scored: bool) -> None:
    """Raise if a file lacks a required column, or has a known column twice."""
    needed = needed_columns(stored, scored)
    if missing := [name for name in needed if name not in stored]:
        raise HoipipeError(f"{path}: lacks the columns {', '.join(missing)}")
    if twice := [name for name in (*COLUMNS, *needed, GROUP) if stored.count(name) > 1]:
        raise HoipipeError(f"{path}: has two columns named {twice[0]}")


def row_faults(table: TripletTable, scored: bool = True) -> list[RowFault]:
    """Find malformed rows. An object box of zeros, V-COCO's "none", is first set to NaN in place."""
    table.object_box[~table.object_box.any(1)] = np.nan
    no_verb = ~table.verb.where(bool)
    no_object_box = np.isnan(table.object_box).all(1)
    image_only = np.zeros(len(table), bool)  # how labels list an image with no interaction
    if not scored:
        no_human_box = np.isnan(table.human_box).all(1)
        image_only = no_verb & no_object_box & no_human_box & ~table.object.where(bool)
    remedy = "" if scored else "; for that, set labels.box_format=xywh"
    return [
        RowFault("no image", ~table.image.where(bool), lambda _: "the image is missing"),
        RowFault("no verb", no_verb & ~image_only, lambda _: "the verb is missing"),
        RowFault(
            "an unknown role",
            ~table.role.where(lambda role: role in ROLES),
            lambda row: f"the role is {table.role[row]!r}, not one of {', '.join(ROLES)}",
        ),
        RowFault(
            "no score",
            ~np.isfinite(table.score),
            lambda row: f"the score {table.score[row]} is not a finite number",
        ),
        *_box_faults("human", table.human_box, ~image_only, remedy),
        *_box_faults("object", table.object_box, ~no_object_box, remedy),
        *([] if scored else _label_faults(table)),
    ]


def _box_faults(which: str, boxes: np.ndarray, expected: np.ndarray, remedy: str) -> list[RowFault]:
    """Find reversed boxes, and incomplete ones in the rows where a box is `expected`."""
    return [
        RowFault(
            f"an incomplete {which} box",
            expected & ~np.isfinite(boxes).all(1),
            lambda row: f"the {which} box {boxes[row].tolist()} needs four finite numbers",
        ),
        RowFault(
            f"a reversed {which} box",
            (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1]),
            lambda row: (
                f"the {which} box {boxes[row].tolist()} is reversed; "
                f"boxes are x1, y1, x2, y2 with the lesser first, not x, y, width, height{remedy}"
            ),
        ),
    ]


def _label_faults(table: TripletTable) -> list[RowFault]:
    """Find faults that only labels have: a half-given object, or an impossible image name."""
    has_verb = table.verb.where(bool)
    has_object = table.object.where(bool)
    has_box = ~np.isnan(table.object_box).all(1)
    has_suffix = table.image.where(lambda name: re.search(r"\.\w+$", name) is not None)
    return [
        RowFault(
            "no object", has_box & ~has_object, lambda _: "there is an object box, but no object"
        ),
        RowFault(
            "no object box",
            has_object & ~has_box,
            lambda row: f"the object {table.object[row]!r} has no box",
        ),
        RowFault(
            "an object in the role 'agent'",
            has_object & table.role.where(lambda role: role == "agent"),
            lambda _: "the role 'agent' takes no object",
        ),
        RowFault(
            "an image outside the image folder",
            table.image.where(lambda name: name.startswith("/") or ".." in name.split("/")),
            lambda row: f"{table.image[row]!r} must be a path inside the image folder",
        ),
        # A row with no verb lists an image with no interaction, unless it is a note or a total.
        RowFault(
            "no image's name",
            ~has_verb & ~has_suffix & table.image.where(bool) & has_suffix[has_verb].all(),
            lambda row: f"{table.image[row]!r} is no image's name",
        ),
    ]
