"""Converting between triplets by name (`TripletTable`) and by a split's numbers (`ScoredTriplets`)."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from hoipipe.data.arrays import looked_up, positions
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.triplet_table import TextColumn, TripletTable, image_name
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.vocabulary import Vocabulary, normalise_name
from hoipipe.errors import OtherImagesError, counted, listing, suggest

ImageKey = str | int | float
AMBIGUOUS = -2


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _without_folders(name: str) -> Iterator[str]:
    """Yield `b/c.jpg` and `c.jpg` for `a/b/c.jpg`."""
    while name := name.partition("/")[2]:
        yield name


class ImageKeys:
    """The identifiers of a file's images: paths, with or without their suffixes, or numbers.

    If no key has a folder, an image also matches by its base name; if all have, by the end of a path.
    With `numbered_names`, a number may be a file name that lost its leading zeros, as in Ultralytics.
    """

    def __init__(self, keys: Collection[ImageKey], numbered_names: bool = True) -> None:
        self.keys = keys
        self.numbered_names = numbered_names
        self._paths = [key for key in keys if isinstance(key, str) and "/" in key]

    @cached_property
    def _by_ending(self) -> dict[str, list[ImageKey]]:
        by_ending: dict[str, list[ImageKey]] = defaultdict(list)
        for path in self._paths if len(self._paths) == len(self.keys) else ():
            for ending in _without_folders(path):
                by_ending[ending].append(path)
        return dict(by_ending)

    def of(self, name: str, number: int = -1) -> list[ImageKey]:
        """Return the keys that may mean the image with this name and benchmark id: 0, 1 or more."""
        name = image_name(name)
        spellings: list[ImageKey] = [name, _stem(name)]
        if number >= 0:
            spellings += [number, str(number)]
        if not self._paths:
            base = name.rpartition("/")[2]
            spellings += [base, _stem(base)]
            if self.numbered_names and _stem(base).isdecimal():
                spellings += [int(_stem(base)), str(int(_stem(base)))]
        for spelling in spellings:
            if spelling in self.keys:
                return [spelling]
        return self._by_ending.get(name) or self._by_ending.get(_stem(name), [])


def to_table(
    triplets: ScoredTriplets, images: Sequence[str] | np.ndarray, vocabulary: Vocabulary
) -> TripletTable:
    """Convert numbered triplets to a table of names. `images` are their split's image names."""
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
    roles = [
        known_role
        for known_verb, known_role in vocabulary.actions
        if normalise_name(known_verb) == normalise_name(verb)
    ]
    if roles:
        return f"{verb!r} has the role {' or '.join(roles)}, not {role}"
    return f"unknown verb {verb!r}; {suggest(verb, dict(vocabulary.actions))}"


def image_rows(names: Sequence[str], split: Split) -> np.ndarray:
    """Return the split's row for each image name; -1 for no match, and `AMBIGUOUS` for several."""
    names = [image_name(name) for name in names]
    if split.benchmark.published:  # its file names are unique without their folders
        names = [name.rpartition("/")[2] for name in names]
    rows = positions(names, map(image_name, split.images.name))
    if all(row >= 0 or not name for row, name in zip(rows.tolist(), names, strict=True)):
        return rows
    keys = ImageKeys(set(names) - {""})
    row_of_key: dict[ImageKey, int] = {}
    for row, (name, number) in enumerate(zip(split.images.name, split.images.number, strict=True)):
        fitting = keys.of(name, -1 if split.benchmark.reuses_image_numbers else number)
        for key in fitting:
            row_of_key[key] = row if len(fitting) == 1 and key not in row_of_key else AMBIGUOUS
    return np.array([row_of_key.get(name, -1) for name in names], np.int64)


def numbered_images(entries: Entries, numbers: np.ndarray, split: Split) -> np.ndarray:
    """Return the split's row for each entry's benchmark image id. Raise for an unknown id."""
    row_of = {number: row for row, number in enumerate(split.images.number.tolist())}
    rows = looked_up(numbers, row_of)
    if (rows < 0).any():
        row = int(rows.argmin())
        fault = entries.fault(row, f"{numbers[row]:.15g} is no image of {split.name}")
        raise OtherImagesError(str(fault))
    return rows


