"""V-COCO's official result file: a pickled list of dicts, each about one person's box."""

import math
import pickle
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data import boxes
from hoipipe.data.arrays import starts
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.joining import numbered_images, to_table
from hoipipe.data.formats.safe_pickle import CacheTemplate
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.errors import suggest

NO_OBJECT = (0.0, 0.0, 0.0, 0.0)  # the box of a role that has none
UPT_MISSING_ROLE = (0.0, 0.0, 0.1, 0.1, 0.0)
MOST_FILLED = 100_000  # of UPT's entries, each of which implies 49 predictions
NOWHERE = [-9.0, -9.0, -8.0, -8.0]  # a box that overlaps no person


def _keys(split: Split) -> list[str]:
    """Return the file's key for each action, such as `hold_obj`."""
    return [f"{verb}_{role}" for verb, role in split.vocabulary.actions]


def _with_key(entries: Entries) -> dict[Any, list[int]]:
    """Map each key to the rows of the entries that have it."""
    rows_by_key = defaultdict(list)
    for row, entry in enumerate(entries.items):
        for key in entry:
            rows_by_key[key].append(row)
    return rows_by_key


def _stated(entries: Entries, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each explicit prediction's entry, its action, and its object box and score (N, 5)."""
    actions = {key: number for number, key in enumerate(_keys(split))}
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 5)))]
    for key, rows in _with_key(entries).items():
        if not str(key).endswith(("_agent", "_obj", "_instr")):
            continue
        if key not in actions:
            raise entries.fault(rows[0], f"unknown action {key!r}; {suggest(key, actions)}")
        having = entries.take(np.array(rows))
        values = np.zeros((len(rows), 5))
        if key.endswith("_agent"):
            values[:, 4] = having.as_numbers(having.values(key), key, finite=False)
        else:
            what = f"{key} (x1, y1, x2, y2, score)"
            values[:] = having.as_numbers(having.values(key), what, 5, finite=False)
        parts.append((np.array(rows), np.full(len(rows), actions[key]), values))
    entry, action, values = map(np.concatenate, zip(*parts, strict=True))
    return entry, action, values


def _implied(
    entry: np.ndarray, action: np.ndarray, is_template: np.ndarray, split: Split
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows like `_stated`'s for the actions that UPT's entries omit, which count as score 0."""
    lacking = np.tile(is_template[:, None], len(split.vocabulary.actions))
    lacking[entry, action] = False
    entry, action = np.nonzero(lacking)
    return entry, action, np.where(split.vocabulary.agent[action, None], 0, UPT_MISSING_ROLE)


def read_vcoco_pickle(path: Path, stored: list[Any], split: Split) -> TripletTable:
    """Read V-COCO's official results, which have no object categories."""
    entries = Entries(stored, path)
    images = numbered_images(entries, entries.whole_numbers("image_id", quoted=True), split)
    person_box = boxes.from_inclusive(entries.numbers("person_box", 4))
    is_template = np.array([type(entry) is CacheTemplate for entry in stored], bool)
    entry, action, values = _stated(entries, split)
    notes = []
    if is_template.sum() > MOST_FILLED:
        notes.append(
            "The scores of 0 that UPT's entries imply for their other actions are left out, as they "
            "are too many. They would add a little to the agent's and scenario 2's AP."
        )
    elif is_template.any():
        implied = _implied(entry, action, is_template, split)
        notes.append(
            f"{len(implied[0]):,} of them are the scores of 0 that UPT's entries imply for their other "
            "actions, which the official script counts too."
        )
        both = zip((entry, action, values), implied, strict=True)
        entry, action, values = map(np.concatenate, both)
    rows = np.flatnonzero(~np.isnan(values[:, 4]))  # NaN is the format's way to say "not predicted"
    rows = rows[np.argsort(entry[rows], kind="stable")]
    entry, values = entry[rows], values[rows]
    has_object = values[:, :4].any(1, keepdims=True)
    predictions = ScoredTriplets(
        image=images[entry],
        action=action[rows],
        category=np.full(len(rows), -1),
        score=values[:, 4],
        human_box=person_box[entry],
        object_box=np.where(has_object, boxes.from_inclusive(values[:, :4]), np.nan),
    )
    table = replace(to_table(predictions, split.images.name, split.vocabulary), notes=tuple(notes))
    form = "UPT's pickle" if is_template.any() else "V-COCO's official pickle"
    return table.from_file(path, lambda row: entries.location(entry[row]), form)


def _no_object_value(key: str, score: float) -> float | list[float]:
    """Return what an entry holds under `key` for a score with no object."""
    return score if key.endswith("_agent") else [*NO_OBJECT, score]


def _fillers(predictions: ScoredTriplets, split: Split) -> list[dict[str, Any]]:
    """Return one entry that is a false positive for every action never predicted, if there is any.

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
    """Pack predictions into dicts, each with one person's box and at most one prediction per action.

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
    entries_of_person: dict[Any, list[int]] = defaultdict(list)
    last_tied: dict[Any, int] = {}  # the entry of the latest row with this image, action and score
    for image, action, score, human, target in rows:
        key = keys[action]
        after = last_tied.get((image, action, score), -1)
        indices = entries_of_person[image, *human]
        free = (index for index in indices if index > after and key not in entries[index])
        index = next(free, len(entries))
        if index == len(entries):
            entries.append({"image_id": image, "person_box": human})
            indices.append(index)
        entries[index][key] = score if is_agent[action] else [*target, score]
        last_tied[image, action, score] = index
    return entries


def write_vcoco_pickle(path: Path, predictions: ScoredTriplets, split: Split) -> None:
    """Write predictions as the pickle that V-COCO's evaluator reads. Every dict has every action."""
    entries = _entries(predictions, split) + _fillers(predictions, split)
    not_predicted = {key: _no_object_value(key, math.nan) for key in _keys(split)}
    path.write_bytes(pickle.dumps([not_predicted | entry for entry in entries], protocol=2))
