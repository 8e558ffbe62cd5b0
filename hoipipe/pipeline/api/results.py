"""What a `Predictor` finds in one image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from hoipipe.data.arrays import Record
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.vocabulary import PERSON
from hoipipe.pipeline.report.drawing import draw
from hoipipe.pipeline.report.named_triplets import (
    Box,
    Triplet,
    name_triplets,
    number_people,
    worth_saying,
)
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.pipeline.runs.photo_run import in_order_from


class Instance(NamedTuple):
    """A person or an object that the head was given."""

    box: Box
    category: str
    score: float  # the detector's
    person: int | None = None  # a person's number


class NumberedTriplet(Triplet):
    """A `Triplet` that also has its `person`'s number. It unpacks and compares as any other does."""

    person: int


@dataclass(frozen=True)
class Result:
    """One image's instances, and its triplets with the best first.

    People are numbered from 1, as the `predict` command prints them: by their best triplet.
    """

    name: str  # a file's name, or the position of an image from memory
    path: Path | None
    size: tuple[int, int]  # width and height, upright
    instances: list[Instance]  # people first
    triplets: list[NumberedTriplet]
    image: Image.Image = field(repr=False, compare=False)  # upright, in RGB
    _shown: list[Triplet] = field(repr=False, compare=False)

    @classmethod
    def of(
        cls,
        name: str,
        path: Path | None,
        image: Image.Image,
        records: dict[str, Record],
        model: FinishedModel,
        min_score: float,
    ) -> Self:
        """From an image's records of scores and predictions."""
        vocabulary = model.vocabulary
        predictions = records["predictions"]
        scored = ScoredTriplets(np.zeros(len(predictions["score"]), int), **predictions)
        triplets = name_triplets(in_order_from(min_score, scored, model), [name], vocabulary)
        shown = worth_saying(triplets, vocabulary)

        scores = records["scores"]
        described = (
            scores["box"].tolist(),
            scores["category"].tolist(),
            scores["detection"].tolist(),
        )
        instances = [
            Instance(tuple(box), vocabulary.objects[category], score)
            for box, category, score in zip(*described, strict=True)
        ]
        people = [instance.box for instance in instances if instance.category == PERSON]
        numbers = number_people([*(triplet.human_box for triplet in (*shown, *triplets)), *people])
        for row, box in enumerate(people):
            instances[row] = instances[row]._replace(person=numbers[box])
        numbered = [NumberedTriplet(*triplet) for triplet in triplets]
        for triplet in numbered:
            triplet.person = numbers[triplet.human_box]
        return cls(name, path, image.size, instances, numbered, image, shown)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict per triplet, of plain JSON values: its fields and its `person`."""
        return [
            triplet._asdict()
            | {
                "human_box": list(triplet.human_box),
                "object_box": triplet.object_box and list(triplet.object_box),
                "person": triplet.person,
            }
            for triplet in self.triplets
        ]

    def plot(self) -> Image.Image:
        """A new picture with the people linked to their objects, as the `predict` command draws it."""
        return draw(self.image, self._shown)
