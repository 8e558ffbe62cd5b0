"""Recognising a JSON file of custom labels, and choosing its reader."""

import re
from collections.abc import Sequence
from pathlib import Path

from hoipipe.data.files import read_json
from hoipipe.data.formats.labels.custom_classes import read_custom_instances, read_custom_ppdm
from hoipipe.data.formats.labels.label_studio import read_label_studio
from hoipipe.data.formats.labels.tool_labels import ToolLabels
from hoipipe.errors import reading

EXPECTED = "labels from Label Studio, or in fredzzhang's or PPDM's layout"
MARKS = re.compile(
    rb'"(hoi_annotation|boxes_h|filenames|from_name|was_cancelled|annotation_id|drafts)"'
)
MARKS_WITHIN = 1 << 20  # bytes of the file's start


def holds_labels(path: Path) -> bool:
    """Return whether a JSON file starts like a label file, and not like detections stored beside it."""
    if not path.is_file():
        return False
    with reading(path, EXPECTED), path.open("rb") as file:
        return bool(MARKS.search(file.read(MARKS_WITHIN)))


def read_json_labels(path: Path, root: Path, folders: Sequence[Path], sized: bool) -> ToolLabels:
    """Read a label file of the dataset in `root`, whose images may be in any of `folders`.

    `sized` reads boxes as x, y, width, height in PPDM's layout, where tools disagree on their form.
    """
    stored = read_json(path, EXPECTED)
    with reading(path, EXPECTED):
        if isinstance(stored, dict):
            return read_custom_instances(path, stored)
        if "hoi_annotation" in stored[0]:
            return read_custom_ppdm(path, stored, root, sized)
        return read_label_studio(path, stored, folders)
