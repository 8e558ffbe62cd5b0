"""What a `Predictor` finds in one image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from hoipipe.data.arrays import Record
from hoipipe.data.images.image_facts import Moment
from hoipipe.data.split import ScoredTriplets
from hoipipe.data.vocabulary import PERSON
from hoipipe.pipeline.found.drawing import draw
from hoipipe.pipeline.found.named_triplets import (
    Box,
    Sighting,
    Triplet,
)
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.pipeline.runs.photo_run import in_order_from


class Instance(NamedTuple):
    """A person or an object that the head was given."""

    box: Box
    category: str
    score: float  # the detector's
    person: int | None = None  # a person's number


@dataclass(frozen=True)
class Result:
    """One image's instances, and its triplets with the best first.

    People are numbered from 1, as the `predict` command prints them: by their best triplet.
    """

    name: str  # a file's name, or the position of an image from memory
    path: Path | None
    size: tuple[int, int]  # width and height, upright
    instances: list[Instance]  # people first
    triplets: list[Triplet]
    image: Image.Image = field(repr=False, compare=False)  # upright, in RGB
    _shown: list[Triplet] = field(repr=False, compare=False)
    frame: int | None = None  # of a video, from 0
    time: float | None = None  # in seconds from its start

    @classmethod
    def of(
        cls,
        name: str,
        path: Path | None,
        moment: Moment | None,
        image: Image.Image,
        records: dict[str, Record],
        model: FinishedModel,
        is_learned: bool,
        min_score: float,
    ) -> Self:
        """From an image's records of scores and predictions. A video's frame has a `moment`."""
        vocabulary = model.vocabulary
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
        predictions = records["predictions"]
        scored = ScoredTriplets(np.zeros(len(predictions["score"]), int), **predictions)
        found = Sighting.of(
            name, moment, in_order_from(min_score, scored), vocabulary, is_learned, people
        )
        for row, box in enumerate(people):
            instances[row] = instances[row]._replace(person=found.people[box])
        return cls(
            name=name,
            path=path,
            size=image.size,
            instances=instances,
            triplets=found.triplets,
            image=image,
            _shown=found.shown,
            frame=found.frame,
            time=found.time,
        )

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict per triplet, of plain JSON values: its fields, its numbers, and its place in a video.

        `model_learned_image` is there only if it is true.
        """
        rows = []
        for triplet in self.triplets:
            row = triplet._asdict()
            row["human_box"] = list(triplet.human_box)
            row["object_box"] = triplet.object_box and list(triplet.object_box)
            if triplet.frame is None:
                del row["frame"], row["time"]
            if not triplet.model_learned_image:
                del row["model_learned_image"]
            rows.append(row)
        return rows

    def plot(self) -> Image.Image:
        """A new picture with the people linked to their objects, as the `predict` command draws it."""
        return draw(self.image, self._shown)
