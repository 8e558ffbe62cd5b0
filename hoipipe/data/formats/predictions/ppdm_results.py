"""HICO-DET results in the JSON of PPDM, CDN and GEN-VLKT, which differ in how they number classes."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.arrays import looked_up, take_or
from hoipipe.data.benchmarks import coco_categories, hico_vocabulary
from hoipipe.data.boxes import from_inclusive
from hoipipe.data.checks.names import check_class_numbers
from hoipipe.data.formats.joining import image_rows, to_table
from hoipipe.data.formats.linked_boxes import LinkedBoxes
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.errors import HoipipeError, OtherImagesError

UNSTATED = -(2**40)  # in place of a category_id that a box lacks
NUMPY_SCALAR = re.compile(r"np\.\w+\(")
Fault = tuple[np.ndarray, Callable[[int], str]]  # a mask of pairs, and the words for one of them


@dataclass(frozen=True)
class ToolNumbering:
    """One tool's numbering of objects and verbs. `objects` has its ids for COCO's 80, person first.

    `first_verb` is the id of the first verb. If it is None, a pair's `category_id` is its class.
    """

    tool: str
    objects: tuple[int, ...]
    first_verb: int | None


def _numberings() -> dict[str, ToolNumbering]:
    """Return each tool's numbering, by its value of `score.numbering`."""
    return {
        "ppdm": ToolNumbering("PPDM", tuple(coco_categories()), first_verb=1),
        "cdn": ToolNumbering("CDN", tuple(range(80)), first_verb=0),
        "genvlkt": ToolNumbering("GEN-VLKT", tuple(range(80)), first_verb=None),
    }


@dataclass(frozen=True)
class _Reading:
    """A file's pairs as interpreted under one numbering. The arrays have a value per pair."""

    numbering: ToolNumbering
    subject_number: np.ndarray
    object_number: np.ndarray
    pair_number: np.ndarray
    score: np.ndarray

    @cached_property
    def is_mostly_unstated(self) -> bool:
        """Whether most objects lack a `category_id`, as happens only in GEN-VLKT's files."""
        return bool(2 * (self.object_number == UNSTATED).sum() >= len(self.score))

    @cached_property
    def _box_category(self) -> np.ndarray:
        rows = hico_vocabulary().object_positions(coco_categories().values()).tolist()
        return looked_up(self.object_number, dict(zip(self.numbering.objects, rows, strict=True)))

    @cached_property
    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's action and category in HICO-DET's vocabulary; -1 for an invalid number."""
        vocabulary = hico_vocabulary()
        first_verb = self.numbering.first_verb
        count = len(vocabulary.combinations if first_verb is None else vocabulary.actions)
        number = self.pair_number - (first_verb or 0)
        number[(number < 0) | (number >= count)] = -1
        if first_verb is not None:
            return number, self._box_category
        action, category = take_or(np.array(vocabulary.combinations), number, absent=-1).T
        return action, category

    def _unknown_number(self, row: int) -> str:
        first = self.numbering.first_verb
        known = "classes, 0 to 599" if first is None else f"verbs, {first} to {first + 116}"
        return f"category_id {self.pair_number[row]} is none of {self.numbering.tool}'s {known}"

    def _unknown_object(self, row: int) -> str:
        number = self.object_number[row]
        if number == UNSTATED:
            return "its object has no category_id, though others have"
        if self.is_mostly_unstated:
            return "its object has a category_id, though most have none"
        if self.numbering.first_verb is None:
            return (
                f"its object's category_id, {number}, is not that of class {self.pair_number[row]}"
            )
        return f"its object's category_id, {number}, is none of {self.numbering.tool}'s"

    def _no_class(self, row: int) -> str:
        vocabulary = hico_vocabulary()
        action, category = self.classes
        return (
            f"in {self.numbering.tool}'s numbering it is '{vocabulary.actions[action[row]][0]} "
            f"{vocabulary.objects[category[row]]}', which is no class, and so are most pairs. "
            f"Verbs must count from {self.numbering.first_verb}"
        )

    @cached_property
    def faults(self) -> list[Fault]:
        """The evidence against this numbering. CDN's pairs of no class have score 0, and are allowed."""
        action, category = self.classes
        person = self.numbering.objects[0]
        wrong_object = category < 0
        if self.numbering.first_verb is None:
            is_at_odds = self.is_mostly_unstated | (self._box_category != category)
            wrong_object = (self.object_number != UNSTATED) & is_at_odds
        no_class = ~hico_vocabulary().declared[category, action] & (self.score > 0)
        mostly_no_class = 2 * self.score[no_class].sum() > self.score.clip(0).sum()
        return [
            (
                (self.subject_number != person) & (self.subject_number != UNSTATED),
                lambda row: (
                    f"its subject's category_id is {self.subject_number[row]}, and in "
                    f"{self.numbering.tool}'s numbering a person's is {person}"
                ),
            ),
            (action < 0, self._unknown_number),
            (wrong_object, self._unknown_object),
            (no_class & mostly_no_class, self._no_class),
        ]

    @property
    def misfits(self) -> tuple[int, ...]:
        """The number of pairs with each of the `faults`, the most telling first."""
        return tuple(int(mask.sum()) for mask, _ in self.faults)


