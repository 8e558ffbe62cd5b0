"""PPDM's form of labels and predictions: per image a list of boxes, and pairs that index it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.triplet_table import RowFault
from hoipipe.errors import HoipipeError


@dataclass(frozen=True)
class LinkedBoxes:
    """The images, boxes and pairs of a file in PPDM's form. A box's or pair's `parent` is its image.

    `faults` mark the pairs that name a box which their image lacks. Such a box's row is -1.
    """

    names: Sequence[str]
    boxes: Entries
    pairs: Entries
    box: np.ndarray  # (boxes, 4) as the file has them
    human: np.ndarray  # (pairs,) the person's row of the boxes
    target: np.ndarray  # (pairs,) the object's row of the boxes, or -1 for no object
    verb: np.ndarray  # (pairs,) the file's number
    faults: list[RowFault]

    @classmethod
    def of(
        cls, path: Path, stored: Any, boxes_key: str, pairs_key: str, strict: bool = True
    ) -> Self:
        """Read a file's parsed content. Numbers may be quoted, as some of PPDM's are.

        With `strict`, raise for any of the `faults`, and for an image with two entries.
        """
        if not isinstance(stored, list):
            raise HoipipeError(f"{path}: must be a list, with an entry per image")
        images = Entries(stored, path)
        names = images.typed(images.optional("file_name", "filename"), "file_name", {str}, "text")
        if strict:
            images.refuse_repeats(names)
        images = images.named(names)
        boxes = images.children(boxes_key, "box")
        pairs = images.children(pairs_key, "pair")
        first_box = boxes.parent.searchsorted(np.arange(len(images) + 1))
        start = first_box[pairs.parent]
        count = np.diff(first_box)[pairs.parent]

        faults = []

        def rows_of(key: str, lowest: int) -> np.ndarray:
            index = pairs.whole_numbers(key, quoted=True)
            is_lacking = (index < lowest) | (index >= count)

            def cause(row: int) -> str:
                return (
                    f"its {key}, {index[row]}, names a box that the image lacks; "
                    f"that has {count[row]}, numbered from 0"
                )

            if strict:
                pairs.refuse(is_lacking, cause)
            faults.append(RowFault(f"a {key} that names no box", is_lacking, cause))
            return np.where(is_lacking | (index < 0), -1, start + index)

        return cls(
            names=names,
            boxes=boxes,
            pairs=pairs,
            box=boxes.numbers("bbox", 4, quoted=True),
            human=rows_of("subject_id", lowest=0),
            target=rows_of("object_id", lowest=-1),
            verb=pairs.whole_numbers("category_id", quoted=True),
            faults=faults,
        )
