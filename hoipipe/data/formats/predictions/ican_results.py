"""HICO-DET results as iCAN writes them: its pickle, and the rows in its `.mat` files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.arrays import join, looked_up
from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.boxes import from_inclusive
from hoipipe.data.checks.names import check_class_numbers
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.joining import numbered_images, to_table
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.split import ScoredTriplets, Split

PAIR_FIELDS = "human box, object box, object, 600 scores, human score, object score"
ROW_FIELDS = ("human box", "object box", "image number", "class", "score")


def _stacked(arrays: Sequence[Any], width: int) -> np.ndarray:
    """Stack arrays of `width` finite numbers each into one (N, width), or raise `ValueError`."""
    if {np.size(array) for array in arrays} - {width}:
        raise ValueError
    stacked = np.concatenate([np.zeros(0, np.float32), *arrays], axis=None)
    if not np.isfinite(stacked).all():
        raise ValueError
    return stacked.reshape(-1, width)


def _column(entries: Entries, arrays: Sequence[Any], what: str, width: int) -> np.ndarray:
    wanted = f"{width} finite numbers" if width > 1 else "a finite number"
    return entries.converted(
        arrays, lambda some: _stacked(some, width), lambda _: f"its {what} must be {wanted}"
    )


def _table(
    path: Path, predictions: ScoredTriplets, split: Split, location: Callable[[int], str], form: str
) -> TripletTable:
    check_class_numbers(path, split, predictions)
    table = to_table(predictions, split.images.name, split.vocabulary)
    return table.from_file(path, location, form)


def read_ican_pickle(path: Path, stored: dict[Any, Any], split: Split) -> TripletTable:
    """Read `{image number: [pair, ...]}`. A pair gives a row for each scored class of its object.

    Its score is the product of the class's and the two boxes', as in iCAN's converter.
    """
    keys = list(stored)
    images = Entries(list(stored.values()), path, lambda row: f"image {keys[row]}")
    rows = numbered_images(images, images.as_whole_numbers(keys, "its number", quoted=True), split)
    pairs = images.children(None, "pair")
    lengths = np.fromiter(map(len, pairs.typed(pairs.items, "it", {list, tuple}, "a list")), int)
    pairs.refuse(lengths != 6, lambda row: f"has {lengths[row]} values, not iCAN's: {PAIR_FIELDS}")
    human_box = pairs.as_numbers(pairs.values(0), "the human box", 4)
    object_box = pairs.as_numbers(pairs.values(1), "the object box", 4)
    number = pairs.as_whole_numbers(pairs.values(2), "the object")
    pairs.refuse(
        (number < 1) | (number > len(coco_categories())),
        lambda row: f"its object is {number[row]}, not one from 1 to 80 in COCO's order",
    )
    actions, categories = np.array(split.vocabulary.combinations).T
    scores = _column(pairs, pairs.values(3), "class scores", len(actions))
    human_score = pairs.as_numbers(pairs.values(4), "the human score")
    object_score = pairs.as_numbers(pairs.values(5), "the object score")
    category = split.vocabulary.object_positions(coco_categories().values())[number - 1]
    pair, label = join(category, categories)
    is_scored = scores[pair, label] != 0
    pair, label = pair[is_scored], label[is_scored]
    predictions = ScoredTriplets(
        image=rows[pairs.parent[pair]],
        action=actions[label],
        category=category[pair],
        score=scores[pair, label] * human_score[pair] * object_score[pair],
        human_box=from_inclusive(human_box)[pair],
        object_box=from_inclusive(object_box)[pair],
    )
    return _table(path, predictions, split, lambda row: pairs.location(pair[row]), "iCAN's pickle")


def _has_rows(cells: np.ndarray) -> bool:
    """Return whether `all_boxes` has a row per prediction, and not a cell per class and image."""
    return cells.shape[1:] == (len(ROW_FIELDS),) and cells.size > 0 and np.size(cells[0, 0]) == 4


def _rows_of_file(
    file: Path, cells: np.ndarray, classes: np.ndarray, split: Split
) -> ScoredTriplets:
    rows = Entries(range(len(cells)), file, lambda row: f"row {row + 1}")
    if cells.size and not _has_rows(cells):
        raise rows.fault(0, f"the other files have rows of {', '.join(ROW_FIELDS)}, and it has not")
    columns = cells.reshape(-1, len(ROW_FIELDS)).T.tolist()
    human_box, object_box, image, number, score = (
        _column(rows, column, what, 4 if "box" in what else 1)
        for column, what in zip(columns, ROW_FIELDS, strict=True)
    )
    combinations = np.array(split.vocabulary.combinations)[classes]
    within = looked_up(number[:, 0], {index: index for index in range(len(classes))})
    rows.refuse(
        within < 0,
        lambda row: (
            f"its class is {number[row, 0]:g}, but those of "
            f"{split.vocabulary.objects[combinations[0, 1]]} are 0 to {len(classes) - 1}; "
            "are the files not numbered in COCO's order?"
        ),
    )
    return ScoredTriplets(
        image=numbered_images(rows, image[:, 0], split),
        action=combinations[within, 0],
        category=combinations[within, 1],
        score=score[:, 0].astype(np.float64),
        human_box=from_inclusive(human_box),
        object_box=from_inclusive(object_box),
    )


def read_ican_rows(
    folder: Path, files: Iterable[tuple[Path, np.ndarray, np.ndarray]], split: Split
) -> TripletTable:
    """Read iCAN's `.mat` files, each given as (path, its `all_boxes`, its object's classes)."""
    parts = {
        file.name: _rows_of_file(file, cells, classes, split) for file, cells, classes in files
    }
    names = list(parts)
    owner = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])

    def location(row: int) -> str:
        return f"{names[owner[row]]}, row {row - owner.searchsorted(owner[row]) + 1}"

    predictions = ScoredTriplets.concatenate(list(parts.values()))
    return _table(folder, predictions, split, location, "iCAN's .mat rows")
