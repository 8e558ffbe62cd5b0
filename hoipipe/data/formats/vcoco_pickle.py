"""V-COCO's official result file: a pickled list of dicts, each about one person's box."""

import math
import pickle
from collections import defaultdict
from collections.abc import Sequence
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
NO_OBJECT = (0.0, 0.0, 0.0, 0.0)  # the box of a role that has none
NOWHERE = [-9.0, -9.0, -8.0, -8.0]  # a box that overlaps no person


def _keys(split: Split) -> list[str]:
    """What the file calls each action, such as `hold_obj`."""
    return [f"{verb}_{role}" for verb, role in split.vocabulary.actions]


def _read_rows(path: Path, split: Split) -> np.ndarray:
    """A row per prediction (N, 12): entry number, image, action, score, person's box, object's box."""
    entries = read_pickle(path, EXPECTED)
    if not isinstance(entries, list):
        raise HoipipeError(f"{path}: not {EXPECTED}")
    actions = {key: number for number, key in enumerate(_keys(split))}
    images = {number: row for row, number in enumerate(split.images.number.tolist())}
    rows: list[float] = []
    for number, entry in enumerate(entries, 1):
        try:
            image = images.get(int(entry["image_id"]))
            if image is None:
                raise OtherImagesError(
                    f"{path}, entry {number}: {entry['image_id']} is no image of {split.name}"
                )
            x1, y1, x2, y2 = map(float, entry["person_box"])
            for key, value in entry.items():
                if key in actions:
                    if key.endswith("_agent"):
                        box: Sequence[float] = NO_OBJECT
                        score = float(value)
                    else:
                        *box, score = map(float, value)
                    if len(box) != 4:
                        raise ValueError(f"{key} must be x1, y1, x2, y2, score")
                    if not math.isnan(score):  # NaN is the format's way to say "not predicted"
                        rows.extend((number, image, actions[key], score, x1, y1, x2, y2, *box))
                elif key.endswith(("_agent", "_obj", "_instr")):
                    raise ValueError(f"unknown action {key!r}; {suggest(key, actions)}")
        except KeyError as error:
            raise HoipipeError(f"{path}, entry {number}: lacks {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise HoipipeError(f"{path}, entry {number}: {error}") from None
    return np.array(rows, np.float64).reshape(-1, 12)


def read_vcoco_pickle(path: Path, split: Split) -> TripletTable:
    """Read V-COCO's official results. They name no object's category."""
    values = _read_rows(path, split)
    entry_of, image_of, action = values[:, :3].T.astype(int)
    has_object = values[:, 8:].any(1, keepdims=True)
    predictions = ScoredTriplets(
        image=image_of,
        action=action,
        category=np.full(len(values), -1),
        score=values[:, 3],
        human_box=boxes.from_inclusive(values[:, 4:8]),
        object_box=np.where(has_object, boxes.from_inclusive(values[:, 8:]), np.nan),
    )
    table = to_table(predictions, split.images.name, split.vocabulary)
    return table.from_file(path, lambda row: f"entry {entry_of[row]}")


def _no_object_value(key: str, score: float) -> float | list[float]:
    """What an entry holds under `key` for a score with no object."""
    return score if key.endswith("_agent") else [*NO_OBJECT, score]


def _fillers(predictions: ScoredTriplets, split: Split) -> list[dict[str, Any]]:
    """An entry, always wrong, for the actions that are never predicted; or none if there are none.

    The official script fails on a class with no prediction that counts.
    """
    people = split.instances[split.instances.category == split.person]
    counted_images = people.image[starts(people.image) & people.labelled]
    absent = np.setdiff1d(np.arange(len(split.vocabulary.actions)), predictions.action)
    if not (len(absent) and len(counted_images)):
        return []
    keys = [_keys(split)[action] for action in absent]
    scores = {key: _no_object_value(key, 0.0) for key in keys}
    image_id = int(split.images.number[counted_images[0]])
    return [{"image_id": image_id, "person_box": NOWHERE, **scores}]


def _entries(predictions: ScoredTriplets, split: Split) -> list[dict[str, Any]]:
    """The predictions as dicts, each with one person's box and at most one prediction per action.

    A person gets as many dicts as their busiest action needs. Tied rows keep their order.
    """
    keys = _keys(split)
    is_agent = split.vocabulary.agent.tolist()
    rows = zip(
        split.images.number[predictions.image].tolist(),
        predictions.action.tolist(),
        predictions.score.tolist(),
        boxes.to_inclusive(predictions.human_box.astype(np.float64)).tolist(),
        np.nan_to_num(boxes.to_inclusive(predictions.object_box.astype(np.float64))).tolist(),
        strict=True,
    )
    entries: list[dict[str, Any]] = []
    places_of_person: dict[Any, list[int]] = defaultdict(list)  # in `entries`
    last_tied: dict[Any, int] = {}  # the place of the latest row with this image, action and score
    for image, action, score, human, target in rows:
        key = keys[action]
        after = last_tied.get((image, action, score), -1)
        places = places_of_person[image, *human]
        free = (place for place in places if place > after and key not in entries[place])
        place = next(free, len(entries))
        if place == len(entries):
            entries.append({"image_id": image, "person_box": human})
            places.append(place)
        entries[place][key] = score if is_agent[action] else [*target, score]
        last_tied[image, action, score] = place
    return entries


def write_vcoco_pickle(path: Path, predictions: ScoredTriplets, split: Split) -> None:
    """Write predictions as the pickle that V-COCO's evaluator reads. Every dict has every action."""
    entries = _entries(predictions, split) + _fillers(predictions, split)
    not_predicted = {key: _no_object_value(key, math.nan) for key in _keys(split)}
    write_whole(path, pickle.dumps([not_predicted | entry for entry in entries], protocol=2))
