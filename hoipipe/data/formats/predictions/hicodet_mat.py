"""HICO-DET's official result files: `all_boxes`, a MATLAB cell array of classes by images."""

import re
import struct
import zlib
from pathlib import Path

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import starts
from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.formats.file_types import load_mat, mat_shape
from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.predictions.ican_results import ROW_FIELDS, read_ican_rows
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.errors import HoipipeError, reading

Files = list[tuple[Path, np.ndarray]]  # each with its classes
VARIABLE = "all_boxes"
OFFICIAL_FORM = "HICO-DET's official .mat"
# MAT 5's element types
INT8 = 1
INT32 = 5
UINT32 = 6
DOUBLE = 9
MATRIX = 14
COMPRESSED = 15
# MAT 5's array classes
CELL_CLASS = 1
DOUBLE_CLASS = 6
HEADER = b"MATLAB 5.0 MAT-file, written by hoipipe".ljust(116) + bytes(8) + b"\x00\x01IM"


def _object_files(folder: Path, split: Split, order: np.ndarray) -> Files:
    """List a file per object with its classes, numbered in this `order` of the vocabulary's objects."""
    categories = np.array(split.vocabulary.combinations)[:, 1]
    return [
        (folder / f"detections_{number:02d}.mat", np.flatnonzero(categories == category))
        for number, category in enumerate(order, 1)
    ]


def _read_rows(files: Files, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every row (N, 9), with its class and its image. The millions of cells are freed on return.

    A row is the person's box, the object's box and the score.
    """
    blocks = [np.zeros((0, 9))]
    origins = [(0, 0)]  # each block's class and image
    for file, classes in files:
        stored = load_mat(file, VARIABLE)
        with reading(file, "HICO-DET results"):
            cells = stored[VARIABLE]
            if cells.shape != (len(classes), len(split)):
                raise HoipipeError(
                    f"{file}: {VARIABLE} is {cells.shape[0]}x{cells.shape[1]}, but should be "
                    f"{len(classes)} classes by the {len(split)} images of {split.name}; "
                    "is it for another split or object, or from another tool than the other files?"
                )
            for number, row in zip(classes.tolist(), cells.tolist(), strict=True):
                for image, cell in enumerate(row):
                    if not cell.size:
                        continue
                    if cell.shape[1:] != (9,):
                        raise ValueError(f"class {number + 1}, image {image + 1} needs 9 columns")
                    blocks.append(cell)
                    origins.append((number, image))
    class_of, image_of = np.repeat(np.array(origins, np.int32), list(map(len, blocks)), axis=0).T
    return np.concatenate(blocks, dtype=np.float64), class_of, image_of


def _read_cells(path: Path, files: Files, split: Split, form: str) -> TripletTable:
    values, class_of, image_of = _read_rows(files, split)
    action, category = np.array(split.vocabulary.combinations, np.int32)[class_of].T
    values[:, :8] += np.tile(boxes.from_inclusive(np.zeros(4)), 2)  # in place, as they may be many
    predictions = ScoredTriplets(
        image=image_of,
        action=action,
        category=category,
        score=values[:, 8],
        human_box=values[:, :4],
        object_box=values[:, 4:8],
    )
    table = to_table(predictions, split.images.name, split.vocabulary)
    return table.from_file(
        path, lambda row: f"class {class_of[row] + 1}, image {image_of[row] + 1}", form
    )


def _read_folder(folder: Path, split: Split) -> TripletTable:
    """Read a file per object. Their shapes tell which tool wrote them, and how they are numbered."""
    vocabulary = split.vocabulary
    official = _object_files(folder, split, vocabulary.object_positions(coco_categories().values()))
    shapes = [mat_shape(file, VARIABLE) for file, _ in official]

    def fitting(files: Files) -> int:
        return sum(
            shape[0] == len(classes) for shape, (_, classes) in zip(shapes, files, strict=True)
        )

    alphabetical = _object_files(folder, split, np.arange(len(vocabulary.objects)))
    if 2 * fitting(alphabetical) > len(shapes):
        return _read_cells(folder, alphabetical, split, "UPT's .mat files")
    have_rows = sum(shape[0] == 0 or shape[1:] == (len(ROW_FIELDS),) for shape in shapes)
    if 2 * fitting(official) > len(shapes) or 2 * have_rows < len(shapes):
        return _read_cells(folder, official, split, OFFICIAL_FORM)
    loaded = ((file, load_mat(file, VARIABLE)[VARIABLE], classes) for file, classes in official)
    return read_ican_rows(folder, loaded, split)


def read_hicodet_mat(path: Path, split: Split) -> TripletTable:
    """Read HICO-DET results from one `.mat` file, or from a folder of them."""
    whole = path / "detections.mat" if path.is_dir() else path
    if whole != path and not whole.exists():
        return _read_folder(path, split)
    classes = np.arange(len(split.vocabulary.combinations))
    is_numbered = re.fullmatch(r"detections_\d\d", whole.stem)
    if is_numbered and mat_shape(whole, VARIABLE)[0] != len(classes):
        raise HoipipeError(f"{path}: is the file of one object; give the folder of all 80")
    return _read_cells(path, [(whole, classes)], split, OFFICIAL_FORM)


def _element(kind: int, content: bytes) -> bytes:
    """Encode a MAT 5 data element: its type, its length, and its content padded to 8 bytes."""
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def _matrix(kind: int, shape: tuple[int, ...], name: str, content: bytes) -> bytes:
    """Encode a MAT 5 array of the class `kind`, whose `content` is already encoded."""
    flags = _element(UINT32, struct.pack("<II", kind, 0))
    dimensions = _element(INT32, struct.pack("<ii", *shape))
    return _element(MATRIX, flags + dimensions + _element(INT8, name.encode()) + content)


def write_hicodet_mat(path: Path, predictions: ScoredTriplets, split: Split) -> None:
    """Write the predictions that form a class as one `.mat` file for HICO-DET's evaluator.

    It is encoded here: SciPy takes minutes over the 5.8 million cells, which are mostly empty.
    """
    class_count = len(split.vocabulary.combinations)
    classes = split.vocabulary.class_table[predictions.category, predictions.action]
    predictions = predictions[classes >= 0]
    classes = classes[classes >= 0]
    humans = boxes.to_inclusive(predictions.human_box.astype(np.float64))
    targets = boxes.to_inclusive(predictions.object_box.astype(np.float64))

    cell = predictions.image * class_count + classes  # MATLAB stores column by column
    order = np.argsort(cell, kind="stable")
    first_of_cell = np.flatnonzero(starts(cell[order]))
    rows = np.column_stack([humans, targets, predictions.score])[order]
    blocks = np.split(rows, first_of_cell)[1:]

    cells = [_element(MATRIX, b"")] * (class_count * len(split))
    for index, block in zip(cell[order][first_of_cell].tolist(), blocks, strict=True):
        content = _element(DOUBLE, block.astype("<f8").tobytes("F"))
        cells[index] = _matrix(DOUBLE_CLASS, block.shape, name="", content=content)
    shape = (class_count, len(split))
    packed = zlib.compress(_matrix(CELL_CLASS, shape, VARIABLE, b"".join(cells)), level=1)
    path.write_bytes(HEADER + struct.pack("<II", COMPRESSED, len(packed)) + packed)
