"""Masks as COCO's compressed run-length strings, at the image's full size."""

import warnings
from typing import Any

import numpy as np
from pycocotools import mask as rle


def encode_mask(mask: np.ndarray) -> str:
    """Return the run-length string of a binary mask (height, width), or "" for an empty mask."""
    if not mask.any():
        return ""
    return str(rle.encode(np.asfortranarray(mask, np.uint8))["counts"].decode())


def decode(counts: str, width: int, height: int) -> np.ndarray:
    """Decode a run-length string into a mask (height, width) of 0 and 1 in uint8."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return np.asarray(rle.decode({"size": [height, width], "counts": counts}))


def from_coco(segmentation: Any, width: int, height: int) -> str:
    """Convert COCO polygons or either RLE to a run-length string; "" if no polygon has three points."""
    if isinstance(segmentation, list):
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        if not polygons:
            return ""
        return str(rle.merge(rle.frPyObjects(polygons, height, width))["counts"].decode())
    rows, columns = segmentation["size"]
    if (columns, rows) != (width, height):
        raise ValueError(f"a mask is {columns}x{rows}, but its image is {width}x{height}")
    if isinstance(segmentation["counts"], list):
        return str(rle.frPyObjects(segmentation, height, width)["counts"].decode())
    return str(segmentation["counts"])


def bounding_box(counts: str, width: int, height: int) -> list[float]:
    """Return the box of a run-length mask as x, y, width, height; zeros if the mask is empty."""
    if not counts:
        return [0.0] * 4
    return list(rle.toBbox({"size": [height, width], "counts": counts}))
