"""Users' own datasets: a folder of images, and a table of labels per split."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np

from hoipipe.data.arrays import first_rows, positions
from hoipipe.data.benchmarks import CUSTOM
from hoipipe.data.datasets.layout import Layout
from hoipipe.data.formats.table_files import read_table
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, Split, link_pairs
from hoipipe.data.translation import vocabulary_of
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError

ADVICE = "It needs train.csv and test.csv (or .parquet), and the images, beside them or in images/."

SUFFIXES = ("parquet", "csv", "CSV", "tsv")


def _on_disk(folder: Path, name: str) -> str:
    """macOS stores accents decomposed, and spreadsheets write them composed."""
    decomposed = unicodedata.normalize("NFD", name)
    return decomposed if decomposed != name and os.path.exists(folder / decomposed) else name


def read_custom(root: Path, split: str, path: Path) -> Split:
    for other in (root / f"{split}.{suffix}" for suffix in SUFFIXES):
        if other.exists() and not other.samefile(path):
            raise HoipipeError(f"{path} and {other} both label {split}; rename or remove one")
    table = read_table(path, scored=False)
    acts, named = table.verb.where(bool), table.object.where(bool)
    boxed = ~np.isnan(table.object_box[:, 0])
    table.refuse(boxed & ~named, lambda _: "there is an object box, but no object")
    table.refuse(named & ~boxed, lambda row: f"the object {table.object[row]!r} has no box")
    table.refuse(
        named & table.role.where("agent".__eq__), lambda _: "the role 'agent' takes no object"
    )
    table.refuse(
        table.image.where(lambda name: name.startswith("/") or ".." in name.split("/")),
        lambda row: f"{table.image[row]!r} must be a path inside the image folder",
    )
    suffixed = table.image.where(lambda name: re.search(r"\.\w+$", name) is not None)
    table.refuse(
        ~acts & ~suffixed & suffixed[acts].all(),
        lambda row: f"{table.image[row]!r} is no image's name",
    )
    names = sorted({table.image.values[code] for code in np.unique(table.image.codes)})
    action, actions = table.actions()
    found = np.unique(
        (action.astype(np.int64) * len(table.object.values) + table.object.codes)[acts]
    )
    vocabulary = vocabulary_of(
        (*actions[a], table.object.values[o])
        for a, o in zip(*np.divmod(found, len(table.object.values)), strict=True)
    )
    instances, triplets = link_pairs(
        positions(table.image.values, names)[table.image.codes][acts],
        vocabulary.action_positions(actions)[action][acts],
        vocabulary.object_positions(table.object.values)[table.object.codes][acts],
        table.human_box[acts],
        table.object_box[acts],
        vocabulary.objects.index(PERSON),
    )
    distinct = first_rows(triplets.image, triplets.action, triplets.human, triplets.object)
    triplets = triplets[np.sort(distinct)]  # identical rows are one label
    folder = root / "images"
    if not folder.is_dir() or (
        names and not (folder / names[0]).exists() and (root / names[0]).exists()
    ):
        folder = root
    images = Images.listed(split, [_on_disk(folder, name) for name in names], ImageFolder(folder))
    return Split(split, CUSTOM, vocabulary, images, instances, triplets, upright=True)


LAYOUTS = tuple(Layout(f"*.{suffix}", read_custom) for suffix in SUFFIXES)
