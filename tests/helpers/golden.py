"""Sums of results, held to those in `versions.json`."""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from hoipipe.data import masks
from hoipipe.data.datasets.demo import Picture
from hoipipe.versions import VERSIONS
from tests.helpers.images import as_input

RECORD = Path(__file__).parents[1] / "versions.json"
BOXES = np.array([[60.0, 40, 150, 220], [200, 30, 330, 240]])


def sums(*arrays):
    """Per array: its size, its mean magnitude, and a mean that also depends on the values' order."""
    found = []
    for array in arrays:
        values = np.abs(np.nan_to_num(np.asarray(array, np.float64))).ravel()
        weights = np.random.default_rng(0).random(len(values)) ** 4
        found += (
            [len(values), values.mean(), values @ weights / weights.sum()] if len(values) else [0]
        )
    return found


def hold_to_record(name, found, tolerance=1e-3):
    record = json.loads(RECORD.read_text())
    if os.environ.get("HOIPIPE_RECORD") and record.get(name, {}).get("version") != VERSIONS[name]:
        record[name] = {
            "version": VERSIONS[name],
            "sums": [float(f"{value:.6g}") for value in found],
        }
        lines = (f" {json.dumps(key)}: {json.dumps(record[key])}" for key in sorted(record))
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert record[name]["version"] == VERSIONS[name], "record the new version's sums"
    expected = pytest.approx(record[name]["sums"], rel=tolerance, abs=1e-6)
    assert found == expected, f"the results of {name} have moved: raise its version"


def seed_weights(module):
    """By name and with NumPy, so that they are the same whatever torch's own initialisation does."""
    for name, parameter in module.named_parameters():
        random, fan_in = np.random.default_rng(zlib.crc32(name.encode())), parameter[0].numel()
        values = random.normal(
            parameter.dim() == 1 and "weight" in name, 0.5 / max(fan_in, 9) ** 0.5, parameter.shape
        )
        parameter.data = torch.tensor(values, dtype=torch.float32)
    return module


def scene():
    picture = Picture(1, np.random.default_rng(1))
    picture.fill()
    return as_input(picture.image)


def decoded(encoded, image):
    """A segmenter's masks as arrays."""
    width, height = image.size
    return [
        masks.decode(counts, width, height) if counts else np.zeros((height, width), np.uint8)
        for counts in encoded
    ]
