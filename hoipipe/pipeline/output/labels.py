"""A model's predictions as labels for a person to correct: a table, or tasks for Label Studio.

A verb's role is stated only where it must be: for the instrument of V-COCO's "cut", which also takes an
object, and for the person alone, of a verb that takes one. So a row that the user adds with no role is
of the same class as the model's.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import pyarrow as pa

from hoipipe.data.formats.labels.label_studio import NAME_FIELD, VERB_CHOICES
from hoipipe.data.formats.triplet_table import HUMAN, NAMES, OBJECT
from hoipipe.data.vocabulary import PERSON, Vocabulary
from hoipipe.pipeline.output.results import Result
from hoipipe.pipeline.output.triplet import Box, Triplet

IMAGE_TAG = "image"
BOXES_TAG = "label"
VERBS_TAG = VERB_CHOICES[0]


def _stated_roles(vocabulary: Vocabulary) -> set[tuple[str, str]]:
    """Return the (verb, role) actions whose role must be stated."""
    roles = Counter(verb for verb, role in vocabulary.actions if role != "agent")
    instruments = {(verb, "instr") for verb, count in roles.items() if count > 1}
    return instruments | set(compress(vocabulary.actions, vocabulary.agent_side))


def triplets_to_label(results: Collection[Result]) -> list[list[Triplet]]:
    """Return each photograph's triplets, person by person, of the classes shown in any photograph.

    A class must be labelled wherever it occurs, or the other occurrences are learned and scored as false.
    """
    classes = {
        (triplet.verb, triplet.role, triplet.object)
        for result in results
        for triplet in result.shown
    }
    return [
        sorted(
            (
                triplet
                for triplet in result.triplets
                if (triplet.verb, triplet.role, triplet.object) in classes
            ),
            key=lambda triplet: triplet.person,
        )
        for result in results
    ]


def labels_to_correct(
    triplets: Mapping[str, Sequence[Triplet]], vocabulary: Vocabulary
) -> pa.Table:
    """Return the label table, boxes rounded to 0.1 px. An image with no triplet gets a bare row."""
    with_role = _stated_roles(vocabulary)
    columns = (*NAMES, *HUMAN, *OBJECT)
    rows = []
    for name, found in triplets.items():
        for triplet in found:
            role = triplet.role if (triplet.verb, triplet.role) in with_role else None
            corners = (
                round(value, 1) for value in (*triplet.human_box, *(triplet.object_box or ()))
            )
            values = (name, triplet.verb, role, triplet.object, *corners)
            rows.append(dict(zip(columns, values, strict=False)))
        if not found:
            rows.append({"image": name})
    return pa.table({name: [row.get(name) for row in rows] for name in columns})


def _region(
    key: str, box: Box, size: Sequence[int], kind: str, tag: str, names: Any
) -> dict[str, Any]:
    """Return a Label Studio entry that gives a rectangle its label or its choices."""
    width, height = size
    x1, y1, x2, y2 = box
    value = {
        "x": 100 * x1 / width,
        "y": 100 * y1 / height,
        "width": 100 * (x2 - x1) / width,
        "height": 100 * (y2 - y1) / height,
        "rotation": 0,
        kind: names,
    }
    return {
        "id": key,
        "type": kind,
        "from_name": tag,
        "to_name": IMAGE_TAG,
        "original_width": width,
        "original_height": height,
        "image_rotation": 0,
        "value": value,
    }


def label_studio_task(
    result: Result, triplets: Sequence[Triplet], vocabulary: Vocabulary
) -> dict[str, Any]:
    """Return a photograph's task. Its URL starts with the folder that its name is relative to."""
    image_name, size = result.name, result.size
    with_role = _stated_roles(vocabulary)
    rectangles: dict[str, tuple[Box, str]] = {}
    verbs: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for triplet in triplets:
        person = f"person{triplet.person}"
        rectangles[person] = triplet.human_box, PERSON
        target = None
        verb = (
            f"{triplet.verb}-{triplet.role}"
            if (triplet.verb, triplet.role) in with_role
            else triplet.verb
        )
        if triplet.object and triplet.object_box:
            target = f"{'person' if triplet.object == PERSON else 'object'}{triplet.object_number}"
            rectangles[target] = triplet.object_box, triplet.object
        verbs[person, target].append(verb)
    entries = [
        _region(key, box, size, "rectanglelabels", BOXES_TAG, [name])
        for key, (box, name) in rectangles.items()
    ]
    for (person, target), names in verbs.items():
        if target:
            ends = {"from_id": person, "to_id": target, "direction": "right"}
            entries.append({"type": "relation", **ends, "labels": names})
        else:
            entries.append(
                _region(person, rectangles[person][0], size, "choices", VERBS_TAG, names)
            )
    photo = result.path
    assert photo
    served = "/".join(photo.parts[-len(Path(image_name).parts) - 1 :]).lstrip("/")
    return {
        "data": {IMAGE_TAG: f"/data/local-files/?d={quote(served)}", NAME_FIELD: image_name},
        "predictions": [{"model_version": "hoipipe", "result": entries}],
    }


def label_studio_interface(vocabulary: Vocabulary) -> str:
    """Return the XML of the labelling interface that the tasks need."""
    verbs = list(dict.fromkeys(verb for verb, _ in vocabulary.actions))
    with_role = sorted(_stated_roles(vocabulary))
    instrumental = [f"{verb}-{role}" for verb, role in with_role if role != "agent"]
    on_image = {"toName": IMAGE_TAG}
    on_people = {"perRegion": "true", "visibleWhen": "region-selected", "whenLabelValue": PERSON}
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=IMAGE_TAG, value=f"${IMAGE_TAG}", zoom="true")
    for tag, attributes, item, values in (
        ("RectangleLabels", {"name": BOXES_TAG, **on_image}, "Label", vocabulary.objects),
        ("Relations", {"choice": "multiple"}, "Relation", verbs + instrumental),
        (
            "Choices",
            {"name": VERBS_TAG, "choice": "multiple", **on_image, **on_people},
            "Choice",
            verbs + [f"{verb}-{role}" for verb, role in with_role],
        ),
    ):
        group = ElementTree.SubElement(view, tag, attributes)
        for value in values:
            ElementTree.SubElement(group, item, value=value)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"
