"""Prediction files of every kind: the table, and each benchmark's official format."""

from importlib import import_module
from pathlib import Path

import numpy as np

from hoipipe.data.checks.units import PlacedBoxes, check_given_boxes, sample_images
from hoipipe.data.detections import Detections, resolve
from hoipipe.data.rows import first_rows
from hoipipe.data.split import Split
from hoipipe.data.table import Table, image_name
from hoipipe.data.table_files import read_table
from hoipipe.errors import HoipipeError

OFFICIAL = {  # per protocol: the module that reads and writes its files, and their suffixes
    "vcoco": ("hoipipe.data.vcoco_results", (".pkl", ".pickle")),
    "hicodet": ("hoipipe.data.hicodet_results", (".mat",)),
}


def _read(path: Path, split: Split) -> Table:
    suffix = ".mat" if path.is_dir() else path.suffix.lower()
    for protocol, (module, suffixes) in OFFICIAL.items():
        if suffix in suffixes:
            if protocol != split.protocol:
                raise HoipipeError(
                    f"{path}: is in the official format of {protocol}; pass --dataset {protocol}"
                )
            table: Table = import_module(module).read_results(path, split)
            return table
    return read_table(path, scored=True)


def _sample(detections: Detections) -> Detections:
    """The predictions of a few images, best first."""
    counts = np.bincount(detections.image)
    chosen = np.zeros(len(counts), bool)
    chosen[sample_images(np.flatnonzero(counts))] = True
    sample = detections[np.flatnonzero(chosen[detections.image])]
    return sample[np.argsort(-sample.score, kind="stable")]


def mostly_repeated(detections: Detections) -> bool:
    """Whether half of the rows or more repeat another exactly, as in a table that was pasted twice."""
    sample = _sample(detections)
    boxes = np.nan_to_num(np.concatenate([sample.human_box, sample.object_box], 1))
    distinct = first_rows(sample.image, sample.action, sample.category, sample.score, *boxes.T)
    return 0 < 2 * len(distinct) <= len(sample)


def read_predictions(path: Path, split: Split, to_score: bool = True) -> Detections:
    """A file's predictions, checked. `to_score`, they must be of images that are new to their model."""
    table = _read(path, split)
    detections = resolve(table, split)
    if to_score and table.learned:
        table.refuse(
            table.image.where({image_name(name) for name in table.learned}.__contains__),
            lambda row: (
                f"the model that wrote it was trained on {table.image[row]!r}, so its score would "
                "be too high. Score it on a split without such images"
            ),
        )
    sample = _sample(detections)
    check_given_boxes(path, split, PlacedBoxes(sample.image, sample.human_box), split.images.size)
    return detections


def check_official(path: Path, split: Split) -> None:
    if split.protocol not in OFFICIAL:
        raise HoipipeError("a custom dataset has no official format; use --format table")
    if path.suffix.lower() not in (suffixes := OFFICIAL[split.protocol][1]):
        raise HoipipeError(
            f"{path}: the name of {split.protocol}'s official file ends in {suffixes[0]}"
        )


def write_official(path: Path, detections: Detections, split: Split) -> None:
    check_official(path, split)
    import_module(OFFICIAL[split.protocol][0]).write_results(path, detections, split)
