"""Users' own datasets: a folder of images, and a table of labels per split."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hoipipe.data.layout import Layout
from hoipipe.data.rows import first_rows, positions
from hoipipe.data.split import Images, Split, concatenate, link_pairs
from hoipipe.data.table_files import read_table
from hoipipe.data.vocabulary import PERSON, Vocabulary, plain
from hoipipe.errors import HoipipeError

ADVICE = "It needs train.csv and test.csv (or .parquet), and the images, beside them or in images/."

SUFFIXES = ("parquet", "csv", "CSV", "tsv")
Triple = tuple[str, str, str]  # verb, role, and the object or ""


def vocabulary_of(classes: Iterable[Triple]) -> Vocabulary:
    """Sorted names. Of several spellings of one name, the first in sorted order stands."""
    triples = sorted(set(classes))
    verbs: dict[str, str] = {}
    names = {PERSON: PERSON}
    for verb, _, name in triples:
        verbs.setdefault(plain(verb), verb)
        names.setdefault(plain(name), name)
    triples = sorted({(verbs[plain(v)], role, names[plain(n)]) for v, role, n in triples})
    actions = sorted({(verb, role) for verb, role, _ in triples})
    objects = sorted(name for name in names.values() if name)
    combinations = zip(
        positions((triple[:2] for triple in triples), actions).tolist(),
        positions((triple[2] for triple in triples), objects).tolist(),
        strict=True,
    )
    return Vocabulary(tuple(actions), tuple(objects), tuple(combinations), by_object=True)


def _on_disk(folder: Path, name: str) -> str:
    """macOS stores accents decomposed, and spreadsheets write them composed."""
    decomposed = unicodedata.normalize("NFD", name)
    return decomposed if decomposed != name and os.path.exists(folder / decomposed) else name


def read_custom(root: Path, split: str, path: Path) -> Split:
    for other in (root / f"{split}.{suffix}" for suffix in SUFFIXES):
        if other.exists() and not other.samefile(path):
            raise HoipipeError(f"{path} and {other} both label {split}; rename or remove one")
    table = read_table(path, scored=False)
    acts, named = table.verb.where(bool), table.object.where(bool)
    boxed = ~np.isnan(table.object_box[:, 0])
    table.refuse(boxed & ~named, lambda _: "there is an object box, but no object")
    table.refuse(named & ~boxed, lambda row: f"the object {table.object[row]!r} has no box")
    table.refuse(
        named & table.role.where("agent".__eq__), lambda _: "the role 'agent' takes no object"
    )
    table.refuse(
        table.image.where(lambda name: name.startswith("/") or ".." in name.split("/")),
        lambda row: f"{table.image[row]!r} must be a path inside the image folder",
    )
    suffixed = table.image.where(lambda name: re.search(r"\.\w+$", name) is not None)
    table.refuse(
        ~acts & ~suffixed & suffixed[acts].all(),
        lambda row: f"{table.image[row]!r} is no image's name",
    )
    names = sorted({table.image.values[code] for code in np.unique(table.image.codes)})
    action, actions = table.actions()
    found = np.unique(
        (action.astype(np.int64) * len(table.object.values) + table.object.codes)[acts]
    )
    vocabulary = vocabulary_of(
        (*actions[a], table.object.values[o])
        for a, o in zip(*np.divmod(found, len(table.object.values)), strict=True)
    )
    instances, triplets = link_pairs(
        positions(table.image.values, names)[table.image.codes][acts],
        vocabulary.action_positions(actions)[action][acts],
        vocabulary.object_positions(table.object.values)[table.object.codes][acts],
        table.human_box[acts],
        table.object_box[acts],
        vocabulary.objects.index(PERSON),
    )
    distinct = first_rows(triplets.image, triplets.action, triplets.human, triplets.object)
    triplets = triplets[np.sort(distinct)]  # identical rows are one label
    folder = root / "images"
    if not folder.is_dir() or (
        names and not (folder / names[0]).exists() and (root / names[0]).exists()
    ):
        folder = root
    images = Images.listed(split, [_on_disk(folder, name) for name in names], folder)
    return Split(split, "custom", vocabulary, images, instances, triplets, upright=True)


def shared_vocabulary(vocabularies: Iterable[Vocabulary]) -> Vocabulary:
    return vocabulary_of(
        (*known.actions[action], known.objects[category] if category >= 0 else "")
        for known in vocabularies
        for action, category in known.combinations
    )


def translate(split: Split, vocabulary: Vocabulary) -> Split:
    """The same labels, numbered by another vocabulary. Names that it lacks become -1."""
    category = vocabulary.object_positions(split.vocabulary.objects)[split.instances.category]
    action = vocabulary.action_positions(split.vocabulary.actions)[split.triplets.action]
    return replace(
        split,
        vocabulary=vocabulary,
        instances=replace(split.instances, category=category),
        triplets=replace(split.triplets, action=action),
    )


def translate_known(split: Split, vocabulary: Vocabulary) -> Split:
    """The triplets whose names `vocabulary` holds, numbered by it."""
    named = translate(split, vocabulary)
    known = (named.triplets.action >= 0) & (
        (named.object_categories >= 0) | (named.triplets.object < 0)
    )
    return replace(named, triplets=named.triplets[known])


def merge(splits: Sequence[Split]) -> Split:
    vocabulary = shared_vocabulary(split.vocabulary for split in splits)
    return concatenate([translate(split, vocabulary) for split in splits])


LAYOUTS = tuple(Layout(f"*.{suffix}", read_custom) for suffix in SUFFIXES)
