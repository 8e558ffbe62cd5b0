"""V-COCO's official result file: a pickled list of dicts, each about one person's box."""

import math
import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import starts
from hoipipe.data.files import write_whole
from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.safe_pickle import read_pickle
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, OtherImagesError, suggest

EXPECTED = "V-COCO results: a pickled list of dicts"
NOWHERE = [-9.0, -9.0, -8.0, -8.0]


def _keys(split: Split) -> list[str]:
    return [f"{verb}_{role}" for verb, role in split.vocabulary.actions]


def read_vcoco_pickle(path: Path, split: Split) -> TripletTable:
    entries = read_pickle(path, EXPECTED)
    if not isinstance(entries, list):
        raise HoipipeError(f"{path}: not {EXPECTED}")
    actions = {key: number for number, key in enumerate(_keys(split))}
    images = {number: row for row, number in enumerate(split.images.number.tolist())}
    rows: list[float] = []
    for number, entry in enumerate(entries, 1):
        try:
            if (image := images.get(int(entry["image_id"]))) is None:
                raise OtherImagesError(
                    f"{path}, entry {number}: {entry['image_id']} is no image of {split.name}"
                )
            x1, y1, x2, y2 = map(float, entry["person_box"])
            for key, value in entry.items():
                if key in actions:
                    *box, score = (
                        (0, 0, 0, 0, float(value)) if key.endswith("_agent") else map(float, value)
                    )
                    if len(box) != 4:
                        raise ValueError(f"{key} must be x1, y1, x2, y2, score")
                    if not math.isnan(score):  # NaN is the format's way to say "not predicted"
                        rows += number, image, actions[key], score, x1, y1, x2, y2, *box
                elif key.endswith(("_agent", "_obj", "_instr")):
                    raise ValueError(f"unknown action {key!r}; {suggest(key, actions)}")
        except KeyError as error:
            raise HoipipeError(f"{path}, entry {number}: lacks {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise HoipipeError(f"{path}, entry {number}: {error}") from None
    values = np.array(rows, np.float64).reshape(-1, 12)
    entry_of, image_of, action = values[:, :3].T.astype(int)
    targets = np.where(
        values[:, 8:].any(1, keepdims=True), boxes.from_inclusive(values[:, 8:]), np.nan
    )
    humans = boxes.from_inclusive(values[:, 4:8])
    found = ScoredTriplets(
        image_of, action, np.full(len(values), -1), values[:, 3], humans, targets
    )
    table = to_table(found, split.images.name, split.vocabulary)
    return table.from_file(path, lambda row: f"entry {entry_of[row]}")


def _fillers(detections: ScoredTriplets, split: Split) -> list[dict[str, Any]]:
    """The official script fails on a class with no detection that counts. This one is always wrong."""
    people = split.instances[split.instances.category == split.person]
    counted = people.image[starts(people.image) & people.labelled]
    absent = np.setdiff1d(np.arange(len(split.vocabulary.actions)), detections.action)
    if not (len(absent) and len(counted)):
        return []
    keys = [_keys(split)[action] for action in absent]
    scores = {key: 0.0 if key.endswith("_agent") else [0.0] * 5 for key in keys}
    return [{"image_id": int(split.images.number[counted[0]]), "person_box": NOWHERE, **scores}]


def write_vcoco_pickle(path: Path, detections: ScoredTriplets, split: Split) -> None:
    """A person gets as many dicts as their busiest action needs. Tied rows keep their order."""
    keys, agent = _keys(split), split.vocabulary.agent.tolist()
    humans = boxes.to_inclusive(detections.human_box.astype(np.float64)).tolist()
    targets = np.nan_to_num(boxes.to_inclusive(detections.object_box.astype(np.float64))).tolist()
    images = split.images.number[detections.image].tolist()
    entries: list[dict[str, Any]] = []
    own: dict[Any, list[int]] = defaultdict(list)
    last_tied: dict[Any, int] = {}
    columns = images, detections.action.tolist(), detections.score.tolist(), humans, targets
    for image, action, score, human, target in zip(*columns, strict=True):
        key, after, places = (
            keys[action],
            last_tied.get((image, action, score), -1),
            own[image, *human],
        )
        place = next((p for p in places if p > after and key not in entries[p]), len(entries))
        if place == len(entries):
            entries.append({"image_id": image, "person_box": human})
            places.append(place)
        entries[place][key] = score if agent[action] else [*target, score]
        last_tied[image, action, score] = place
    blank = {k: math.nan if a else [0.0] * 4 + [math.nan] for k, a in zip(keys, agent, strict=True)}
    whole = [blank | entry for entry in entries + _fillers(detections, split)]
    write_whole(path, pickle.dumps(whole, protocol=2))
