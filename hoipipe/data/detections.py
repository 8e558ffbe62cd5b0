"""Predicted triplets, numbered by a split's images and vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hoipipe.data.rows import Rows, positions
from hoipipe.data.split import Split
from hoipipe.data.table import Names, Table, image_name
from hoipipe.data.vocabulary import Vocabulary, plain
from hoipipe.errors import OtherImagesError, suggest


@dataclass(frozen=True)
class Detections(Rows):
    image: np.ndarray
    action: np.ndarray
    category: np.ndarray  # -1 where there is no object, or it is not named
    score: np.ndarray
    human_box: np.ndarray
    object_box: np.ndarray  # NaN where there is no object

    def table(self, images: Sequence[str] | np.ndarray, vocabulary: Vocabulary) -> Table:
        verbs, roles = (Names.of(column) for column in zip(*vocabulary.actions, strict=True))
        return Table(
            Names(self.image, list(images)),
            Names(verbs.codes[self.action], verbs.values),
            Names(roles.codes[self.action], roles.values),
            Names(self.category + 1, ["", *vocabulary.objects]),
            self.score,
            self.human_box,
            self.object_box,
        )


def _unknown_action(action: tuple[str, str], vocabulary: Vocabulary) -> str:
    verb, role = action
    if roles := [r for v, r in vocabulary.actions if plain(v) == plain(verb)]:
        return f"{verb!r} has the role {' or '.join(roles)}, not {role}"
    return f"unknown verb {verb!r}; {suggest(verb, dict(vocabulary.actions))}"


def resolve(table: Table, split: Split) -> Detections:
    """Join by name. An unknown image, verb or object is refused."""
    vocabulary, names = split.vocabulary, table.image.values
    if split.protocol != "custom":  # a benchmark's file names are unique without their folders
        names = [name.rpartition("/")[2] for name in names]
    image = positions(map(image_name, names), map(image_name, split.images.name))[table.image.codes]
    table.refuse(
        image < 0, lambda row: f"{table.image[row]!r} is no image of {split.name}", OtherImagesError
    )
    numbers, actions = table.actions()
    action = vocabulary.action_positions(actions).astype(np.int32)[numbers]
    table.refuse(action < 0, lambda row: _unknown_action(actions[numbers[row]], vocabulary))
    category = vocabulary.object_positions(table.object.values).astype(np.int32)[table.object.codes]
    if vocabulary.by_object:
        named, boxed = table.object.where(bool), ~np.isnan(table.object_box[:, 0])
        table.refuse(
            named & (category < 0),
            lambda row: (
                f"unknown object {table.object[row]!r}; {suggest(table.object[row], vocabulary.objects)}"
            ),
        )
        table.refuse(named != boxed, lambda _: "an object needs both its name and its box")
    return Detections(image, action, category, table.score, table.human_box, table.object_box)
