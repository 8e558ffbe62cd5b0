"""`hoipipe.Predictor`: a finished model that stays loaded."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from hoipipe.data.files import checksum
from hoipipe.data.formats.detections.detection_files import is_results_file
from hoipipe.data.images.extras import VIDEO
from hoipipe.data.images.finding import find_photos
from hoipipe.data.images.image_facts import Moment
from hoipipe.data.images.image_sources import ImageInMemory
from hoipipe.data.split import photo_split
from hoipipe.data.verbs.verb_lists import Verbs
from hoipipe.errors import HoipipeError
from hoipipe.models.runtime.gpus import explaining_full_gpu
from hoipipe.models.runtime.process import as_guest
from hoipipe.pipeline.api import arguments
from hoipipe.pipeline.api.given_boxes import NoDetector, read_given_boxes
from hoipipe.pipeline.api.photos import PATH_TYPES, Photo, check_photo, each_photo, upright_pixels
from hoipipe.pipeline.api.results import Result
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.resources import Resources
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.pipeline.runs.loaded_graph import LoadedGraph
from hoipipe.pipeline.runs.photo_run import PhotoRun
from hoipipe.settings.stage_settings import FPS, MIN_SCORE
from hoipipe.stages.detect.raw_boxes import BoxesNode
from hoipipe.stages.detect.source_choice import DETECT_TABLES
from hoipipe.stages.graph.image_set import ImageSet


def results_files_in(changes: Mapping[str, Any]) -> list[str]:
    """The settings among these that name a results file."""
    return [name for name in DETECT_TABLES if is_results_file(str(changes.get(name, "")))]


class Predictor:
    """Finds the interactions in one image at a time. It loads its networks once, and keeps no files.

    `model` is `default`, `fast`, or a file from `export`. `verbs` are those of `predict --verbs`, or a
    list of entries. `settings` may change what `predict --set` may. With `detect.boxes` set to `none`,
    no detector is loaded, and each call brings its boxes.
    """

    def __init__(
        self,
        model: arguments.PathLike | None = "default",
        verbs: Verbs | None = None,
        device: str = "auto",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        arguments.require_type("model", model, str | os.PathLike | None, "a path")
        resources = Resources(workers=1, device=arguments.as_device(device))
        changes = arguments.as_changes(settings)
        if named := results_files_in(changes):
            raise HoipipeError(
                f"a Predictor reads no results file in {named[0]}; pass each image's boxes as "
                "boxes=, or use hoipipe.predict"
            )
        if changes.get("detect.boxes") == "none":
            changes["detect.boxes"] = NoDetector
        # The cache only remembers checksums, and none is asked for once all is loaded.
        with tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch, as_guest():
            cache = Path(scratch)
            finished = FinishedModel.open(model, changes, cache).with_verbs(verbs)
            self.device = "cuda" if Executor(resources, cache).gpus else "cpu"
            self._graph = LoadedGraph(PhotoRun.of(finished, cache), self.device)
        self._model = finished
        self.vocabulary = finished.vocabulary

    def __call__(self, image: Photo, min_score: float | None = None, boxes: Any = None) -> Result:
        """The result for a path, a file's bytes, a PIL image or an RGB array.

        `boxes` stand in for the detector's: a (box, category, score) each, in the upright image's pixels.
        """
        check_photo(image)
        name = Path(image).name if isinstance(image, PATH_TYPES) else "0"
        return self.named_result(name, image, min_score, boxes)

    def named_result(
        self, name: str, image: Photo, min_score: float | None, boxes: Any = None
    ) -> Result:
        """As a call, for an image that is to have this name."""
        path = Path(image) if isinstance(image, PATH_TYPES) else None
        return self._result(name, path, None, upright_pixels(image, name), min_score, boxes)

    def _result(
        self,
        name: str,
        path: Path | None,
        moment: Moment | None,
        pixels: Image.Image,
        min_score: float | None,
        boxes: Any = None,
    ) -> Result:
        min_score = MIN_SCORE if min_score is None else arguments.as_min_score(min_score)
        given = {}
        if boxes is not None:
            drops_unknown = self._model.settings.detect.unknown_objects == "miss"
            detected = read_given_boxes(boxes, pixels.size, self.vocabulary, drops_unknown)
            given[BoxesNode.kind] = vars(detected)
        with explaining_full_gpu("Free it, or set a half precision."):
            records = self._graph.records(pixels, name, given)
        is_learned = self._is_learned(name, None if moment else path, pixels)
        return Result.of(name, path, moment, pixels, records, self._model, is_learned, min_score)

    def _is_learned(self, name: str, file: Path | None, pixels: Image.Image) -> bool:
        """Whether the model was trained on an image. The search for one image uses no cache."""
        source = ImageInMemory(pixels, checksum(file) if file else "")
        images = ImageSet(Path(), photo_split([(source, name)], self.vocabulary), training=False)
        return bool(self._model.learned.among(images)[0])

    def file_results(
        self, name: str, path: Path, min_score: float | None, fps: float
    ) -> Iterator[Result]:
        """A photograph's result, or those of a video's frames, under this name."""
        if not VIDEO.is_for(path):
            yield self.named_result(name, path, min_score)
            return
        VIDEO.require(path)
        from hoipipe.data.images.video_decoding import sampled_frames

        for moment, picture in sampled_frames(path, fps):
            yield self._result(name, path, moment, picture, min_score)

    def stream(
        self, photos: Photo | Iterable[Photo], min_score: float | None = None, fps: float = FPS
    ) -> Iterator[Result]:
        """A result per image, in order, empty ones too. A folder stands for all the files in it.

        A video gives `fps` frames a second. If it is damaged, its sound frames come before the error.
        """
        fps = arguments.as_fps(fps)
        for position, photo in enumerate(each_photo(photos)):
            if isinstance(photo, PATH_TYPES):
                for folder, name in find_photos([Path(photo)]):
                    yield from self.file_results(name, folder.path(name), min_score, fps)
            else:
                yield self.named_result(str(position), photo, min_score)
