"""Files and folders of detections: which values of `detect.*` name one, and which reader each gets."""

import os
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path

from hoipipe.data.files import file_version, read_json
from hoipipe.data.formats.detections.category_numbers import Numbering
from hoipipe.data.formats.detections.coco_results import read_coco_results
from hoipipe.data.formats.detections.drg_pickle import read_drg_pickle
from hoipipe.data.formats.detections.per_image_json import read_per_image_json
from hoipipe.data.formats.detections.results_file import ResultsFile
from hoipipe.data.formats.safe_pickle import read_pickle
from hoipipe.data.formats.signatures import kind_of_file
from hoipipe.errors import HoipipeError

SPLIT = "{split}"  # in a path, stands for each split's name
SOURCE_WORDS = {"", "annotations", "box", "none", "detectron2", "sam", "vitpose"}
SOURCE_WORDS |= {"detr", "rtdetr", "dfine", "owlv2"}
MODEL_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")


def is_results_file(source: str) -> bool:
    """Whether a setting's value names detections: by its suffix, or as a folder of JSON and no model.

    A word such as `annotations` is no folder, though one of that name may be there.
    """
    if source.lower().endswith((".json", ".pkl", ".pickle")) or SPLIT in source:
        return True
    folder = Path(os.path.expanduser(source))
    if source in SOURCE_WORDS or not os.path.isdir(folder):
        return False
    is_model = any((folder / name).exists() for name in MODEL_FILES)
    return not is_model and any(folder.rglob("*.json"))


@lru_cache(maxsize=4)
def _read(
    path: Path,
    field: str,
    numbering: Numbering | None,
    objects: tuple[str, ...],
    _version: Hashable,
) -> ResultsFile:
    if not (path.is_dir() or kind_of_file(path) == "pickle"):
        return read_coco_results(path, read_json(path, "COCO results in JSON"), field, numbering)
    if field != "bbox":
        raise HoipipeError(f"{path}: is read only for boxes; give {field} as COCO results in JSON")
    if path.is_dir():
        return read_per_image_json(path, numbering, objects)
    return read_drg_pickle(path, read_pickle(path, "a pickle of detections"), numbering)


def read_results(
    path: Path, field: str, numbering: Numbering | None, objects: tuple[str, ...] = ()
) -> ResultsFile:
    """Read and check the detections that have `field`: `bbox`, `segmentation` or `keypoints`.

    Without a `numbering`, category numbers are those that the format usually has. For a folder,
    those may be places in `objects`, the labels' own list.
    """
    return _read(path, field, numbering, objects, file_version(path))
