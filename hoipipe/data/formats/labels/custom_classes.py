"""Custom labels in fredzzhang's and PPDM's layouts, where the user supplies the class names."""

from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.arrays import looked_up, take_or
from hoipipe.data.boxes import from_inclusive, from_xywh
from hoipipe.data.files import read_json
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.labels.tool_labels import ToolLabels
from hoipipe.data.formats.linked_boxes import LinkedBoxes
from hoipipe.data.formats.triplet_table import RowFault, TextColumn
from hoipipe.data.vocabulary import PERSON, normalise_name
from hoipipe.errors import HoipipeError, listing, reading

CLASSES_FILES = ("classes.json", "annotations/classes.json")  # from the dataset's root
CLASSES_EXAMPLE = '{"objects": {"1": "person", "2": "horse"}, "verbs": {"1": "ride"}}'


def _named(entries: Entries, numbers: np.ndarray, names: dict[int, str], table: str) -> TextColumn:
    """Look up the name of each entry's number. `table` says where `names` are from, for errors."""
    codes = looked_up(numbers, {number: code for code, number in enumerate(names)})
    entries.refuse(
        codes < 0,
        lambda row: f"{numbers[row]} is not in {table}, whose numbers are {listing(names)}",
    )
    return TextColumn(codes, list(names.values()))


def _class_numbers(
    images: Entries, stored: dict[str, Any]
) -> tuple[Entries, np.ndarray, list[RowFault]]:
    """Return the pairs, their (object, verb) numbers (N, 2), and any conflict with their `hoi` class."""
    keys = [key for key in ("object", "verb", "hoi") if key in images.items[0]]
    if "correspondence" not in stored or "hoi" not in keys:
        keys = ["object", "verb"]
    pairs, _, *columns = images.parallel("pair", "boxes_h", "boxes_o", *keys)
    given = {
        key: column.as_whole_numbers(column.items, f"its `{key}`")
        for key, column in zip(keys, columns, strict=True)
    }
    if "hoi" not in given:
        return pairs, np.stack([given["object"], given["verb"]], 1), []
    classes = np.array(stored["correspondence"], int).reshape(-1, 3)
    rows = looked_up(
        given["hoi"], {number: row for row, number in enumerate(classes[:, 0].tolist())}
    )
    pairs.refuse(
        rows < 0, lambda row: f"its `hoi`, {given['hoi'][row]}, is not in `correspondence`"
    )
    numbers = classes[rows, 1:]
    differs = np.zeros(len(pairs), bool)
    for column, key in enumerate(("object", "verb")):
        differs |= given.get(key, numbers[:, column]) != numbers[:, column]
    disagreement = RowFault(
        "an `object` or `verb` that is not their class's",
        differs,
        lambda row: (
            f"its `object` and `verb` are not those of its `hoi`, {given['hoi'][row]}, in "
            f"`correspondence`: {numbers[row].tolist()}"
        ),
    )
    return pairs, numbers, [disagreement]


def read_custom_instances(path: Path, stored: dict[str, Any]) -> ToolLabels:
    """Read the parsed content of an `instances_*.json`, whose boxes are pixel-inclusive from 1."""
    with reading(path, "labels in fredzzhang's layout, with `objects` and `verbs`"):
        names = stored["filenames"]
        sizes = stored.get("size", [[0, 0]] * len(names))
        counts = {
            "filenames": len(names),
            "size": len(sizes),
            "annotation": len(stored["annotation"]),
        }
        if len(set(counts.values())) > 1 or not names:
            raise HoipipeError(f"{path}: needs an entry per image in each list, but has {counts}")
        images = Entries(stored["annotation"], path)
        images.typed(names, "its file name", {str}, "text")
        images = images.named(names)
        pairs, numbers, faults = _class_numbers(images, stored)
        targets = images.children("boxes_o", "pair")
        return ToolLabels(
            names=names,
            image=pairs.parent,
            verb=_named(pairs, numbers[:, 1], dict(enumerate(stored["verbs"])), "`verbs`"),
            object=_named(pairs, numbers[:, 0], dict(enumerate(stored["objects"])), "`objects`"),
            human_box=from_inclusive(pairs.as_numbers(pairs.items, "its human box", 4), base=1),
            object_box=from_inclusive(pairs.as_numbers(targets.items, "its object box", 4), base=1),
            location=pairs.location,
            sizes=images.as_numbers(sizes, "its size", 2).astype(int),
            faults=faults,
        )


def _class_names(root: Path, labels: Path) -> tuple[Path, dict[int, str], dict[int, str]]:
    """Find the `classes.json` of a PPDM file. Return its path, and its objects and verbs by number."""
    path = next((root / name for name in CLASSES_FILES if (root / name).exists()), None)
    if path is None:
        raise HoipipeError(
            f"{labels}: PPDM's layout has numbers and no names. Give them in "
            f"{root / CLASSES_FILES[0]}, as {CLASSES_EXAMPLE}"
        )
    stored = read_json(path, "names of classes in JSON")
    try:
        objects, verbs = (
            {int(number): str(name) for number, name in stored[kind].items()}
            for kind in ("objects", "verbs")
        )
    except (LookupError, TypeError, ValueError, AttributeError):
        raise HoipipeError(f"{path}: must name each number, as {CLASSES_EXAMPLE}") from None
    return path, objects, verbs


def read_custom_ppdm(path: Path, stored: Any, root: Path, sized: bool) -> ToolLabels:
    """Read the parsed content of a label file in PPDM's layout, such as HOI-A's.

    Boxes are taken as they are, or as x, y, width, height if `sized`.
    """
    linked = LinkedBoxes.of(path, stored, "annotations", "hoi_annotation", strict=False)
    names_file, objects, verbs = _class_names(root, path)
    numbers = linked.boxes.whole_numbers("category_id", quoted=True)
    category = _named(linked.boxes, numbers, objects, f"the objects of {names_file}")
    is_other = category.where(lambda name: normalise_name(name) != PERSON)
    no_person = RowFault(
        "a subject that is no person",
        take_or(is_other, linked.human, absent=np.False_),
        lambda row: (
            f"its subject's category_id, {numbers[linked.human[row]]}, is "
            f"{category[linked.human[row]]!r} in {names_file}, and not {PERSON!r}"
        ),
    )
    object_codes = take_or(category.codes, linked.target, absent=len(category.values))
    box = from_xywh(linked.box) if sized else linked.box
    return ToolLabels(
        names=linked.names,
        image=linked.pairs.parent,
        verb=_named(linked.pairs, linked.verb, verbs, f"the verbs of {names_file}"),
        object=TextColumn(object_codes, [*category.values, ""]),
        human_box=take_or(box, linked.human, absent=np.nan),
        object_box=take_or(box, linked.target, absent=np.nan),
        location=linked.pairs.location,
        faults=[*linked.faults, no_person],
    )
