"""Reading and checking prediction files of any format, and writing the official formats."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hoipipe.data.arrays import first_rows
from hoipipe.data.benchmarks import HICODET, VCOCO, Benchmark
from hoipipe.data.checks.units import PlacedBoxes, check_given_boxes, sample_images
from hoipipe.data.files import read_json
from hoipipe.data.formats.detections.detection_files import has_drg_detections
from hoipipe.data.formats.file_types import kind_of_file
from hoipipe.data.formats.joining import from_table, image_rows
from hoipipe.data.formats.predictions.hicodet_mat import read_hicodet_mat, write_hicodet_mat
from hoipipe.data.formats.predictions.ican_results import read_ican_pickle
from hoipipe.data.formats.predictions.ppdm_results import read_ppdm_results
from hoipipe.data.formats.predictions.vcoco_pickle import read_vcoco_pickle, write_vcoco_pickle
from hoipipe.data.formats.safe_pickle import read_pickle
from hoipipe.data.formats.tables.table_files import read_table
from hoipipe.data.formats.triplet_table import TripletTable, image_name
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.errors import HoipipeError


@dataclass(frozen=True)
class OfficialFormat:
    """The kind of file that a benchmark's own evaluator reads, with its writer."""

    suffixes: tuple[str, ...]
    write: Callable[[Path, ScoredTriplets, Split], None]


OFFICIAL = {
    "vcoco": OfficialFormat((".pkl", ".pickle"), write_vcoco_pickle),
    "hicodet": OfficialFormat((".mat",), write_hicodet_mat),
}


@dataclass(frozen=True)
class GivenPredictions:
    """Predictions read from a file or a table, with the name of their format and notes for the user."""

    triplets: ScoredTriplets
    form: str
    notes: list[str]
    learned: frozenset[str]  # the images that their model was trained on, by the split's names


def _require(benchmark: Benchmark, path: Path, form: str, split: Split) -> None:
    """Raise if a file's format, `form`, belongs to another benchmark than the split's."""
    if benchmark != split.benchmark:
        raise HoipipeError(
            f"{path}: is {form} of results on {benchmark.name}; pass --dataset {benchmark.name}"
        )


def _read_pickled(path: Path, split: Split) -> TripletTable:
    stored = read_pickle(path, "a pickle of results")
    if isinstance(stored, list):
        _require(VCOCO, path, "the official pickle", split)
        return read_vcoco_pickle(path, stored, split)
    if not isinstance(stored, dict):
        raise HoipipeError(f"{path}: is neither V-COCO's list of dicts, nor iCAN's dict by image")
    if has_drg_detections(stored):
        raise HoipipeError(f"{path}: holds detections, not interactions; it is for detect.boxes")
    _require(HICODET, path, "iCAN's pickle", split)
    return read_ican_pickle(path, stored, split)


def _read_json(path: Path, split: Split, numbering: str) -> TripletTable:
    """Read JSON predictions: PPDM's form, or a list of the prediction table's rows."""
    stored = read_json(path, "predictions in JSON")
    first = stored[0] if isinstance(stored, list) and stored else {}
    if stored == [] or (isinstance(first, dict) and "image" in first):
        return read_table(stored, scored=True, name=str(path))
    if isinstance(first, dict) and "bbox" in first:
        raise HoipipeError(f"{path}: holds detections, not interactions; it is for detect.boxes")
    _require(HICODET, path, "PPDM's, CDN's or GEN-VLKT's JSON", split)
    return read_ppdm_results(path, stored, split, numbering)


def _read(given: object, split: Split, numbering: str) -> TripletTable:
    """Read a table in memory, a file of the format that its content shows, or a folder of `.mat`."""
    if isinstance(given, Path):
        kind = "mat" if given.is_dir() else kind_of_file(given)
        if kind == "mat":
            _require(HICODET, given, "a folder" if given.is_dir() else "a .mat file", split)
            return read_hicodet_mat(given, split)
        if kind == "pickle":
            return _read_pickled(given, split)
        if kind == "json":
            return _read_json(given, split, numbering)
    return read_table(given, scored=True)


def _sample(predictions: ScoredTriplets) -> ScoredTriplets:
    """Return the predictions of a sample of the images, best first."""
    counts = np.bincount(predictions.image)
    chosen = np.zeros(len(counts), bool)
    chosen[sample_images(np.flatnonzero(counts))] = True
    sample = predictions[np.flatnonzero(chosen[predictions.image])]
    return sample[np.argsort(-sample.score, kind="stable")]


def _mostly_repeated(sample: ScoredTriplets) -> bool:
    """Return whether at least half the rows repeat another exactly, as in a table pasted twice."""
    sample = sample[sample.score != 0]  # tools fill in those
    boxes = np.nan_to_num(np.concatenate([sample.human_box, sample.object_box], 1))
    distinct = first_rows(sample.image, sample.action, sample.category, sample.score, *boxes.T)
    return 0 < 2 * len(distinct) <= len(sample)


def read_predictions(
    given: object, split: Split, to_score: bool = True, numbering: str = "auto"
) -> GivenPredictions:
    """Read and check predictions from a `Path` or from memory, and number them by `split`.

    With `to_score`, raise if the model that made them was trained on any of their images. `numbering`
    is the value of `score.numbering`.
    """
    table = _read(given, split, numbering)
    predictions, notes = from_table(table, split)
    trained_on = {image_name(name) for name in table.learned}
    if to_score and trained_on:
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
    if _mostly_repeated(sample):
        notes.append(
            "Half of the rows or more repeat another exactly. As in the official code, each "
            "repeat is a false positive."
        )
    rows = image_rows(list(trained_on), split) if trained_on else np.zeros(0, int)
    learned = frozenset(split.images.name[rows[rows >= 0]])
    return GivenPredictions(predictions, table.form, [*table.notes, *notes], learned)


def check_official(path: Path, split: Split) -> None:
    """Raise if the split's benchmark has no official format, or `path` has the wrong suffix for it."""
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
