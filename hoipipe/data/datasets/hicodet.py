"""HICO-DET in its three layouts: the official `.mat` files, `instances_*.json`, and PPDM's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import positions
from hoipipe.data.benchmarks import HICODET, hico_empty_test_images, hico_vocabulary
from hoipipe.data.datasets.layout import USE_CUSTOM, Layout, read_ppdm
from hoipipe.data.datasets.vcoco import image_number
from hoipipe.data.files import read_json
from hoipipe.data.formats.file_types import load_mat
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, LabelledInstances, LabelledTriplets, Split, link_pairs
from hoipipe.data.vocabulary import PERSON, normalise_name
from hoipipe.errors import HoipipeError, reading

RELEASE = "hico_20160224_det"
DOWNLOAD = (
    f"Download {RELEASE}.tar.gz from https://umich-ywchao-hico.github.io/ and unpack it there, "
    f"so that it holds {RELEASE}/anno_bbox.mat, anno.mat and images/."
)
TEST_IMAGES = 9658
RELEASE_FOLDERS = (RELEASE, ".", "annotations")  # where its files may be, under the root
COMPANIONS = tuple(f"{parent}/anno.mat" for parent in RELEASE_FOLDERS)


def _find(root: Path, name: str) -> Path:
    """Return the path under `root` of a file or folder of the release, or else its default path."""
    choices = [root / parent / name for parent in RELEASE_FOLDERS]
    return next((path for path in choices if path.exists()), choices[0])


def _present(root: Path, split: str, names: list[str]) -> np.ndarray | None:
    """Read the image-level labels of Known Object as a mask (images, objects), if there are any."""
    path = _find(root, "anno.mat")
    if split != "test" or not path.exists():
        return None
    stored = load_mat(path, "list_test", "anno_test")
    with reading(path, "HICO's image labels"):
        rows = positions(names, (cell.item() for cell in stored["list_test"].ravel()))
        if (rows < 0).any():
            raise HoipipeError(f"{path}: has no labels for {names[rows.argmin()]}")
        vocabulary = hico_vocabulary()
        labels = stored["anno_test"].T  # (images, classes)
        image, number = np.divmod(np.flatnonzero(labels == 1), labels.shape[1])
        present = np.zeros((len(labels), len(vocabulary.objects)), bool)
        present[image, np.array(vocabulary.combinations)[number, 1]] = True
        return present[rows]


def _split(
    root: Path,
    split: str,
    names: list[str],
    sizes: Any,
    instances: LabelledInstances,
    triplets: LabelledTriplets,
) -> Split:
    """Build a HICO-DET split from images and labels, whichever layout they came from."""
    folder = ImageFolder(_find(root, f"images/{split}2015"))
    numbers = [image_number(name) for name in names]
    labels = Split(
        name=split,
        benchmark=HICODET,
        vocabulary=hico_vocabulary(),
        images=Images.listed(split, names, folder, sizes=sizes, numbers=numbers),
        instances=instances,
        triplets=triplets,
        repeats=True,
        present=_present(root, split, names),
    )
    if (labels.classes < 0).any():
        name = names[triplets.image[labels.classes.argmin()]]
        raise ValueError(f"{name} has a pair that is none of the 600 classes. {USE_CUSTOM}")
    return labels


def _labels_of_pairs(
    image: Any, classes: Any, humans: Any, targets: Any
) -> tuple[LabelledInstances, LabelledTriplets]:
    """Build instances and triplets from pairs with 0-based classes and 1-based inclusive boxes."""
    vocabulary = hico_vocabulary()
    classes = np.array(classes, int)
    if ((classes < 0) | (classes >= len(vocabulary.combinations))).any():
        raise ValueError(f"a class number is outside the 600 classes. {USE_CUSTOM}")
    action, category = np.array(vocabulary.combinations)[classes].T
    return link_pairs(
        image=np.array(image, int),
        action=action,
        category=category,
        humans=boxes.from_inclusive(np.reshape(humans, (len(classes), 4)), base=1),
        targets=boxes.from_inclusive(np.reshape(targets, (len(classes), 4)), base=1),
        person=vocabulary.objects.index(PERSON),
    )


def _corners(structs: np.ndarray) -> list[list[float]]:
    return [[float(box[key].item()) for key in ("x1", "y1", "x2", "y2")] for box in structs.ravel()]


def _visible_pairs(entry: Any, name: str) -> Iterator[tuple[int, list[float], list[float]]]:
    """Yield (0-based class, person box, object box) for each visible pair in an image's struct."""
    for hoi in entry["hoi"].ravel():
        if hoi["invis"].item():
            continue
        people = _corners(hoi["bboxhuman"])
        objects = _corners(hoi["bboxobject"])
        for human, target in hoi["connection"].astype(int).reshape(-1, 2):
            if not (0 < human <= len(people) and 0 < target <= len(objects)):
                raise ValueError(f"a pair of {name} names a box that it lacks")
            yield int(hoi["id"].item()) - 1, people[human - 1], objects[target - 1]


