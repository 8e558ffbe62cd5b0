"""V-COCO in its three layouts: official, QPIC's, and `instances_vcoco_*.json`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import object_array, positions
from hoipipe.data.benchmarks import VCOCO, coco_categories, vcoco_vocabulary
from hoipipe.data.datasets.layout import Layout, read_ppdm
from hoipipe.data.files import file_version, read_json
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, LabelledInstances, LabelledTriplets, Split, link_pairs
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError, reading

INSTANCES = "instances_vcoco_all_2014.json"
COMPANIONS = (f"data/{INSTANCES}",)
DOWNLOAD = (
    "Clone https://github.com/s-gupta/v-coco there and follow its README, so that it holds "
    f"data/vcoco/vcoco_<split>.json, data/{INSTANCES} and COCO's images in "
    "coco/images/train2014 and coco/images/val2014."
)
IMAGE_FOLDERS = ("coco/images", "images", "mscoco2014", "coco", ".")


def image_number(name: str) -> int:
    """Return the image id in a benchmark's file name, such as `COCO_val2014_000000000294.jpg`."""
    return int(name.rpartition("_")[2].partition(".")[0])


def _images(root: Path, split: str, names: Sequence[str], sizes: Any, numbers: Any) -> Images:
    """List the named images, each in the folder of the COCO subset that its name gives."""
    subsets = ["train2014" if "train2014" in name else "val2014" for name in names]
    folders = {}
    for subset in set(subsets):
        choices = [root / parent / subset for parent in IMAGE_FOLDERS]
        folder = next((choice for choice in choices if choice.is_dir()), choices[0])
        folders[subset] = ImageFolder(folder)
    sources = [folders[subset] for subset in subsets]
    return Images.listed(split, names, sources, sizes=sizes, numbers=numbers)


@lru_cache(maxsize=1)
def _coco_file(path: Path, _version: tuple[int | str, ...]) -> Any:
    return read_json(path, "COCO instances in JSON")


def _clean_instances(
    coco: dict[str, Any], ids: list[int], sizes: np.ndarray
) -> tuple[LabelledInstances, list[int]]:
    """Return the images' boxes, cleaned as the official evaluator does, and their annotation ids."""
    row_of = {number: row for row, number in enumerate(ids)}
    entries = [
        entry
        for entry in coco["annotations"]
        if entry["image_id"] in row_of and entry.get("ignore") != 1
    ]
    image = np.array([row_of[entry["image_id"]] for entry in entries], int)
    xywh = np.array([entry["bbox"] for entry in entries], np.float64).reshape(-1, 4)
    xywh[:, 2:] = np.maximum(xywh[:, 2:] - 1, 0)
    inclusive = np.clip(boxes.from_xywh(xywh), 0, np.tile(sizes[image] - 1, 2))
    categories = vcoco_vocabulary().object_positions(entry["name"] for entry in coco["categories"])
    category_ids = [entry["id"] for entry in coco["categories"]]
    category_of = dict(zip(category_ids, categories.tolist(), strict=True))
    instances = LabelledInstances(
        image=image,
        box=boxes.from_inclusive(inclusive),
        category=np.array([category_of[entry["category_id"]] for entry in entries], int),
        labelled=np.zeros(len(entries), bool),
        crowd=np.array([entry.get("iscrowd", 0) for entry in entries], bool),
        outline=object_array([entry.get("segmentation") or None for entry in entries]),
        pose=object_array([entry.get("keypoints") for entry in entries]),
    )
    if (instances.category < 0).any():
        raise ValueError("it has a category that COCO does not")
    valid = (inclusive[:, 2:] > inclusive[:, :2]).all(1)
    valid &= np.array([entry["area"] > 0 for entry in entries], bool)
    kept = np.flatnonzero(valid)[np.argsort(image[valid], kind="stable")]
    return instances[kept], [entries[row]["id"] for row in kept]


def _read_instances(
    root: Path, split: str, ids: list[int]
) -> tuple[Images, LabelledInstances, list[int]]:
    """Read the COCO images with these ids, their boxes, and the boxes' annotation ids."""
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
        names = [entry["file_name"] for entry in entries]
        images = _images(root, split, names, sizes, ids)
        instances, annotation_ids = _clean_instances(coco, ids, images.size)
        return images, instances, annotation_ids


def _triplets_of_verb(
    record: dict[str, Any], row_of: dict[int, int]
) -> Iterator[tuple[int, int, int]]:
    """Yield (human, action, object) from one verb's record. `row_of` maps annotation ids to rows."""
    roles = record["role_name"]  # the agent comes first
    role_ids = np.array(record["role_object_id"], int).reshape(len(roles), -1)  # 0 for no object
    actions = [vcoco_vocabulary().actions.index((record["action_name"], role)) for role in roles]
    positive = np.array(record["label"]) == 1
    for person, *objects in role_ids.T[positive].tolist():
        if person not in row_of:  # its box was cleaned away
            continue
        for action, target in zip(actions, [0, *objects], strict=True):
            if target and target not in row_of:
                raise ValueError(f"annotation {target} is not in {INSTANCES}")
            yield row_of[person], action, row_of[target] if target else -1


