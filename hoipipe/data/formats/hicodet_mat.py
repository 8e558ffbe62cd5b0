"""HICO-DET's official result files: `all_boxes`, a MATLAB cell array of classes by images."""

import struct
import zlib
from pathlib import Path

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import starts
from hoipipe.data.files import write_whole
from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.matlab import load_mat
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.published_lists import coco_categories
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, reading

VARIABLE = "all_boxes"
INT8, INT32, UINT32, DOUBLE, MATRIX, COMPRESSED = 1, 5, 6, 9, 14, 15  # MAT 5 element types
CELL_CLASS, DOUBLE_CLASS = 1, 6
HEADER = b"MATLAB 5.0 MAT-file, written by hoipipe".ljust(116) + bytes(8) + b"\x00\x01IM"


def _files(path: Path, split: Split) -> list[tuple[Path, np.ndarray]]:
    """Each file with its classes. A folder holds one file, or one per object in COCO's order."""
    categories = np.array(split.vocabulary.combinations)[:, 1]
    whole = path / "detections.mat" if path.is_dir() else path
    if whole.exists() or whole == path:
        return [(whole, np.arange(len(categories)))]
    order = split.vocabulary.object_positions(coco_categories().values())
    return [
        (path / f"detections_{n:02d}.mat", np.flatnonzero(categories == c))
        for n, c in enumerate(order, 1)
    ]


def _read_rows(path: Path, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every row (N, 9), with its class and its image. The cells, millions of them, are then let go."""
    blocks, places = [np.zeros((0, 9))], [(0, 0)]
    for file, classes in _files(path, split):
        stored = load_mat(file, VARIABLE)
        with reading(file, "HICO-DET results"):
            cells = stored[VARIABLE]
            if cells.shape != (len(classes), len(split)):
                raise HoipipeError(
                    f"{file}: {VARIABLE} is {cells.shape[0]}x{cells.shape[1]}, but should be "
                    f"{len(classes)} classes by the {len(split)} images of {split.name}; "
                    "is it for another split, or are the files not numbered in COCO's order?"
                )
            for number, row in zip(classes.tolist(), cells.tolist(), strict=True):
                for image, cell in enumerate(row):
                    if cell.size:
                        if cell.shape[1:] != (9,):
                            raise ValueError(
                                f"class {number + 1}, image {image + 1} needs 9 columns"
                            )
                        blocks.append(cell)
                        places.append((number, image))
    class_of, image_of = np.repeat(np.array(places, np.int32), [len(b) for b in blocks], 0).T
    return np.concatenate(blocks, dtype=np.float64), class_of, image_of


def read_hicodet_mat(path: Path, split: Split) -> TripletTable:
    values, class_of, image_of = _read_rows(path, split)
    action, category = np.array(split.vocabulary.combinations, np.int32)[class_of].T
    values[:, :8] += np.tile(boxes.from_inclusive(np.zeros(4)), 2)  # in place, as they may be many
    humans, targets = values[:, :4], values[:, 4:8]
    found = ScoredTriplets(image_of, action, category, values[:, 8], humans, targets)
    table = to_table(found, split.images.name, split.vocabulary)
    return table.from_file(
        path, lambda row: f"class {class_of[row] + 1}, image {image_of[row] + 1}"
    )


def _element(kind: int, content: bytes) -> bytes:
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def _matrix(kind: int, shape: tuple[int, ...], name: str, content: bytes) -> bytes:
    head = _element(UINT32, struct.pack("<II", kind, 0)) + _element(
        INT32, struct.pack("<ii", *shape)
    )
    return _element(MATRIX, head + _element(INT8, name.encode()) + content)


def write_hicodet_mat(path: Path, detections: ScoredTriplets, split: Split) -> None:
    """Written directly: SciPy takes minutes over the 5.8 million cells, which are mostly empty."""
    shape = len(split.vocabulary.combinations), len(split)
    classes = split.vocabulary.class_table[detections.category, detections.action]
    detections, classes = detections[classes >= 0], classes[classes >= 0]
    corners = [
        boxes.to_inclusive(b.astype(np.float64))
        for b in (detections.human_box, detections.object_box)
    ]
    cell = detections.image * shape[0] + classes  # MATLAB stores column by column
    order = np.argsort(cell, kind="stable")
    first = np.flatnonzero(starts(cell[order]))
    blocks = np.split(np.column_stack([*corners, detections.score])[order], first)[1:]
    cells = [_element(MATRIX, b"")] * (shape[0] * shape[1])
    for place, block in zip(cell[order][first].tolist(), blocks, strict=True):
        cells[place] = _matrix(
            DOUBLE_CLASS, block.shape, "", _element(DOUBLE, block.astype("<f8").tobytes("F"))
        )
    packed = zlib.compress(_matrix(CELL_CLASS, shape, VARIABLE, b"".join(cells)), 1)
    write_whole(path, HEADER + struct.pack("<II", COMPRESSED, len(packed)) + packed)
