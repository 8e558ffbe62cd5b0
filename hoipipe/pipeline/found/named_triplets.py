"""Triplets by name, as users get them, with the numbers of their people and objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from hoipipe.data.images.image_facts import Moment
from hoipipe.data.images.video_frames import VideoFrame
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.verbs.verb_lists import posture_of
from hoipipe.data.vocabulary import NO_INTERACTION, PERSON, Vocabulary, normalise_name

T = TypeVar("T")
Box = tuple[float, float, float, float]


class _TripletFields(NamedTuple):
    image: str
    verb: str
    role: str
    object: str | None
    score: float
    human_box: Box
    object_box: Box | None


class Triplet(_TripletFields):
    """One interaction in one photograph. It unpacks and compares as a tuple of its seven fields.

    Boxes are x1, y1, x2, y2 in pixels of the upright image. Not every action has an object. The further
    columns of `predict`'s table are attributes, which `_asdict` and `_replace` keep.
    """

    person: int = 0  # from 1, in a triplet that a model has found
    object_number: int | None = None  # if the object is a person, that person's number
    frame: int | None = None
    time: float | None = None  # in seconds
    model_learned_image: bool = False  # so that it is not scored

    def __new__(cls, *fields: Any, **named: Any) -> Self:
        """The attributes may be given by name, as `_asdict` has them."""
        attributes = {name: named.pop(name) for name in ATTRIBUTES if name in named}
        triplet = super().__new__(cls, *fields, **named)
        vars(triplet).update(attributes)
        return triplet

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | {name: getattr(self, name) for name in ATTRIBUTES}

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**(self._asdict() | changes))

    __replace__ = _replace  # for `copy.replace`


ATTRIBUTES = tuple(Triplet.__annotations__)


def _name_triplets(
    predictions: ScoredTriplets, image: str, vocabulary: Vocabulary
) -> list[Triplet]:
    """One image's predictions, which have no numbers yet."""
    triplets = []
    for row in range(len(predictions)):
        verb, role = vocabulary.actions[predictions.action[row]]
        category = predictions.category[row]
        triplets.append(
            Triplet(
                image=image,
                verb=verb,
                role=role,
                object=vocabulary.objects[category] if category >= 0 else None,
                score=float(predictions.score[row]),
                human_box=tuple(predictions.human_box[row].tolist()),
                object_box=tuple(predictions.object_box[row].tolist()) if category >= 0 else None,
            )
        )
    return triplets


def _in_one_posture(triplets: Sequence[Triplet]) -> list[Triplet]:
    """Triplets that come best first, less those that put a person in another posture than their best."""
    best: dict[Box, str] = {}
    kept = []
    for triplet in triplets:
        posture = posture_of(triplet.verb, triplet.role)
        if not posture or best.setdefault(triplet.human_box, posture) == posture:
            kept.append(triplet)
    return kept


def _worth_saying(triplets: Sequence[Triplet], vocabulary: Vocabulary) -> list[Triplet]:
    """One image's triplets, given best first, without those that tell a reader nothing.

    A person's verb with no object is kept once, and not at all if they also do it with an object.
    A verb such as "hold" or "look" says nothing without its object, nor does HICO-DET's "no interaction".
    """
    triplets = _in_one_posture(triplets)
    said = {(triplet.human_box, triplet.verb) for triplet in triplets if triplet.object}
    kept = []
    for triplet in triplets:
        if normalise_name(triplet.verb) == normalise_name(NO_INTERACTION):
            continue
        statement = (triplet.human_box, triplet.verb)
        says_nothing_alone = triplet.verb in vocabulary.transitive_verbs or statement in said
        if triplet.object or not says_nothing_alone:
            said.add(statement)
            kept.append(triplet)
    return kept


def _numbers(keys: Iterable[T]) -> dict[T, int]:
    """A number for each, from 1, in the order in which they first come."""
    return {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}


@dataclass(frozen=True)
class Sighting:
    """All that is found in one photograph, or in one frame of a video.

    `shown` are those of its `triplets` that are worth saying. People and objects are numbered by their
    best triplet, and `people` has each person's number by their box.
    """

    name: str  # the photograph's or the video's
    triplets: list[Triplet]  # best first
    shown: list[Triplet]
    people: dict[Box, int]
    frame: int | None = None
    time: float | None = None

    @classmethod
    def of(
        cls,
        name: str,
        moment: Moment | None,
        predictions: ScoredTriplets,
        vocabulary: Vocabulary,
        is_learned: bool,
        other_people: Iterable[Box] = (),
    ) -> Self:
        """From one image's predictions, best first. `other_people` get numbers even with no triplet.

        `is_learned` says that the model was trained on the image.
        """
        triplets = _name_triplets(predictions, name, vocabulary)
        shown = _worth_saying(triplets, vocabulary)
        ordered = [*shown, *triplets]
        targets = [(own.object, own.object_box) for own in ordered if own.object and own.object_box]
        acted_on = [box for category, box in targets if category == PERSON]
        people = _numbers([*(own.human_box for own in ordered), *acted_on, *other_people])
        objects = _numbers(target for target in targets if target[0] != PERSON)
        objects |= {(PERSON, box): number for box, number in people.items()}
        frame, time = (moment.frame, moment.time) if moment else (None, None)
        for triplet in triplets:
            triplet.person = people[triplet.human_box]
            triplet.frame = frame
            triplet.time = time
            triplet.model_learned_image = is_learned
            if triplet.object and triplet.object_box:
                triplet.object_number = objects[triplet.object, triplet.object_box]
        return cls(name, triplets, shown, people, frame, time)

    @property
    def title(self) -> str:
        """Its name, with its place in a video."""
        if self.time is None:
            return self.name
        return f"{self.name} at {self.time:.2f} s (frame {self.frame})"


def sightings_in(
    predictions: ScoredTriplets, split: Split, rows: np.ndarray, learned: np.ndarray
) -> list[Sighting]:
    """One for each of a split's images at `rows`, from predictions that are in the order of images.

    `learned` marks the split's images that the model was trained on.
    """
    edges = predictions.image.searchsorted(np.arange(len(split) + 1))
    sightings = []
    for row in rows.tolist():
        source = split.images.source[row]
        name, moment = split.images.name[row], None
        if isinstance(source, VideoFrame):
            name, moment = source.video_name, source.moment
        own = predictions[edges[row] : edges[row + 1]]
        sightings.append(Sighting.of(name, moment, own, split.vocabulary, bool(learned[row])))
    return sightings