def read_official_vcoco(root: Path, split: str, path: Path) -> Split:
    """Read a split from the official `vcoco_<split>.json`, with its boxes from COCO's annotations."""
    records = read_json(path, "V-COCO labels in JSON")
    with reading(path, "V-COCO labels"):
        ids = sorted(set(records[0]["image_id"]))
        images, instances, annotation_ids = _read_instances(root, split, ids)
        row_of = {number: row for row, number in enumerate(annotation_ids)}
        annotated_people = [row_of[number] for number in records[0]["ann_id"] if number in row_of]
        instances.labelled[annotated_people] = True
        rows = {triplet for record in records for triplet in _triplets_of_verb(record, row_of)}
    human, action, target = np.array(sorted(rows), int).reshape(-1, 3).T
    return Split(
        name=split,
        benchmark=VCOCO,
        vocabulary=vcoco_vocabulary(),
        images=images,
        instances=instances,
        triplets=LabelledTriplets(instances.image[human], action, human, target),
    )


def _unofficial(
    root: Path,
    split: str,
    names: list[str],
    instances: LabelledInstances,
    triplets: LabelledTriplets,
) -> Split:
    """Build a V-COCO split from unofficial labels, which list only pairs.

    Each person gets an agent triplet per verb, and the people who act are marked as labelled.
    """
    vocabulary = vcoco_vocabulary()
    agent_action = vocabulary.action_positions((verb, "agent") for verb, _ in vocabulary.actions)
    given = np.stack([triplets.human, triplets.action, triplets.object], 1)
    alone = np.stack([triplets.human, agent_action[triplets.action], np.full(len(triplets), -1)], 1)
    rows = np.concatenate([given[~vocabulary.agent[triplets.action]], alone])
    one_per_person_and_action = np.unique(rows[:, :2], axis=0, return_index=True)[1]
    human, action, target = rows[one_per_person_and_action].T
    numbers = [image_number(name) for name in names]
    return Split(
        name=split,
        benchmark=VCOCO,
        vocabulary=vocabulary,
        images=_images(root, split, names, sizes=None, numbers=numbers),
        instances=replace(instances, labelled=np.isin(np.arange(len(instances)), human)),
        triplets=LabelledTriplets(instances.image[human], action, human, target),
        lacks=f"data/vcoco/vcoco_{split}.json and data/{INSTANCES}",
    )


def read_qpic_vcoco(root: Path, split: str, path: Path) -> Split:
    """Read a split from QPIC's `<split>_vcoco.json`."""
    vocabulary = vcoco_vocabulary()
    with_roles = {verb for verb, role in vocabulary.actions if role != "agent"}
    # QPIC numbers the roles with an object, and the agent of each verb that has no such role.
    actions = [
        number
        for number, (verb, role) in enumerate(vocabulary.actions)
        if role != "agent" or verb not in with_roles
    ]
    names, instances, triplets = read_ppdm(path, vocabulary, dict(enumerate(actions)))
    with reading(path, "QPIC's V-COCO labels"):
        return _unofficial(root, split, names, instances, triplets)


def read_pairs(root: Path, split: str, path: Path) -> Split:
    """Read a split from `instances_vcoco_<split>.json`, which has lists of pairs for each image."""
    vocabulary = vcoco_vocabulary()
    stored = read_json(path, "V-COCO pairs in JSON")
    with reading(path, "V-COCO pairs"):
        entries = stored["annotations"]
        actions = positions((tuple(name.split()) for name in stored["classes"]), vocabulary.actions)
        action = actions[[number for entry in entries for number in entry["actions"]]]
        object_numbers = [number for entry in entries for number in entry["objects"]]
        category = vocabulary.object_positions(stored["objects"])[object_numbers]
        if (action < 0).any() or (category < 0).any():
            raise ValueError("it has an action or a category that V-COCO does not")
        instances, triplets = link_pairs(
            image=np.repeat(np.arange(len(entries)), [len(entry["actions"]) for entry in entries]),
            action=action,
            category=category,
            humans=np.array([box for entry in entries for box in entry["boxes_h"]]).reshape(-1, 4),
            targets=np.array([box for entry in entries for box in entry["boxes_o"]]).reshape(-1, 4),
            person=list(coco_categories().values()).index(PERSON),
        )
        names = [entry["file_name"] for entry in entries]
        return _unofficial(root, split, names, instances, triplets)


LAYOUTS = (
    Layout("data/vcoco/vcoco_*.json", read_official_vcoco),
    Layout("annotations/*_vcoco.json", read_qpic_vcoco),
    Layout("instances_vcoco_*.json", read_pairs),
)
