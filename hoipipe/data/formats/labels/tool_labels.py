"""The common form of labels from other tools' JSON, and its conversion to a `TripletTable`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hoipipe.data.arrays import positions
from hoipipe.data.formats.triplet_table import (
    RowFault,
    TextColumn,
    TripletTable,
    image_name,
    row_faults,
    tidy,
)

ROLE_ENDING = re.compile(r"-(instr|agent)$")  # of a verb, as in the names of classes
# Up to this many invalid pairs, or this fraction, are set aside. More show that the file is misread.
FEW_PAIRS = 2
FEW_FRACTION = 0.05


def _role(verb: str) -> str:
    ending = ROLE_ENDING.search(verb)
    return ending[1] if ending else "obj"


def _without_faulty(
    table: TripletTable, faults: Sequence[RowFault], allowed: float
) -> TripletTable:
    """Move the rows with these faults to `set_aside`. Raise if there are more than `allowed`."""
    is_faulty = np.logical_or.reduce([fault.rows for fault in faults])
    if is_faulty.sum() > allowed:
        table.refuse_all(faults)
    set_aside = {
        fault.kind: [f"{table.source}, {table.location(row)}: {fault.cause(row)}" for row in rows]
        for fault in faults
        if (rows := np.flatnonzero(fault.rows).tolist())
    }
    return replace(table.take(np.flatnonzero(~is_faulty)), set_aside=set_aside)


@dataclass(frozen=True)
class ToolLabels:
    """The images and labelled pairs of one file. `location(row)` names a pair in messages.

    `faults` mark the pairs that the file's reader found to be invalid.
    """

    names: Sequence[str]
    image: np.ndarray  # (pairs,) a position in `names`
    verb: TextColumn
    object: TextColumn  # empty for none
    human_box: np.ndarray
    object_box: np.ndarray  # NaN for none
    location: Callable[[int], str]
    sizes: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))  # per image, if known
    faults: Sequence[RowFault] = ()

    def table(self, path: Path) -> TripletTable:
        """Return the valid pairs, then an empty row per image so that unlabelled images are kept."""
        pairs = len(self.image)
        images = len(self.names)
        names = [image_name(name) for name in self.names]

        def then_empty(column: TextColumn) -> TextColumn:
            codes = np.append(column.codes, np.full(images, len(column.values)))
            return TextColumn(codes, [*map(tidy, column.values), ""])

        verb = then_empty(self.verb)
        no_boxes = np.full((images, 4), np.nan)
        table = TripletTable(
            image=TextColumn(np.append(self.image, np.arange(images)), names),
            verb=verb.renamed(lambda name: ROLE_ENDING.sub("", name)),
            role=verb.renamed(_role),
            object=then_empty(self.object),
            score=np.ones(pairs + images),
            human_box=np.concatenate([self.human_box, no_boxes]),
            object_box=np.concatenate([self.object_box, no_boxes]),
            source=str(path),
            location=lambda row: self.location(row) if row < pairs else f"entry {row - pairs + 1}",
        )
        # `positions` gives a name's last place, so from the end it gives its first.
        is_repeat = images - 1 - positions(names, names[::-1]) != np.arange(images)
        repeated = RowFault(
            "an image that an earlier entry has",
            is_repeat[table.image.codes] & (np.arange(len(table)) < pairs),
            lambda row: f"{table.image[row]} is also in an earlier entry",
        )
        reader_faults = [
            fault._replace(rows=np.append(fault.rows, np.zeros(images, bool)))
            for fault in self.faults
        ]
        is_no_label = np.logical_or.reduce([fault.rows for fault in (repeated, *reader_faults)])
        malformed = [
            fault._replace(rows=fault.rows & ~is_no_label) for fault in row_faults(table, False)
        ]
        # In a short file, one reversed box may be the only sign that all are x, y, width, height.
        allowed = FEW_FRACTION * pairs
        if not any(fault.rows.any() for fault in malformed):
            allowed = max(allowed, min(FEW_PAIRS, max(pairs - 1, 0)))
        return _without_faulty(table, [repeated, *reader_faults, *malformed], allowed)
