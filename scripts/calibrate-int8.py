"""Measure the input ranges that ship for int8: python scripts/calibrate-int8.py ROOT SETTING MODEL [SIDE]

For example `vcoco-photos detect.boxes detr`, or `extract.backbone facebook/dinov2-base`. They come from
photographs of V-COCO's `trainval`, so from no test image of either benchmark.
"""

import sys
from pathlib import Path

import numpy as np

from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.files import checksum
from hoipipe.models.perception.interfaces import InputImage
from hoipipe.models.runtime.quantisation import input_ranges, int8_layers, save_peaks
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.networks import NetworkSpec

PHOTOGRAPHS = 16

root, setting, model, *side = sys.argv[1:]
settings = Settings.of({setting: model} | ({"extract.side": side[0]} if side else {}))
network = NetworkSpec.of(None, setting, settings, download=True).open("cpu")
core = network.core_of(network.load_model())
split = DATASETS["vcoco"].load(Path(root), ["trainval"])
rows = np.linspace(0, len(split) - 1, PHOTOGRAPHS).astype(int)
images = (network.input_of(InputImage(split, row))[None] for row in rows)
ranges = input_ranges(core, int8_layers(core, network.takes_int8), images)
save_peaks(checksum(Path(network.folder, "model.safetensors")), ranges.values())
