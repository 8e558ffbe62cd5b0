"""Prediction files of every kind: the table, and each benchmark's official format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hoipipe.data.arrays import first_rows
from hoipipe.data.checks.units import PlacedBoxes, check_given_boxes, sample_images
from hoipipe.data.formats.hicodet_mat import read_hicodet_mat, write_hicodet_mat
from hoipipe.data.formats.joining import from_table
from hoipipe.data.formats.table_files import read_table
from hoipipe.data.formats.triplet_table import TripletTable, image_name
from hoipipe.data.formats.vcoco_pickle import read_vcoco_pickle, write_vcoco_pickle
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError


@dataclass(frozen=True)
class OfficialFormat:
    """The kind of file that a benchmark's own evaluator reads, with its reader and writer."""

    suffixes: tuple[str, ...]
    read: Callable[[Path, Split], TripletTable]
    write: Callable[[Path, ScoredTriplets, Split], None]


OFFICIAL = {
    "vcoco": OfficialFormat((".pkl", ".pickle"), read_vcoco_pickle, write_vcoco_pickle),
    "hicodet": OfficialFormat((".mat",), read_hicodet_mat, write_hicodet_mat),
}


def _read(path: object, split: Split) -> TripletTable:
    """The table in memory, or in a file of the kind that its suffix says. A folder has `.mat` files."""
    if not isinstance(path, Path):
        return read_table(path, scored=True)
    suffix = ".mat" if path.is_dir() else path.suffix.lower()
    for benchmark, official in OFFICIAL.items():
        if suffix not in official.suffixes:
            continue
        if benchmark != split.benchmark.name:
            raise HoipipeError(
                f"{path}: is in the official format of {benchmark}; pass --dataset {benchmark}"
            )
        return official.read(path, split)
    return read_table(path, scored=True)


def _sample(predictions: ScoredTriplets) -> ScoredTriplets:
    """The predictions of a few images, best first."""
    counts = np.bincount(predictions.image)
    chosen = np.zeros(len(counts), bool)
    chosen[sample_images(np.flatnonzero(counts))] = True
    sample = predictions[np.flatnonzero(chosen[predictions.image])]
    return sample[np.argsort(-sample.score, kind="stable")]


def mostly_repeated(predictions: ScoredTriplets) -> bool:
    """Whether half of the rows or more repeat another exactly, as in a table that was pasted twice."""
    sample = _sample(predictions)
    boxes = np.nan_to_num(np.concatenate([sample.human_box, sample.object_box], 1))
    distinct = first_rows(sample.image, sample.action, sample.category, sample.score, *boxes.T)
    return 0 < 2 * len(distinct) <= len(sample)


def read_predictions(given: object, split: Split, to_score: bool = True) -> ScoredTriplets:
    """The predictions at a `Path` or in memory, checked, and numbered by `split`.

    With `to_score`, they must be of images that are new to the model that made them.
    """
    table = _read(given, split)
    predictions = from_table(table, split)
    if to_score and table.learned:
        trained_on = {image_name(name) for name in table.learned}
        table.refuse(
            table.image.where(lambda name: name in trained_on),
            lambda row: (
                f"the model that wrote it was trained on {table.image[row]!r}, so its score would "
                "be too high. Score it on a split without such images"
            ),
        )
    sample = _sample(predictions)
    people = PlacedBoxes(sample.image, sample.human_box)
    check_given_boxes(table.source, split, people, split.images.size)
    return predictions


def check_official(path: Path, split: Split) -> None:
    """Refuse to write an official file if the benchmark has none, or `path` has the wrong suffix."""
    if split.benchmark.name not in OFFICIAL:
        raise HoipipeError("a custom dataset has no official format; use --format table")
    suffixes = OFFICIAL[split.benchmark.name].suffixes
    if path.suffix.lower() not in suffixes:
        raise HoipipeError(
            f"{path}: the name of {split.benchmark.name}'s official file ends in {suffixes[0]}"
        )


def write_official(path: Path, predictions: ScoredTriplets, split: Split) -> None:
    """Write predictions in the official format of the split's benchmark."""
    check_official(path, split)
    OFFICIAL[split.benchmark.name].write(path, predictions, split)
