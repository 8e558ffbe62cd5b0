"""Custom datasets: a folder of images, and a file of labels per split."""

import glob
import os
import re
import unicodedata
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hoipipe.data.arrays import first_rows, object_array, positions
from hoipipe.data.benchmarks import CUSTOM
from hoipipe.data.datasets.layout import Layout
from hoipipe.data.formats.labels.label_files import holds_labels, read_json_labels
from hoipipe.data.formats.tables.table_files import WORKBOOKS, read_table, refuse_workbooks
from hoipipe.data.formats.triplet_table import TripletTable, image_name
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, Split, link_pairs
from hoipipe.data.translation import vocabulary_of
from hoipipe.data.vocabulary import PERSON, Vocabulary
from hoipipe.errors import HoipipeError

ADVICE = (
    "It needs train.csv and test.csv (or .parquet, or Label Studio's .json), and the images, beside "
    "them or in images/."
)

SUFFIXES = ("parquet", "csv", "CSV", "tsv", "jsonl")
# The suffixes of files that may hold labels, in any tool's layout
LABEL_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xml", ".yaml"}
LABEL_SUFFIXES |= {".yml", ".pkl", ".mat", ".odgt", ".zip", *WORKBOOKS}
LABEL_WORD = r"(instances|annotations?|labels?|hoi|coco|\d)"  # as in `train_labels.csv`
FOLDER_SAMPLE = 200  # images that are looked for, to choose their folder
JSON_FILES = (
    "instances_*2015.json",
    "instances_*.json",
    "annotations/*_*.json",
    "annotations/*.json",
    "*.json",
)


def _on_disk(folder: Path, name: str) -> str:
    """Return an image's name in the Unicode form that its file has.

    macOS stores accents decomposed, and spreadsheets write them composed.
    """
    decomposed = unicodedata.normalize("NFD", name)
    return decomposed if decomposed != name and os.path.exists(folder / decomposed) else name


def _vocabulary(table: TripletTable, has_verb: np.ndarray) -> Vocabulary:
    """Build the vocabulary of the (action, object) combinations in the rows that have a verb."""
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


def _image_folders(root: Path, split: str) -> list[Path]:
    """Return the folders that may hold a split's images, the likeliest first."""
    folders = [root / "images", root, root / "images" / split, root / "images" / f"{split}2015"]
    return [folder for folder in folders if folder.is_dir()] or [root]


def _image_folder(root: Path, split: str, names: list[str]) -> Path:
    """Return the folder that holds most of a sample of the images; on a tie, the likeliest."""
    sample = names[:: len(names) // FOLDER_SAMPLE + 1]

    def images_in(folder: Path) -> int:
        return sum(os.path.exists(folder / _on_disk(folder, name)) for name in sample)

    return max(_image_folders(root, split), key=images_in)


def _groups(table: TripletTable, image: np.ndarray, count: int) -> np.ndarray:
    """Return each of `count` images' group, from any row that states it. `image` maps rows to images."""
    groups = object_array([""] * count)
    if table.group:
        stated = object_array(table.group.values)[table.group.codes]
        has_group = table.group.where(bool)
        groups[image[has_group]] = stated[has_group]
        table.refuse(
            has_group & (groups[image] != stated),
            lambda row: (
                f"{table.image[row]} is in the group {stated[row]!r}, "
                f"and further down in {groups[image[row]]!r}"
            ),
        )
    return groups


def _check_single_label_file(root: Path, split: str, path: Path) -> None:
    """Raise if a second file labels the same split."""
    for name, other in (found for layout in custom_layouts() for found in layout.find(root)):
        if name == split and not other.samefile(path):
            raise HoipipeError(f"{path} and {other} both label {split}; rename or remove one")


def read_custom(root: Path, split: str, path: Path, sized: bool) -> Split:
    """Read a split from a user's table of labels."""
    _check_single_label_file(root, split, path)
    return custom_split(split, read_table(path, scored=False, sized=sized), root)


def read_custom_json(root: Path, split: str, path: Path, sized: bool) -> Split:
    """Read a split from another tool's labels, which may also give the images' sizes."""
    _check_single_label_file(root, split, path)
    labels = read_json_labels(path, root, _image_folders(root, split), sized)
    table = labels.table(path)
    labelled = custom_split(split, table, root)
    if not len(labels.sizes):
        return labelled
    # From the end, so that of two entries for one image the first counts.
    rows = positions(map(image_name, labelled.images.name), table.image.values[::-1])
    return replace(labelled, images=replace(labelled.images, size=labels.sizes[::-1][rows]))


def custom_split(split: str, table: TripletTable, root: Path) -> Split:
    """Build a split and its vocabulary from a table of labels. The images are under `root`."""
    has_verb = table.verb.where(bool)
    names = sorted({table.image.values[code] for code in np.unique(table.image.codes)})
    vocabulary = _vocabulary(table, has_verb)
    action_codes, actions = table.actions()
    image = positions(table.image.values, names)[table.image.codes]
    instances, triplets = link_pairs(
        image=image[has_verb],
        action=vocabulary.action_positions(actions)[action_codes][has_verb],
        category=vocabulary.object_positions(table.object.values)[table.object.codes][has_verb],
        humans=table.human_box[has_verb],
        targets=table.object_box[has_verb],
        person=vocabulary.objects.index(PERSON),
    )
    distinct = first_rows(triplets.image, triplets.action, triplets.human, triplets.object)
    triplets = triplets[np.sort(distinct)]  # identical rows are one label
    folder = _image_folder(root, split, names)
    images = Images.listed(split, [_on_disk(folder, name) for name in names], ImageFolder(folder))
    return Split(
        name=split,
        benchmark=CUSTOM,
        vocabulary=vocabulary,
        images=replace(images, group=_groups(table, image, len(names))),
        instances=instances,
        triplets=triplets,
        upright=True,
        set_aside=table.set_aside,
    )


def custom_layouts(sized: bool = False) -> list[Layout]:
    """Return the layouts of custom labels. With `sized`, boxes are read as x, y, width, height."""
    read_rows = partial(read_custom, sized=sized)
    read_json = partial(read_custom_json, sized=sized)
    return [
        *(Layout(f"*.{suffix}", read_rows) for suffix in SUFFIXES),
        *(Layout(pattern, read_json, holds=holds_labels) for pattern in JSON_FILES),
    ]


def refuse_unread_labels(root: Path, split: str) -> None:
    """Raise if a split with no readable labels has a file that is named as if it held them."""
    name = re.compile(
        rf"({LABEL_WORD}[\W_])*{re.escape(split)}([\W_]?{LABEL_WORD})*", re.IGNORECASE
    )
    beside = [*root.glob("[!.]*"), *root.glob("annotations/[!.]*")]
    named = [path for path in beside if name.fullmatch(path.stem)]
    inside = root.glob(f"{glob.escape(split)}/[!.]*")
    unread = sorted(path for path in (*named, *inside) if path.suffix.lower() in LABEL_SUFFIXES)
    refuse_workbooks(unread)
    if unread:
        raise HoipipeError(
            f"{unread[0]}: is named for the split {split!r}, but is in no layout that is read. Those "
            f"are a table of triplets, as {split}.csv, .tsv, .jsonl or .parquet; Label Studio's JSON "
            f"export, as {split}.json; and fredzzhang's and PPDM's JSON. If it holds no labels, "
            "rename it."
        )