def parse_official_hicodet(path: Path, split: str) -> dict[str, list[Any]]:
    """Parse a split of the official `anno_bbox.mat` into plain lists. This takes seconds."""
    stored = load_mat(path, f"bbox_{split}")
    names, sizes = [], []  # per image
    image, classes, humans, targets = [], [], [], []  # per pair
    with reading(path, "HICO-DET's boxes"):
        for row, entry in enumerate(stored[f"bbox_{split}"].ravel()):
            name = str(entry["filename"].item())
            size = entry["size"].ravel()[0]
            names.append(name)
            sizes.append((int(size["width"].item()), int(size["height"].item())))
            for number, human, target in _visible_pairs(entry, name):
                image.append(row)
                classes.append(number)
                humans.append(human)
                targets.append(target)
    return {"names": names, "sizes": sizes, "pairs": [image, classes, humans, targets]}


def read_official_hicodet(root: Path, split: str, path: Path, parsed: dict[str, Any]) -> Split:
    """Build a split from the result of `parse_official_hicodet`."""
    with reading(path, "HICO-DET's boxes"):
        instances, triplets = _labels_of_pairs(*parsed["pairs"])
        return _split(root, split, parsed["names"], parsed["sizes"], instances, triplets)


def _check_lists(path: Path, stored: dict[str, Any]) -> None:
    """Raise if the parallel lists of an `instances_*.json` differ in length."""
    counts = {key: len(stored[key]) for key in ("filenames", "size", "annotation")}
    if len(set(counts.values())) > 1:
        raise HoipipeError(f"{path}: needs an entry per image in each list, but has {counts}")
    for name, entry in zip(stored["filenames"], stored["annotation"], strict=True):
        if not len(entry["hoi"]) == len(entry["boxes_h"]) == len(entry["boxes_o"]):
            raise HoipipeError(
                f"{path}: {name} has {len(entry['hoi'])} in `hoi`, but {len(entry['boxes_h'])} in "
                f"`boxes_h` and {len(entry['boxes_o'])} in `boxes_o`; each class needs both boxes"
            )


def _same_names(names: Iterable[str], others: Iterable[str]) -> bool:
    return list(map(normalise_name, names)) == list(map(normalise_name, others))


def _check_classes(path: Path, stored: dict[str, Any], classes: np.ndarray) -> None:
    """Raise if the class numbers of an `instances_*.json` are not HICO-DET's."""
    vocabulary = hico_vocabulary()
    tables = {"objects": vocabulary.objects, "verbs": [verb for verb, _ in vocabulary.actions]}
    agree = [_same_names(stored.get(key, names), names) for key, names in tables.items()]
    combinations = np.array(vocabulary.combinations)
    if "correspondence" in stored:
        rows = [
            [number, category, verb]
            for number, (verb, category) in enumerate(combinations.tolist())
        ]
        agree.append(stored["correspondence"] == rows)
    given = [number for entry in stored["annotation"] for number in entry.get("object", ())]
    if len(given) == len(classes) > 0:  # in a file that was cut free of its tables
        same = np.equal(given, combinations[:, 1].take(classes, mode="clip"))
        agree.append(bool(same.mean() > 0.5))
    if not all(agree):
        raise HoipipeError(f"{path}: its verbs and objects are not HICO-DET's. {USE_CUSTOM}")


def read_instances(root: Path, split: str, path: Path) -> Split:
    """Read a split from `instances_<split>2015.json`, which has lists of pairs for each image."""
    stored = read_json(path, "HICO-DET labels in JSON")
    with reading(path, "HICO-DET labels"):
        _check_lists(path, stored)
        entries = stored["annotation"]
        classes = np.array([number for entry in entries for number in entry["hoi"]], int)
        _check_classes(path, stored, classes)
        instances, triplets = _labels_of_pairs(
            image=np.repeat(np.arange(len(entries)), [len(entry["hoi"]) for entry in entries]),
            classes=classes,
            humans=[box for entry in entries for box in entry["boxes_h"]],
            targets=[box for entry in entries for box in entry["boxes_o"]],
        )
        return _split(root, split, stored["filenames"], stored["size"], instances, triplets)


def read_qpic_hicodet(root: Path, split: str, path: Path) -> Split:
    """Read a split from PPDM's and QPIC's `trainval_hico.json` or `test_hico.json`."""
    vocabulary = hico_vocabulary()
    verbs = {number + 1: number for number in range(len(vocabulary.actions))}
    names, instances, triplets = read_ppdm(path, vocabulary, verbs)
    # PPDM's test file counts pixels from 1, and its training file from 0.
    base = 1 if split == "test" else 0
    instances = replace(instances, box=boxes.from_inclusive(instances.box, base))
    # The test file leaves out the images with no visible pair, where false positives count too.
    complete = sorted({*names, *hico_empty_test_images()})
    if split == "test" and len(complete) == TEST_IMAGES and names == sorted(names):
        row = positions(names, complete)
        instances = replace(instances, image=row[instances.image])
        triplets = replace(triplets, image=row[triplets.image])
        names = complete
    with reading(path, "PPDM or QPIC labels"):
        return _split(root, split, names, sizes=None, instances=instances, triplets=triplets)


LAYOUTS = (
    Layout(
        f"{RELEASE}/anno_bbox.mat", read_official_hicodet, ("train", "test"), parse_official_hicodet
    ),
    Layout("anno_bbox.mat", read_official_hicodet, ("train", "test"), parse_official_hicodet),
    Layout("instances_*2015.json", read_instances),
    Layout("annotations/trainval_hico.json", read_qpic_hicodet, ("train",)),
    Layout("annotations/test_hico.json", read_qpic_hicodet, ("test",)),
)
