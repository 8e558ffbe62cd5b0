"""`hoipipe.Result`: one image's predictions, from which `predict` makes its table, pictures and page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from hoipipe.data.arrays import Record
from hoipipe.data.images.image_sources import ImageInMemory, ImageSource
from hoipipe.data.images.video_frames import VideoFrame
from hoipipe.data.verbs.verb_lists import posture_of
from hoipipe.data.vocabulary import NO_INTERACTION, PERSON, Vocabulary, normalise_name
from hoipipe.pipeline.output.drawing import draw
from hoipipe.pipeline.output.triplet import Box, Triplet
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.select import SELECTION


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
    # The triplets that tell a reader something, which the terminal, the pictures and the page show.
    shown: list[Triplet] = field(repr=False, compare=False)
    source: ImageSource = field(repr=False, compare=False)  # of its pixels
    checksum: str = field(repr=False, compare=False)  # of the content that the model saw
    frame: int | None = None  # of a video, from 0
    time: float | None = None  # in seconds from its start

    @classmethod
    def of(
        cls,
        images: ImageSet,
        row: int,
        records: Mapping[str, Record],
        is_learned: bool,
        min_score: float,
    ) -> Self:
        """Make the result of the image at `row`, from its records of `selection` and `predictions`.

        `is_learned` says that the model was trained on the image.
        """
        vocabulary = images.labels.vocabulary
        name = images.labels.images.name[row]
        source = images.labels.images.source[row]
        path = source.path(name)
        moment = source.moment if isinstance(source, VideoFrame | ImageInMemory) else None
        if isinstance(source, VideoFrame):
            name, path = source.video_name, source.video
        elif isinstance(source, ImageInMemory):
            path = source.file
        frame, time = (moment.frame, moment.time) if moment else (None, None)

        instances = _instances(records[SELECTION], vocabulary)
        found = _best_first(records["predictions"], instances, vocabulary, min_score)
        shown = _worth_showing(found, vocabulary)
        people, objects = _number_instances([*shown, *found], instances)
        triplets = {}
        for interaction in found:
            target = None if interaction.target is None else instances[interaction.target]
            triplets[interaction] = Triplet(
                image=name,
                verb=interaction.verb,
                role=interaction.role,
                object=target and target.category,
                score=interaction.score,
                human_box=instances[interaction.human].box,
                object_box=target and target.box,
                person=people[interaction.human],
                object_number=None if interaction.target is None else objects[interaction.target],
                frame=frame,
                time=time,
                model_learned_image=is_learned,
            )
        facts = images.facts[row]
        assert facts
        return cls(
            name=name,
            path=path,
            size=(facts.width, facts.height),
            instances=[
                instance._replace(person=people.get(index))
                for index, instance in enumerate(instances)
            ],
            triplets=[triplets[interaction] for interaction in found],
            shown=[triplets[interaction] for interaction in shown],
            source=source,
            checksum=facts.checksum,
            frame=frame,
            time=time,
        )

    @property
    def image(self) -> Image.Image:
        """The image, upright and in RGB."""
        return self.source.load(self.name, upright=True)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return a dict of plain JSON values per triplet: its fields, numbers and place in a video.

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
        """Draw a new picture with the people linked to their objects, as the `predict` command does."""
        return draw(self.image, self.shown)


class _Interaction(NamedTuple):
    """A predicted triplet, whose person and object are rows of the image's instances."""

    human: int
    target: int | None
    verb: str
    role: str
    score: float


def _instances(selection: Record, vocabulary: Vocabulary) -> list[Instance]:
    """Return the selected boxes, with their categories as the vocabulary spells them."""
    index = vocabulary.object_index
    columns = (selection[name].tolist() for name in ("box", "category", "score"))
    return [
        Instance(tuple(box), vocabulary.objects[index[category]], score)
        for box, category, score in zip(*columns, strict=True)
        if category in index
    ]


def _best_first(
    predictions: Record, instances: list[Instance], vocabulary: Vocabulary, min_score: float
) -> list[_Interaction]:
    """Return the predictions from `min_score` up, best first, matched to instances by their boxes.

    A box that no instance has is added to `instances`, with no score. That happens if the cache kept the
    predictions, and their boxes were detected again on a device that rounds otherwise.
    """
    rows: dict[tuple[str, Box], int] = {}
    for row, instance in enumerate(instances):
        rows.setdefault((instance.category, instance.box), row)

    def row_of(category: str, box: Box) -> int:
        if (category, box) not in rows:
            rows[category, box] = len(instances)
            instances.append(Instance(box, category, np.nan))
        return rows[category, box]

    order = np.argsort(-predictions["score"], kind="stable")
    order = order[predictions["score"][order] >= min_score]
    names = ("action", "category", "score", "human_box", "object_box")
    columns = (predictions[name][order].tolist() for name in names)
    found = []
    for action, category, score, human_box, object_box in zip(*columns, strict=True):
        human = row_of(PERSON, tuple(human_box))
        target = row_of(vocabulary.objects[category], tuple(object_box)) if category >= 0 else None
        verb, role = vocabulary.actions[action]
        found.append(_Interaction(human, target, verb, role, score))
    return found


def _in_one_posture(found: Sequence[_Interaction]) -> list[_Interaction]:
    """Keep only each person's best-scoring posture. `found` must be sorted best first."""
    best: dict[int, str] = {}
    kept = []
    for interaction in found:
        posture = posture_of(interaction.verb, interaction.role)
        if not posture or best.setdefault(interaction.human, posture) == posture:
            kept.append(interaction)
    return kept


def _worth_showing(found: Sequence[_Interaction], vocabulary: Vocabulary) -> list[_Interaction]:
    """Drop the interactions that tell a reader nothing. `found` must be sorted best first.

    A person's verb with no object is kept once, and not at all if they also do it with an object.
    A verb such as "hold" or "look" says nothing without its object, nor does HICO-DET's "no interaction".
    """
    found = _in_one_posture(found)
    said = {
        (interaction.human, interaction.verb)
        for interaction in found
        if interaction.target is not None
    }
    kept = []
    for interaction in found:
        if normalise_name(interaction.verb) == normalise_name(NO_INTERACTION):
            continue
        statement = (interaction.human, interaction.verb)
        says_nothing_alone = interaction.verb in vocabulary.transitive_verbs or statement in said
        if interaction.target is not None or not says_nothing_alone:
            said.add(statement)
            kept.append(interaction)
    return kept


def _number_instances(
    found: Sequence[_Interaction], instances: Sequence[Instance]
) -> tuple[dict[int, int], dict[int, int]]:
    """Return the people's and the objects' numbers by row: from 1, as they first come in `found`.

    A person who is an object keeps their number as a person.
    """

    def numbered(rows: Iterable[int]) -> dict[int, int]:
        return {row: number for number, row in enumerate(dict.fromkeys(rows), 1)}

    is_person = [instance.category == PERSON for instance in instances]
    targets = [interaction.target for interaction in found if interaction.target is not None]
    in_order = [*(interaction.human for interaction in found), *targets, *range(len(instances))]
    people = numbered(row for row in in_order if is_person[row])
    return people, numbered(row for row in targets if not is_person[row]) | people
