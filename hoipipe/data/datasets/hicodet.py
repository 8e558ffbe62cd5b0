"""HICO-DET in its three layouts: the official `.mat` files, `instances_*.json`, and PPDM's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import positions
from hoipipe.data.benchmarks import HICODET
from hoipipe.data.datasets.layout import Layout
from hoipipe.data.datasets.ppdm import read_ppdm
from hoipipe.data.datasets.vcoco import image_number
from hoipipe.data.files import read_json
from hoipipe.data.formats.matlab import load_mat
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.published_lists import hico_empty_test_images, hico_vocabulary
from hoipipe.data.split import Images, LabelledInstances, LabelledTriplets, Split, link_pairs
from hoipipe.data.vocabulary import PERSON, normalise_name
from hoipipe.errors import HoipipeError, reading

RELEASE = "hico_20160224_det"
DOWNLOAD = (
    f"Download {RELEASE}.tar.gz from https://umich-ywchao-hico.github.io/ and unpack it there, "
    f"so that it holds {RELEASE}/anno_bbox.mat, anno.mat and images/."
)
TEST_IMAGES = 9658
OWN_CLASSES = "For classes of your own, write the labels as a table and pass --dataset custom."


def _find(root: Path, name: str) -> Path:
    choices = [root / RELEASE / name, root / name, root / "annotations" / name]
    return next((path for path in choices if path.exists()), choices[0])


def _present(root: Path, split: str, names: list[str]) -> np.ndarray | None:
    """Which objects each test image is labelled with, for the Known Object setting."""
    path = _find(root, "anno.mat")
    if split != "test" or not path.exists():
        return None
    stored = load_mat(path, "list_test", "anno_test")
    with reading(path, "HICO's image labels"):
        column = positions(names, (cell.item() for cell in stored["list_test"].ravel()))
        if (column < 0).any():
            raise HoipipeError(f"{path}: has no labels for {names[column.argmin()]}")
        vocabulary = hico_vocabulary()
        labels = stored["anno_test"].T
        image, number = np.divmod(np.flatnonzero(labels == 1), labels.shape[1])
        present = np.zeros((len(labels), len(vocabulary.objects)), bool)
        present[image, np.array(vocabulary.combinations)[number, 1]] = True
        return present[column]


def _split(
    root: Path,
    split: str,
    names: list[str],
    sizes: Any,
    boxed: LabelledInstances,
    links: LabelledTriplets,
) -> Split:
    folder = _find(root, f"images/{split}2015")
    images = Images.listed(
        split, names, ImageFolder(folder), sizes, [image_number(name) for name in names]
    )
    present = _present(root, split, names)
    labels = Split(
        split, HICODET, hico_vocabulary(), images, boxed, links, repeats=True, present=present
    )
    if (labels.classes < 0).any():
        name = names[links.image[labels.classes.argmin()]]
        raise ValueError(f"{name} has a pair that is none of the 600 classes. {OWN_CLASSES}")
    return labels


def _link(
    image: Any, number: Any, humans: Any, targets: Any
) -> tuple[LabelledInstances, LabelledTriplets]:
    """From a row per pair, with 0-based class numbers and 1-based inclusive boxes."""
    vocabulary = hico_vocabulary()
    number = np.array(number, int)
    if ((number < 0) | (number >= len(vocabulary.combinations))).any():
        raise ValueError(f"a class number is outside the 600 classes. {OWN_CLASSES}")
    action, category = np.array(vocabulary.combinations)[number].T
    return link_pairs(
        np.array(image, int),
        action,
        category,
        boxes.from_inclusive(np.reshape(humans, (len(number), 4)), base=1),
        boxes.from_inclusive(np.reshape(targets, (len(number), 4)), base=1),
        vocabulary.objects.index(PERSON),
    )


def _corners(structs: np.ndarray) -> list[list[float]]:
    return [[float(box[k].item()) for k in ("x1", "y1", "x2", "y2")] for box in structs.ravel()]


def read_official(root: Path, split: str, path: Path) -> Split:
    stored = load_mat(path, f"bbox_{split}")
    names, sizes, image, number, humans, targets = [], [], [], [], [], []
    with reading(path, "HICO-DET's boxes"):
        for row, entry in enumerate(stored[f"bbox_{split}"].ravel()):
            names.append(str(entry["filename"].item()))
            size = entry["size"].ravel()[0]
            sizes.append((int(size["width"].item()), int(size["height"].item())))
            for hoi in entry["hoi"].ravel():
                if hoi["invis"].item():
                    continue
                people, things = _corners(hoi["bboxhuman"]), _corners(hoi["bboxobject"])
                for human, target in hoi["connection"].astype(int).reshape(-1, 2):
                    if not (0 < human <= len(people) and 0 < target <= len(things)):
                        raise ValueError(f"a pair of {names[-1]} names a box that it lacks")
                    image.append(row)
                    number.append(int(hoi["id"].item()) - 1)
                    humans.append(people[human - 1])
                    targets.append(things[target - 1])
        return _split(root, split, names, sizes, *_link(image, number, humans, targets))


def _check_lists(path: Path, stored: dict[str, Any]) -> None:
    """Refuse an `instances_*.json` whose parallel lists differ in length."""
    counts = {key: len(stored[key]) for key in ("filenames", "size", "annotation")}
    if len(set(counts.values())) > 1:
        raise HoipipeError(f"{path}: needs an entry per image in each list, but has {counts}")
    for name, note in zip(stored["filenames"], stored["annotation"], strict=True):
        if not len(note["hoi"]) == len(note["boxes_h"]) == len(note["boxes_o"]):
            raise HoipipeError(
                f"{path}: {name} has {len(note['hoi'])} in `hoi`, but {len(note['boxes_h'])} in "
                f"`boxes_h` and {len(note['boxes_o'])} in `boxes_o`; each class needs both boxes"
            )


def _check_classes(path: Path, stored: dict[str, Any], classes: np.ndarray) -> None:
    """Refuse an `instances_*.json` whose class numbers do not mean what they do in HICO-DET."""
    vocabulary = hico_vocabulary()
    tables = {"objects": vocabulary.objects, "verbs": [verb for verb, _ in vocabulary.actions]}
    agree = [
        list(map(normalise_name, stored.get(key, names))) == list(map(normalise_name, names))
        for key, names in tables.items()
    ]
    combinations = np.array(vocabulary.combinations)
    if "correspondence" in stored:
        rows = [
            [number, category, verb]
            for number, (verb, category) in enumerate(combinations.tolist())
        ]
        agree.append(stored["correspondence"] == rows)
    given = [number for note in stored["annotation"] for number in note.get("object", ())]
    if len(given) == len(classes) > 0:  # in a file that was cut free of its tables
        same = np.equal(given, combinations[:, 1].take(classes, mode="clip"))
        agree.append(bool(same.mean() > 0.5))
    if not all(agree):
        raise HoipipeError(f"{path}: its verbs and objects are not HICO-DET's. {OWN_CLASSES}")


def read_instances(root: Path, split: str, path: Path) -> Split:
    stored = read_json(path, "HICO-DET labels in JSON")
    with reading(path, "HICO-DET labels"):
        _check_lists(path, stored)
        notes = stored["annotation"]
        classes = np.array([number for note in notes for number in note["hoi"]], int)
        _check_classes(path, stored, classes)
        labels = _link(
            np.repeat(np.arange(len(notes)), [len(note["hoi"]) for note in notes]),
            classes,
            [box for note in notes for box in note["boxes_h"]],
            [box for note in notes for box in note["boxes_o"]],
        )
        return _split(root, split, stored["filenames"], stored["size"], *labels)


def read_qpic(root: Path, split: str, path: Path) -> Split:
    vocabulary = hico_vocabulary()
    verbs = {number + 1: number for number in range(len(vocabulary.actions))}
    names, instances, triplets = read_ppdm(path, vocabulary, verbs)
    # PPDM's test file counts pixels from 1, and its training file from 0.
    instances = replace(instances, box=boxes.from_inclusive(instances.box, int(split == "test")))
    # The test file leaves out the images with no visible pair, where false positives count too.
    complete = sorted({*names, *hico_empty_test_images()})
    if split == "test" and len(complete) == TEST_IMAGES and names == sorted(names):
        row = positions(names, complete)
        instances = replace(instances, image=row[instances.image])
        triplets, names = replace(triplets, image=row[triplets.image]), complete
    with reading(path, "PPDM or QPIC labels"):
        return _split(root, split, names, None, instances, triplets)


LAYOUTS = (
    Layout(f"{RELEASE}/anno_bbox.mat", read_official, ("train", "test")),
    Layout("anno_bbox.mat", read_official, ("train", "test")),
    Layout("instances_*2015.json", read_instances),
    Layout("annotations/trainval_hico.json", read_qpic, ("train",)),
    Layout("annotations/test_hico.json", read_qpic, ("test",)),
)
