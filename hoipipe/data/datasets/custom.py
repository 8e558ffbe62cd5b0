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
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, Split, link_pairs
from hoipipe.data.translation import vocabulary_of
from hoipipe.data.vocabulary import PERSON, Vocabulary
from hoipipe.errors import HoipipeError

ADVICE = "It needs train.csv and test.csv (or .parquet), and the images, beside them or in images/."

SUFFIXES = ("parquet", "csv", "CSV", "tsv")


def _on_disk(folder: Path, name: str) -> str:
    """An image's name as its file spells it.

    macOS stores accents decomposed, and spreadsheets write them composed.
    """
    decomposed = unicodedata.normalize("NFD", name)
    return decomposed if decomposed != name and os.path.exists(folder / decomposed) else name


def _check_labels(table: TripletTable, has_verb: np.ndarray) -> None:
    """Refuse rows whose object is half given, or whose image cannot be in the image folder."""
    has_object = table.object.where(bool)
    has_box = ~np.isnan(table.object_box[:, 0])
    table.refuse(has_box & ~has_object, lambda _: "there is an object box, but no object")
    table.refuse(has_object & ~has_box, lambda row: f"the object {table.object[row]!r} has no box")
    table.refuse(
        has_object & table.role.where(lambda role: role == "agent"),
        lambda _: "the role 'agent' takes no object",
    )
    table.refuse(
        table.image.where(lambda name: name.startswith("/") or ".." in name.split("/")),
        lambda row: f"{table.image[row]!r} must be a path inside the image folder",
    )
    # A row with no verb lists an image with no interaction, unless it is a note or a total.
    has_suffix = table.image.where(lambda name: re.search(r"\.\w+$", name) is not None)
    table.refuse(
        ~has_verb & ~has_suffix & has_suffix[has_verb].all(),
        lambda row: f"{table.image[row]!r} is no image's name",
    )


def _vocabulary(table: TripletTable, has_verb: np.ndarray) -> Vocabulary:
    """The vocabulary of the actions and objects that occur together in the rows with a verb."""
    action_codes, actions = table.actions()
    objects = table.object.values
    combined = np.unique(
        (action_codes.astype(np.int64) * len(objects) + table.object.codes)[has_verb]
    )
    class_actions, class_objects = np.divmod(combined, len(objects))
    return vocabulary_of(
        (*actions[action], objects[category])
        for action, category in zip(class_actions, class_objects, strict=True)
    )


def _image_folder(root: Path, names: list[str]) -> Path:
    """`images/` under the root, unless there is none or the first image is only in the root itself."""
    folder = root / "images"
    if not folder.is_dir():
        return root
    if names and not (folder / names[0]).exists() and (root / names[0]).exists():
        return root
    return folder


def read_custom(root: Path, split: str, path: Path) -> Split:
    """Read a split from a user's table of labels."""
    for other in (root / f"{split}.{suffix}" for suffix in SUFFIXES):
        if other.exists() and not other.samefile(path):
            raise HoipipeError(f"{path} and {other} both label {split}; rename or remove one")
    return custom_split(split, read_table(path, scored=False), root)


def custom_split(split: str, table: TripletTable, root: Path) -> Split:
    """The split with these labels, and the names in them. Its images are in `root` or its `images/`."""
    has_verb = table.verb.where(bool)
    _check_labels(table, has_verb)
    names = sorted({table.image.values[code] for code in np.unique(table.image.codes)})
    vocabulary = _vocabulary(table, has_verb)
    action_codes, actions = table.actions()
    instances, triplets = link_pairs(
        image=positions(table.image.values, names)[table.image.codes][has_verb],
        action=vocabulary.action_positions(actions)[action_codes][has_verb],
        category=vocabulary.object_positions(table.object.values)[table.object.codes][has_verb],
        humans=table.human_box[has_verb],
        targets=table.object_box[has_verb],
        person=vocabulary.objects.index(PERSON),
    )
    distinct = first_rows(triplets.image, triplets.action, triplets.human, triplets.object)
    triplets = triplets[np.sort(distinct)]  # identical rows are one label
    folder = _image_folder(root, names)
    images = Images.listed(split, [_on_disk(folder, name) for name in names], ImageFolder(folder))
    return Split(
        name=split,
        benchmark=CUSTOM,
        vocabulary=vocabulary,
        images=images,
        instances=instances,
        triplets=triplets,
        upright=True,
    )


LAYOUTS = tuple(Layout(f"*.{suffix}", read_custom) for suffix in SUFFIXES)
