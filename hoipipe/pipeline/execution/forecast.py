"""Estimating the time and disk space that unfinished work needs, from tables of typical costs."""

import logging
import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hoipipe.errors import HoipipeError
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.stages.extract import MAP_STRIDE, FeaturesNode
from hoipipe.stages.graph.node import ImageNode, Node
from hoipipe.stages.score.node import ScoresNode
from hoipipe.stages.train.node import ModelNode

# The sizes (N, 2) of the images that each node must still compute.
Lacking = Mapping[Node, np.ndarray]
# Seconds an image for the default network of each implementation, at its default size. A CPU's are
# measured on one core of a Zen 3. A GPU's are estimates for an H100.
PRECISION_COLUMNS = {"float32": 0, "auto": 0, "tf32": 1, "float16": 2, "bfloat16": 2}
GPU_SECONDS = {
    "detr:Detector": (0.014, 0.005, 0.004),
    "owlv2:Detector": (0.05, 0.02, 0.01),
    "sam:Segmenter": (0.053, 0.022, 0.012),
    "vitpose:Poser": (0.007, 0.005, 0.005),
    "backbones:Pretrained": (0.008, 0.004, 0.002),
    "backbones:Colours": (0.0005, 0.0005, 0.0005),
    "close_ups:Encoder": (0.006, 0.003, 0.002),
    "rcnn:Rcnn": (0.025, 0.015, 0.012),
}
CPU_SECONDS = {  # in floating point, and in int8
    "detr:Detector": (2.1, 1.2),
    "owlv2:Detector": (13.0, 10.0),  # an estimate, from SAM's like size
    "sam:Segmenter": (12.5, 10.0),
    "vitpose:Poser": (1.0, 0.6),  # an estimate, for 2.5 people
    "backbones:Pretrained": (1.3, 0.8),
    "backbones:Colours": (0.0005, 0.0005),  # an estimate
    "close_ups:Encoder": (1.1, 0.7),
    "rcnn:Rcnn": (5.0, 5.0),  # an estimate
}
HEAD_SECONDS = {"gpu": 0.0006, "cpu": 0.02, "labels": 0.0015}  # for one pass of an image
TABLE_SECONDS = 0.0005  # of any other step, for an image
USUAL_EPOCHS = 14
USUAL_CHANNELS = 768
TABLE_BYTES = 2000  # an image's record in any other table
CROP_CELLS = {"crops": 8 * 49, "part_crops": 30 * 25}  # of a usual image's instances, or body parts
MAKE_ROOM = "Make room (see `hoipipe gc`), or move the cache and pass --cache."
log = logging.getLogger(__name__)


def _duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    if seconds < 100 * 60:
        return f"about {math.ceil(seconds / 60)} minutes"
    return f"about {seconds / 3600:.1f} hours"


@dataclass(frozen=True)
class Forecast:
    """The estimated cost of the rest of a run. `uncounted` names networks of unknown cost (plug-ins)."""

    device: str
    seconds: float
    disk: int  # bytes needed
    free: int  # bytes available
    uncounted: list[str]

    def __str__(self) -> str:
        disk = f"{self.disk / 1e9:.1f} GB" if self.disk >= 1e8 else "under 0.1 GB"
        besides = f", not counting {' and '.join(self.uncounted)}" if self.uncounted else ""
        return (
            f"On {self.device}, what is left takes {_duration(self.seconds)} and {disk} "
            f"({self.free / 1e9:.1f} GB are free){besides}."
        )


def _map_bytes(node: FeaturesNode, sizes: np.ndarray) -> int:
    """Estimate the size of a backbone's stored maps or crops. It is 0 for a plug-in."""
    source = node.feature_set.backbone
    weights = source.weights
    side = source.config.side
    if not side:
        return 0
    stride = weights.stride or MAP_STRIDE
    across = side / (stride * math.ceil(MAP_STRIDE / stride))
    cells = (across**2 * sizes.min(1) / sizes.max(1)).sum()
    if node.kind in CROP_CELLS:
        cells = CROP_CELLS[node.kind] * len(sizes)
    return int(
        cells * (weights.channels or USUAL_CHANNELS) * np.dtype(node.feature_set.storage).itemsize
    )


def _seconds(node: Node, images: int, gpus: int, workers: int) -> float:
    """Estimate a node's time for so many images, shared among the GPUs or else the CPU workers."""
    if (network := node.network) and network.name in CPU_SECONDS:
        if gpus and node.accelerated:
            return images * GPU_SECONDS[network.name][PRECISION_COLUMNS[network.precision]] / gpus
        return images * CPU_SECONDS[network.name][network.int8_on_cpu] / min(workers, images)
    if isinstance(node, ModelNode | ScoresNode):
        on_cpu = "cpu" if node.run_settings.needs.feature_sets else "labels"
        one_pass = HEAD_SECONDS["gpu" if gpus else on_cpu]
        if isinstance(node, ScoresNode):
            return images * one_pass / (gpus or workers)
        train = node.run_settings.train
        epochs = USUAL_EPOCHS if train.epochs is None else train.epochs
        passes = train.steps * (train.batch or 16) or epochs * len(node.training_set.first.usable)
        others = node.training_set.datasets[1:]
        further = sum(dataset.settings.batch for dataset in others) / (train.batch or 16)
        return passes * (one_pass + further * HEAD_SECONDS["gpu" if gpus else "labels"])
    return images * TABLE_SECONDS


def free_bytes(cache: Path) -> int:
    """Return the free space on the disk where the cache is, or will be."""
    folder = next(folder for folder in (cache, *cache.absolute().parents) if folder.exists())
    return shutil.disk_usage(folder).free


def forecast(executor: Executor, lacking: Lacking) -> Forecast:
    """Estimate the cost of what the nodes lack, without importing torch or starting a cluster."""
    machines = executor.machines()
    seconds = {}  # by computation, which nodes may share
    disk = 0
    uncounted = []
    for node, sizes in lacking.items():
        work = node.group if isinstance(node, ImageNode) else node
        seconds[work] = _seconds(node, max(len(sizes), 1), machines.gpus, machines.workers)
        disk += (
            _map_bytes(node, sizes) if isinstance(node, FeaturesNode) else TABLE_BYTES * len(sizes)
        )
        if node.network and node.network.name not in CPU_SECONDS:
            uncounted.append(node.network.setting)
    accelerated = any(node.accelerated for node in lacking) or not lacking
    device = machines.gpu_name if machines.gpus and accelerated else machines.cpu_name
    free = free_bytes(executor.cache)
    return Forecast(device, sum(seconds.values()), disk, free, list(dict.fromkeys(uncounted)))


def announce(executor: Executor, lacking: Lacking) -> None:
    """Log the forecast, if a network or a head has work to do."""
    if any(node.accelerated or node.network for node in lacking):
        log.info("%s", forecast(executor, lacking))


def require_room(cache: Path, lacking: Lacking) -> None:
    """Raise if the feature maps alone, whose size is known well, cannot fit on the disk."""
    needed = sum(
        _map_bytes(node, sizes)
        for node, sizes in lacking.items()
        if isinstance(node, FeaturesNode) and node.kind == "maps"
    )
    free = free_bytes(cache)
    if needed > free:
        raise HoipipeError(
            f"the features need about {needed / 1e9:.1f} GB in {cache}, which has "
            f"{free / 1e9:.1f} GB free. {MAKE_ROOM}"
        )
