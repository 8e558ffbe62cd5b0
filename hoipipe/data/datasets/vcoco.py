"""V-COCO in its three layouts: official, QPIC's, and `instances_vcoco_*.json`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import object_array, positions
from hoipipe.data.benchmarks import VCOCO
from hoipipe.data.datasets.layout import Layout
from hoipipe.data.datasets.ppdm import read_ppdm
from hoipipe.data.files import file_version, read_json
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.published_lists import coco_categories, vcoco_vocabulary
from hoipipe.data.split import Images, LabelledInstances, LabelledTriplets, Split, link_pairs
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError, reading

INSTANCES = "instances_vcoco_all_2014.json"
DOWNLOAD = (
    "Clone https://github.com/s-gupta/v-coco there and follow its README, so that it holds "
    f"data/vcoco/vcoco_<split>.json, data/{INSTANCES} and COCO's images in "
    "coco/images/train2014 and coco/images/val2014."
)
IMAGE_HOMES = ("coco/images", "images", "mscoco2014", "coco", ".")


def image_number(name: str) -> int:
    """The id in a benchmark's file name, such as `COCO_val2014_000000000294.jpg`."""
    return int(name.rpartition("_")[2].partition(".")[0])


def _images(root: Path, split: str, names: Sequence[str], sizes: Any, numbers: Any) -> Images:
    years = ["train2014" if "train2014" in name else "val2014" for name in names]
    folders = {}
    for year in set(years):
        choices = [root / home / year for home in IMAGE_HOMES]
        folders[year] = ImageFolder(
            next((folder for folder in choices if folder.is_dir()), choices[0])
        )
    return Images.listed(split, names, [folders[year] for year in years], sizes, numbers)


@lru_cache(maxsize=1)
def _coco_file(path: Path, _version: tuple[int | str, ...]) -> Any:
    return read_json(path, "COCO instances in JSON")


def _read_instances(
    root: Path, split: str, ids: list[int]
) -> tuple[Images, LabelledInstances, list[int]]:
    """The COCO boxes of these images, cleaned as the official evaluator does, and their ids."""
    path = root / "data" / INSTANCES
    with reading(path, "COCO instances in JSON"):
        coco = _coco_file(path, file_version(path))
        known = {entry["id"]: entry for entry in coco["images"]}
        if absent := [number for number in ids if number not in known]:
            raise HoipipeError(
                f"{path}: lacks {len(absent)} images of {split}, such as {absent[0]}"
            )
        entries = [known[number] for number in ids]
        sizes = [(entry["width"], entry["height"]) for entry in entries]
        images = _images(root, split, [entry["file_name"] for entry in entries], sizes, ids)
        row = {number: position for position, number in enumerate(ids)}
        notes = [n for n in coco["annotations"] if n["image_id"] in row and n.get("ignore") != 1]
        image = np.array([row[note["image_id"]] for note in notes], int)
        raw = np.array([note["bbox"] for note in notes], np.float64).reshape(-1, 4)
        raw[:, 2:] = np.maximum(raw[:, 2:] - 1, 0)
        inclusive = np.clip(boxes.from_xywh(raw), 0, np.tile(images.size[image] - 1, 2))
        names = vcoco_vocabulary().object_positions(c["name"] for c in coco["categories"])
        category = dict(zip((c["id"] for c in coco["categories"]), names.tolist(), strict=True))
        instances = LabelledInstances(
            image,
            boxes.from_inclusive(inclusive),
            np.array([category[note["category_id"]] for note in notes], int),
            np.zeros(len(notes), bool),
            np.array([note.get("iscrowd", 0) for note in notes], bool),
            object_array([note.get("segmentation") or None for note in notes]),
            object_array([note.get("keypoints") for note in notes]),
        )
        if (instances.category < 0).any():
            raise ValueError("it has a category that COCO does not")
        sound = (inclusive[:, 2:] > inclusive[:, :2]).all(1)
        sound &= np.array([note["area"] > 0 for note in notes], bool)
        keep = np.flatnonzero(sound)[np.argsort(image[sound], kind="stable")]
        return images, instances[keep], [notes[position]["id"] for position in keep]


