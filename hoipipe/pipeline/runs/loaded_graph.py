"""A finished model's graph with its networks loaded, which computes one image at a time in memory.

It runs the very computations that fill the cache, and keeps their records instead of storing them.
"""

import logging
import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image

from hoipipe.data.arrays import Record
from hoipipe.data.images.image_sources import ImageInMemory
from hoipipe.data.split import photo_split
from hoipipe.pipeline.runs.input_checks import check_finds_people
from hoipipe.pipeline.runs.model_checks import check_parts
from hoipipe.pipeline.runs.photo_run import PhotoRun
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.graph.task import Computation, Openable, ShardInputs

IMPORTED_ON_FIRST_USE = ("hoipipe.stages.score.scoring", "PIL.ImageFile")
# By kind of node, as predictors may share a network. Threads are in different stages at one time.
_LOCKS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordsInMemory:
    """One image's records, read as those of a shard are."""

    records: dict[str, Record]

    def __contains__(self, name: str) -> bool:
        return name in self.records

    def read(self, name: str, image: int, **rows: int) -> Record:
        """The whole record under this name."""
        return self.records[name]


@dataclass(frozen=True)
class LoadedStep:
    """Nodes that one computation gives together, and the names of the records that it reads."""

    nodes: list[ImageNode]
    compute: Computation
    reads: set[str]
    lock: threading.Lock


class LoadedGraph:
    """Once it is made, it reads no file and changes nothing in the process. Threads may share it."""

    def __init__(self, run: PhotoRun, device: str) -> None:
        graph = run.graph
        check_finds_people(graph.perception)
        check_parts(run.model, graph.perception)
        networks = list(graph.perception.networks.values())
        for source in networks:
            source.check()
        self.vocabulary = run.model.vocabulary
        self.device = device
        sources: list[Openable[Any]] = [graph.scores.head, *networks]
        self.opened = {source: source.open(device) for source in sources}
        for source in networks:
            if remark := self.opened[source].remark:
                log.warning(remark)
        for module in IMPORTED_ON_FIRST_USE:
            import_module(module)
        self.steps = []
        stored = [node for node in graph.nodes if isinstance(node, ImageNode) and node.stored]
        for _, members in groupby(stored, lambda node: node.group):
            nodes = list(members)
            reads = {
                parent.name for node in nodes for parent in node.image_parents if parent.stored
            }
            self.steps.append(
                LoadedStep(nodes, nodes[0].computation(), reads, _LOCKS[nodes[0].kind])
            )

    def records(
        self, pixels: Image.Image, name: str, given: dict[str, Record]
    ) -> dict[str, Record]:
        """Every node's record of an upright RGB image. Those that are `given` are not computed."""
        split = photo_split([(ImageInMemory(pixels), name)], self.vocabulary)
        split = replace(split, images=replace(split.images, size=np.array([pixels.size])))
        records = dict(given)
        for step in self.steps:
            if step.nodes[0].name in given:
                continue
            reader = RecordsInMemory({parent: records[parent] for parent in step.reads})
            shard = ShardInputs(split, False, reader, self.device, opened=self.opened)
            with step.lock:
                ((_, by_kind),) = step.compute(shard)
            records |= {node.name: by_kind[node.kind] for node in step.nodes}
        return records