def _images(table: TripletTable, split: Split) -> np.ndarray:
    """Return each table row's image as a row of the split. Raise if it is unknown or ambiguous."""
    image = image_rows(table.image.values, split)[table.image.codes]
    table.refuse(
        image == AMBIGUOUS,
        lambda row: (
            f"{table.image[row]!r} is not the name of just one image of {split.name}; "
            "give its path as the labels do"
        ),
    )
    table.refuse(
        image < 0, lambda row: f"{table.image[row]!r} is no image of {split.name}", OtherImagesError
    )
    return image


def _actions(table: TripletTable, split: Split) -> np.ndarray:
    """Return each row's position in the vocabulary's actions, or -1.

    Custom labels need not have V-COCO's roles: their "ride" matches a model's `ride-instr`.
    """
    vocabulary = split.vocabulary
    codes, actions = table.actions()
    rows = vocabulary.action_positions(actions).astype(np.int32)
    if not split.benchmark.published:
        used = np.flatnonzero(np.bincount(codes))
        given = Vocabulary(tuple(actions[code] for code in used), (), (), by_object=True)
        joined = positions(range(len(used)), given.join_actions(vocabulary))
        rows[used] = np.where(rows[used] < 0, joined, rows[used])
    return np.asarray(rows[codes])


def _categories(table: TripletTable, vocabulary: Vocabulary) -> np.ndarray:
    """Return each row's position in the vocabulary's objects, or -1."""
    if vocabulary.by_object:
        has_box = ~np.isnan(table.object_box[:, 0])
        table.refuse(
            table.object.where(bool) != has_box,
            lambda _: "an object needs both its name and its box",
        )
    return vocabulary.object_positions(table.object.values).astype(np.int32)[table.object.codes]


def _set_aside(table: TripletTable, unknown_action: np.ndarray, unknown_object: np.ndarray) -> str:
    """Return a note that counts the masked rows, and names their unknown verbs and objects."""
    codes, actions = table.actions()
    lacked = (actions[code] for code in np.unique(codes[unknown_action]))
    verbs = sorted({verb if role == "obj" else f"{verb}-{role}" for verb, role in lacked})
    objects = np.unique(table.object.codes[unknown_object & ~unknown_action])
    names = {"verbs": verbs, "objects": sorted({table.object.values[code] for code in objects})}
    lacking = [f"the {kind} {listing(listed)}" for kind, listed in names.items() if listed]
    count = counted(int((unknown_action | unknown_object).sum()), "prediction")
    return f"Set aside: {count} of classes that the labels lack, with {' or '.join(lacking)}."


def from_table(table: TripletTable, split: Split) -> tuple[ScoredTriplets, list[str]]:
    """Number a table's triplets by a split's images and vocabulary. Return them with notes for the user.

    An unknown image is an error, and so is a verb or an object that a benchmark lacks. Rows with one
    that a custom dataset lacks are dropped with a note, unless no row would be left.
    """
    vocabulary = split.vocabulary
    triplets = ScoredTriplets(
        image=_images(table, split),
        action=_actions(table, split),
        category=_categories(table, vocabulary),
        score=table.score,
        human_box=table.human_box,
        object_box=table.object_box,
    )
    unknown_action = triplets.action < 0
    unknown_object = vocabulary.by_object & table.object.where(bool) & (triplets.category < 0)
    unknown = unknown_action | unknown_object
    if split.benchmark.published or unknown.all():
        table.refuse(
            unknown_action,
            lambda row: _unknown_action((table.verb[row], table.role[row]), vocabulary),
        )
        table.refuse(
            unknown_object,
            lambda row: (
                f"unknown object {table.object[row]!r}; {suggest(table.object[row], vocabulary.objects)}"
            ),
        )
    if not unknown.any():
        return triplets, []
    return triplets[~unknown], [_set_aside(table, unknown_action, unknown_object)]


def labels_table(split: Split) -> TripletTable:
    """Return a split's labelled triplets as a table of names, each with the score 1."""
    return to_table(split.as_predictions(), split.images.name, split.vocabulary)
