"""A user's labels in JSON: whether a file holds any, and which reader it gets."""

import re
from collections.abc import Sequence
from pathlib import Path

from hoipipe.data.files import read_json
from hoipipe.data.formats.labels.label_studio import read_label_studio
from hoipipe.data.formats.labels.own_classes import read_own_instances, read_own_ppdm
from hoipipe.data.formats.labels.tool_labels import ToolLabels
from hoipipe.errors import reading

EXPECTED = "labels from Label Studio, or in fredzzhang's or PPDM's layout"
MARKS = re.compile(
    rb'"(hoi_annotation|boxes_h|filenames|from_name|was_cancelled|annotation_id|drafts)"'
)
MARKS_WITHIN = 1 << 20  # bytes of the file's start


def holds_labels(path: Path) -> bool:
    """Whether a JSON file starts as one of labels does, and not as detections do that lie beside it."""
    if not path.is_file():
        return False
    with reading(path, EXPECTED), path.open("rb") as file:
        return bool(MARKS.search(file.read(MARKS_WITHIN)))


def read_json_labels(path: Path, root: Path, folders: Sequence[Path], sized: bool) -> ToolLabels:
    """Read a file of the dataset in `root`, whose images may be in any of these `folders`.

    `sized` is for PPDM's layout, in which tools disagree on what a box is.
    """
    stored = read_json(path, EXPECTED)
    with reading(path, EXPECTED):
        if isinstance(stored, dict):
            return read_own_instances(path, stored)
        if "hoi_annotation" in stored[0]:
            return read_own_ppdm(path, stored, root, sized)
        return read_label_studio(path, stored, folders)
