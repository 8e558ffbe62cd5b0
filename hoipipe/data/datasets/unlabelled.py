"""Photographs with no labels, as a split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hoipipe.data.split import Images, Split, link_pairs
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError

PHOTOGRAPHS = "the photographs"  # the name of their split


def photo_split(photos: Sequence[tuple[Path, str]], vocabulary: Vocabulary) -> Split:
    folders, names = zip(*photos, strict=True)
    for folder, name in photos:
        if name.encode(errors="ignore").decode() != name:
            raise HoipipeError(f"{folder / name!a}: its name is not valid Unicode; rename it")
    none, nowhere = np.zeros(0, int), np.zeros((0, 4))
    labels = link_pairs(none, none, none, nowhere, nowhere, 0)
    images = Images.listed(PHOTOGRAPHS, names, folders)
    return Split(PHOTOGRAPHS, "custom", vocabulary, images, *labels, upright=True)