def _from_repr(path: Path, text: str) -> Any:
    """Parse the Python repr of `preds` that CDN and GEN-VLKT store, as JSON. It is never executed."""
    text = NUMPY_SCALAR.sub("", text).replace(")", "").replace("'", '"').replace("nan", "NaN")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        entry = text.count('"filename"', 0, error.pos)
        near = text[max(error.pos - 30, 0) : error.pos + 30]
        raise HoipipeError(
            f"{path}, entry {max(entry, 1)}: holds more than plain lists, dicts and numbers, or is "
            f"cut off, at {near!r}"
        ) from None


def _readings(linked: LinkedBoxes, score: np.ndarray, chosen: str) -> dict[str, _Reading]:
    """Interpret the pairs under the `chosen` numbering, or for `auto` under each that may apply."""
    stated = [UNSTATED if n is None else n for n in linked.boxes.optional("category_id")]
    numbers = linked.boxes.as_whole_numbers(stated, "category_id", quoted=True)
    columns = numbers[linked.human], numbers[linked.target], linked.verb, score
    readings = {name: _Reading(numbering, *columns) for name, numbering in _numberings().items()}
    if chosen == "auto" and readings["genvlkt"].is_mostly_unstated:
        chosen = "genvlkt"
    return readings if chosen == "auto" else {chosen: readings[chosen]}


def _fitting_reading(path: Path, linked: LinkedBoxes, score: np.ndarray, chosen: str) -> _Reading:
    """Return the only interpretation with no fault. If none fits, raise the nearest one's fault."""
    readings = _readings(linked, score, chosen)
    fitting = [name for name, reading in readings.items() if not any(reading.misfits)]
    if len(fitting) > 1:
        tools = " and ".join(f"{readings[name].numbering.tool}'s" for name in fitting)
        choices = " or ".join(f"--set score.numbering={name}" for name in fitting)
        raise HoipipeError(
            f"{path}: both {tools} numbering of classes fit it; choose with {choices}"
        )
    nearest = min(readings.values(), key=lambda reading: (reading.misfits[0], sum(reading.misfits)))
    for mask, cause in nearest.faults:
        linked.pairs.refuse(mask, cause)
    return nearest


def read_ppdm_results(path: Path, stored: Any, split: Split, numbering: str) -> TripletTable:
    """Read a file's parsed content. `numbering` is the value of `score.numbering`.

    Boxes are pixel-inclusive from 0, as these tools hand them to the official evaluator.
    """
    if isinstance(stored, str):
        stored = _from_repr(path, stored)
    if isinstance(stored, dict):
        stored = stored.get("preds")
    linked = LinkedBoxes.of(path, stored, "predictions", "hoi_prediction")
    pairs = linked.pairs
    pairs.refuse(linked.target < 0, lambda _: "its object_id is -1, but every class has an object")
    images = image_rows(linked.names, split)
    if (images < 0).any():
        entry = int(images.argmin())
        raise OtherImagesError(
            f"{path}, entry {entry + 1}: {linked.names[entry]!r} is no image of {split.name}"
        )
    score = pairs.numbers("score", quoted=True)
    reading = _fitting_reading(path, linked, score, numbering)
    action, category = reading.classes
    box = from_inclusive(linked.box)
    predictions = ScoredTriplets(
        image=images[pairs.parent],
        action=action,
        category=category,
        score=score,
        human_box=box[linked.human],
        object_box=box[linked.target],
    )
    check_class_numbers(path, split, predictions)
    table = to_table(predictions, split.images.name, split.vocabulary)
    return table.from_file(path, pairs.location, f"{reading.numbering.tool}'s JSON")
