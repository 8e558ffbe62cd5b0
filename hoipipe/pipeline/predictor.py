"""`hoipipe.Predictor`: a finished model that stays loaded, and computes one image at a time in memory.

It runs the same computations that fill the cache, and keeps their records instead of storing them.
"""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.arrays import Record
from hoipipe.data.images.finding import find_photos
from hoipipe.data.images.image_sources import ImageInMemory
from hoipipe.data.split import PHOTOGRAPHS, Split, photo_split
from hoipipe.data.verbs.verb_lists import Verbs
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector, InputImage
from hoipipe.models.runtime.devices import local_gpus
from hoipipe.models.runtime.gpus import explain_out_of_memory
from hoipipe.models.runtime.process import restore_torch_state
from hoipipe.pipeline import arguments
from hoipipe.pipeline.input_checks import check_finds_people
from hoipipe.pipeline.model_checks import check_for_photos, check_trained_with
from hoipipe.pipeline.output.results import Result
from hoipipe.pipeline.photos import (
    PATH_TYPES,
    NamedImage,
    Photo,
    check_photo,
    each_photo,
    read_frames,
    read_given_boxes,
    read_photo,
)
from hoipipe.settings.stage_settings import FPS, MIN_SCORE
from hoipipe.stages.detect import COCO_FIELDS, BoxesNode, is_results_file
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.graph.task import Openable, ShardInputs
from hoipipe.stages.model import Model
from hoipipe.stages.perception import Perception
from hoipipe.stages.stage_graph import StageGraph

IMPORTED_ON_FIRST_USE = ("hoipipe.stages.score.scoring", "PIL.ImageFile")
# A lock per kind of node: predictors may share a network, and threads may be in different stages.
_LOCKS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
log = logging.getLogger(__name__)


class NoDetector(Detector):
    """The placeholder for `detect.boxes=none`, with which each call must bring its boxes."""

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        raise HoipipeError("this Predictor has detect.boxes=none, so each call needs boxes=")


class _Records(dict[str, Record]):
    """One image's records by node name, with a shard reader's interface."""

    def read(self, name: str, image: int, **rows: int) -> Record:
        return self[name]


def results_files_in(changes: Mapping[str, Any]) -> list[str]:
    """Return the names of the settings in `changes` whose value is a results file."""
    return [name for name in COCO_FIELDS if is_results_file(str(changes.get(name, "")))]


class Predictor:
    """A loaded model that finds the interactions in one image at a time, and keeps no files.

    `model` is `default`, `fast`, or a file from `export`. `verbs` are those of `predict --verbs`, or a
    list of entries. `settings` may change what `predict --set` may. With `detect.boxes` set to `none`,
    no detector is loaded, and each call brings its boxes. Threads may share it.
    """

    def __init__(
        self,
        model: arguments.PathLike | None = "default",
        verbs: Verbs | None = None,
        device: str = "auto",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        arguments.require_type("model", model, str | os.PathLike | None, "a path")
        device = arguments.as_device(device)
        changes = arguments.as_changes(settings)
        if named := results_files_in(changes):
            raise HoipipeError(
                f"a Predictor reads no results file in {named[0]}; pass each image's boxes as "
                "boxes=, or use hoipipe.predict"
            )
        if changes.get("detect.boxes") == "none":
            changes["detect.boxes"] = NoDetector
        with restore_torch_state():
            self._model = Model.load(model, changes, cache=None).with_verbs(verbs)
            self.vocabulary = self._model.vocabulary
            self.device = "cuda" if local_gpus(device) else "cpu"
            self._load()

    def _load(self) -> None:
        """Build the graph, and check and load its networks and head, so that a call reads no file."""
        model = self._model
        objects = model.vocabulary.objects
        perception = Perception.of(None, model.settings, objects, [PHOTOGRAPHS], download=True)
        graph = StageGraph.of_model(perception, model)
        check_for_photos(model, perception)
        check_finds_people(perception)
        check_trained_with(model, perception)
        networks = list(perception.networks.values())
        for network in networks:
            network.check()
        to_open: list[Openable[Any]] = [graph.scores.head, *networks]
        self._opened = {spec: spec.open(self.device) for spec in to_open}
        for network in networks:
            if remark := self._opened[network].remark:
                log.warning(remark)
        for module in IMPORTED_ON_FIRST_USE:
            import_module(module)
        stored = [node for node in graph.nodes if isinstance(node, ImageNode) and node.stored]
        groups = [list(nodes) for _, nodes in groupby(stored, lambda node: node.group)]
        self._steps = [(nodes, nodes[0].computation()) for nodes in groups]

    def __call__(self, image: Photo, min_score: float | None = None, boxes: Any = None) -> Result:
        """Return the result for a path, a file's bytes, a PIL image or an RGB array.

        `boxes` stand in for the detector's: a (box, category, score) each, in the upright image's pixels.
        """
        check_photo(image)
        name = Path(image).name if isinstance(image, PATH_TYPES) else "0"
        return self._result(name, read_photo(image, name), min_score, boxes)

    def stream(
        self, photos: Photo | Iterable[Photo], min_score: float | None = None, fps: float = FPS
    ) -> Iterator[Result]:
        """Yield a result per image, in order, empty ones too. A folder stands for all the files in it.

        A video gives `fps` frames a second. If it is damaged, its sound frames come before the error.
        """
        fps = arguments.as_fps(fps)
        for position, photo in enumerate(each_photo(photos)):
            if isinstance(photo, PATH_TYPES):
                yield from self.results(find_photos([Path(photo)]), min_score, fps)
            else:
                yield self._result(str(position), read_photo(photo, str(position)), min_score)

    def results(
        self, photos: Iterable[NamedImage], min_score: float | None, fps: float
    ) -> Iterator[Result]:
        """Yield the results of images that are already found and named, for `stream` and `predict`."""
        for source, name in photos:
            if isinstance(source, ImageInMemory):
                yield self._result(name, source, min_score)
                continue
            path = source.path(name)
            assert path
            for decoded in read_frames(path, name, fps):
                yield self._result(name, decoded, min_score)

    def _result(
        self, name: str, image: ImageInMemory, min_score: float | None, boxes: Any = None
    ) -> Result:
        min_score = MIN_SCORE if min_score is None else arguments.as_min_score(min_score)
        split = photo_split([(image, name)], self.vocabulary)
        split = replace(split, images=replace(split.images, size=np.array([image.pixels.size])))
        records = {}
        if boxes is not None:
            drops_unknown = self._model.settings.detect.unknown_objects == "miss"
            given = read_given_boxes(boxes, image.pixels.size, self.vocabulary, drops_unknown)
            records[BoxesNode.kind] = vars(given)
        with explain_out_of_memory("Free it, or set a half precision."):
            self._compute(split, records)
        images = ImageSet(None, split, training=False)
        is_learned = bool(self._model.learned.among(images)[0])
        return Result.of(images, 0, records, is_learned, min_score)

    def _compute(self, split: Split, records: dict[str, Record]) -> None:
        """Add every node's record of the split's one image to `records`, unless it is there."""
        for nodes, compute in self._steps:
            if nodes[0].name in records:
                continue
            parents = (parent for node in nodes for parent in node.image_parents if parent.stored)
            reader = _Records({parent.name: records[parent.name] for parent in parents})
            shard = ShardInputs(split, False, reader, self.device, opened=self._opened)
            with _LOCKS[nodes[0].kind]:
                ((_, by_kind),) = compute(shard)
            records |= {node.name: by_kind[node.kind] for node in nodes}
