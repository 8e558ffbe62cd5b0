"""Between triplets by name, as files hold them, and triplets by number."""

from collections.abc import Sequence

import numpy as np

from hoipipe.data.arrays import positions
from hoipipe.data.formats.triplet_table import TextColumn, TripletTable, image_name
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import Vocabulary, normalise_name
from hoipipe.errors import OtherImagesError, suggest


def to_table(
    triplets: ScoredTriplets, images: Sequence[str] | np.ndarray, vocabulary: Vocabulary
) -> TripletTable:
    """The triplets by name. `images` are the names of their split's images."""
    verbs, roles = (TextColumn.of(column) for column in zip(*vocabulary.actions, strict=True))
    return TripletTable(
        image=TextColumn(triplets.image, list(images)),
        verb=TextColumn(verbs.codes[triplets.action], verbs.values),
        role=TextColumn(roles.codes[triplets.action], roles.values),
        object=TextColumn(triplets.category + 1, ["", *vocabulary.objects]),
        score=triplets.score,
        human_box=triplets.human_box,
        object_box=triplets.object_box,
    )


def _unknown_action(action: tuple[str, str], vocabulary: Vocabulary) -> str:
    verb, role = action
    if roles := [r for v, r in vocabulary.actions if normalise_name(v) == normalise_name(verb)]:
        return f"{verb!r} has the role {' or '.join(roles)}, not {role}"
    return f"unknown verb {verb!r}; {suggest(verb, dict(vocabulary.actions))}"


def from_table(table: TripletTable, split: Split) -> ScoredTriplets:
    """Join by name. An unknown image, verb or object is refused."""
    vocabulary, names = split.vocabulary, table.image.values
    if split.benchmark.published:  # its file names are unique without their folders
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
    return ScoredTriplets(image, action, category, table.score, table.human_box, table.object_box)
