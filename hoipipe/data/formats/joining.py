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
    """Numbered triplets as a table of names. `images` are the names of their split's images."""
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
    """The message for a (verb, role) that the vocabulary lacks."""
    verb, role = action
    roles = [
        known_role
        for known_verb, known_role in vocabulary.actions
        if normalise_name(known_verb) == normalise_name(verb)
    ]
    if roles:
        return f"{verb!r} has the role {' or '.join(roles)}, not {role}"
    return f"unknown verb {verb!r}; {suggest(verb, dict(vocabulary.actions))}"


def _image_rows(table: TripletTable, split: Split) -> np.ndarray:
    """Each row's image, as a row of the split's images."""
    names = table.image.values
    if split.benchmark.published:  # its file names are unique without their folders
        names = [name.rpartition("/")[2] for name in names]
    image = positions(map(image_name, names), map(image_name, split.images.name))[table.image.codes]
    table.refuse(
        image < 0, lambda row: f"{table.image[row]!r} is no image of {split.name}", OtherImagesError
    )
    return image


def _actions(table: TripletTable, vocabulary: Vocabulary) -> np.ndarray:
    """Each row's position in the vocabulary's actions."""
    codes, actions = table.actions()
    action = vocabulary.action_positions(actions).astype(np.int32)[codes]
    table.refuse(action < 0, lambda row: _unknown_action(actions[codes[row]], vocabulary))
    return action


def _categories(table: TripletTable, vocabulary: Vocabulary) -> np.ndarray:
    """Each row's position in the vocabulary's objects, or -1. Names matter only if classes have them."""
    category = vocabulary.object_positions(table.object.values).astype(np.int32)[table.object.codes]
    if vocabulary.by_object:
        has_name = table.object.where(bool)
        has_box = ~np.isnan(table.object_box[:, 0])
        table.refuse(
            has_name & (category < 0),
            lambda row: (
                f"unknown object {table.object[row]!r}; {suggest(table.object[row], vocabulary.objects)}"
            ),
        )
        table.refuse(has_name != has_box, lambda _: "an object needs both its name and its box")
    return category


def from_table(table: TripletTable, split: Split) -> ScoredTriplets:
    """A table's triplets, numbered by a split. An unknown image, verb or object is refused."""
    return ScoredTriplets(
        image=_image_rows(table, split),
        action=_actions(table, split.vocabulary),
        category=_categories(table, split.vocabulary),
        score=table.score,
        human_box=table.human_box,
        object_box=table.object_box,
    )


def labels_table(split: Split) -> TripletTable:
    """A split's labelled triplets as a table of names, each with the score 1."""
    human_box, object_box = split.pair_boxes
    labels = split.triplets
    triplets = ScoredTriplets(
        image=labels.image,
        action=labels.action,
        category=split.object_categories,
        score=np.ones(len(labels)),
        human_box=human_box,
        object_box=object_box,
    )
    return to_table(triplets, split.images.name, split.vocabulary)