def read_official(root: Path, split: str, path: Path) -> Split:
    vocabulary = vcoco_vocabulary()
    records = read_json(path, "V-COCO labels in JSON")
    with reading(path, "V-COCO labels"):
        ids = sorted(set(records[0]["image_id"]))
        images, instances, note_ids = _read_instances(root, split, ids)
        row = {number: position for position, number in enumerate(note_ids)}
        instances.labelled[[row[n] for n in records[0]["ann_id"] if n in row]] = True
        links = set()
        for record in records:
            roles = record["role_name"]
            cast = np.array(record["role_object_id"], int).reshape(len(roles), -1)
            actions = [vocabulary.actions.index((record["action_name"], role)) for role in roles]
            for person, *others in cast.T[np.array(record["label"]) == 1].tolist():
                if person not in row:  # its box was cleaned away
                    continue
                for action, target in zip(actions, [0, *others], strict=True):
                    if target and target not in row:
                        raise ValueError(f"annotation {target} is not in {INSTANCES}")
                    links.add((row[person], action, row[target] if target else -1))
    human, action_of, target_of = np.array(sorted(links), int).reshape(-1, 3).T
    triplets = LabelledTriplets(instances.image[human], action_of, human, target_of)
    return Split(split, VCOCO, vocabulary, images, instances, triplets)


def _unofficial(
    root: Path, split: str, names: list[str], boxed: LabelledInstances, links: LabelledTriplets
) -> Split:
    """Add an agent triplet per person and verb, and mark the people who act as labelled."""
    vocabulary = vcoco_vocabulary()
    agent = vocabulary.action_positions((verb, "agent") for verb, _ in vocabulary.actions)
    rows = np.stack([links.human, links.action, links.object], 1)
    alone = np.stack([links.human, agent[links.action], np.full(len(links), -1)], 1)
    rows = np.concatenate([rows[~vocabulary.agent[links.action]], alone])
    human, action, target = rows[np.unique(rows[:, :2], axis=0, return_index=True)[1]].T
    return Split(
        split,
        VCOCO,
        vocabulary,
        _images(root, split, names, None, [image_number(name) for name in names]),
        replace(boxed, labelled=np.isin(np.arange(len(boxed)), human)),
        LabelledTriplets(boxed.image[human], action, human, target),
        lacks=f"data/vcoco/vcoco_{split}.json and data/{INSTANCES}",
    )


def read_qpic(root: Path, split: str, path: Path) -> Split:
    vocabulary = vcoco_vocabulary()
    with_roles = {verb for verb, role in vocabulary.actions if role != "agent"}
    verbs = [
        number
        for number, (verb, role) in enumerate(vocabulary.actions)
        if role != "agent" or verb not in with_roles
    ]
    names, instances, triplets = read_ppdm(path, vocabulary, dict(enumerate(verbs)))
    with reading(path, "QPIC's V-COCO labels"):
        return _unofficial(root, split, names, instances, triplets)


def read_pairs(root: Path, split: str, path: Path) -> Split:
    vocabulary = vcoco_vocabulary()
    stored = read_json(path, "V-COCO pairs in JSON")
    with reading(path, "V-COCO pairs"):
        notes = stored["annotations"]
        actions = positions((tuple(name.split()) for name in stored["classes"]), vocabulary.actions)
        action = actions[[number for note in notes for number in note["actions"]]]
        numbers = [number for note in notes for number in note["objects"]]
        category = vocabulary.object_positions(stored["objects"])[numbers]
        if (action < 0).any() or (category < 0).any():
            raise ValueError("it has an action or a category that V-COCO does not")
        instances, triplets = link_pairs(
            np.repeat(np.arange(len(notes)), [len(note["actions"]) for note in notes]),
            action,
            category,
            np.array([box for note in notes for box in note["boxes_h"]]).reshape(-1, 4),
            np.array([box for note in notes for box in note["boxes_o"]]).reshape(-1, 4),
            list(coco_categories().values()).index(PERSON),
        )
        return _unofficial(root, split, [note["file_name"] for note in notes], instances, triplets)


LAYOUTS = (
    Layout("data/vcoco/vcoco_*.json", read_official),
    Layout("annotations/*_vcoco.json", read_qpic),
    Layout("instances_vcoco_*.json", read_pairs),
)
