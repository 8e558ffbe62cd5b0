"""Interactions in unlabelled photographs: the same stages and cache, with an exported model."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from hoipipe.cache.artifact import Stored
from hoipipe.cache.locks import lease
from hoipipe.cache.memo import file_checksum
from hoipipe.cache.model_file import ModelFile
from hoipipe.cache.reader import Reader
from hoipipe.data.detections import Detections
from hoipipe.data.images import to_rgb
from hoipipe.data.photos import find_photos, photo_split
from hoipipe.errors import HoipipeError
from hoipipe.models.devices import as_guest
from hoipipe.pipeline.build import build, readable, settle_bad_images
from hoipipe.pipeline.export import backbone_weights
from hoipipe.pipeline.graph import Graph
from hoipipe.pipeline.run import repairing
from hoipipe.pipeline.runner import Resources, Runner
from hoipipe.settings import Settings
from hoipipe.settings.stages import MIN_SCORE
from hoipipe.stages import regroup, score
from hoipipe.stages.imageset import ImageSet
from hoipipe.stages.step import Node

SHIPPED = Path(__file__).parents[1] / "models" / "shipped" / "context-vcoco.safetensors"
CHANGEABLE = ("detect.", "detectron2.", "extract.backbone", "extract.precision", "regroup.")
Box = tuple[float, float, float, float]
Photo = str | os.PathLike[str] | Image.Image | np.ndarray


class Triplet(NamedTuple):
    """Boxes are x1, y1, x2, y2 in pixels of the upright image. Not every action has an object."""

    image: str
    verb: str
    role: str
    object: str | None
    score: float
    human_box: Box
    object_box: Box | None


@dataclass(frozen=True)
class Predictor:
    file: ModelFile
    graph: Graph
    fitted: regroup.Fitted

    @classmethod
    def open(
        cls, path: Path | None, changes: Mapping[str, Any], cache: Path, download: bool = True
    ) -> "Predictor":
        file = ModelFile.open(Path(os.path.abspath(path or SHIPPED)))
        if "perception" not in file.about:
            raise HoipipeError(
                f"{path}: is a model from the cache; `hoipipe export --format model` completes it"
            )
        if fixed := [name for name in changes if not name.startswith(CHANGEABLE)]:
            raise HoipipeError(f"{fixed[0]} was fixed when the model was trained")
        fitted = regroup.Fitted.from_json(file.about["regroup"])
        values = (
            file.about["settings"]
            | file.about["perception"]
            | fitted.settings.pick()
            | dict(changes)
        )
        settings = Settings.of(values)
        if "annotations" in vars(settings.detect).values():
            raise HoipipeError("photographs have no annotations; choose another detect.* source")
        fitted = replace(fitted, settings=regroup.unfitted(settings.regroup))
        return cls(file, Graph(cache, settings, download), fitted)

    def nodes(self) -> list[Node]:
        graph, path = self.graph, self.file.path
        if backbone_weights(graph) != self.file.about["backbone"]:
            raise HoipipeError(
                f"{path}: was trained on other weights than those of {graph.settings.extract.backbone}; "
                "set extract.backbone to the ones that it knows"
            )
        model = Stored(path, file_checksum(graph.cache, path, "--model"))
        scores = score.scores_node(graph.cache, graph.settings, model, graph.head_inputs)
        predictions = regroup.predictions_node(
            graph.cache, self.fitted, self.file.vocabulary, scores
        )
        return [*graph.upto("extract"), scores, predictions]

    def images(self, photos: Sequence[tuple[Path, str]], skip_bad: bool) -> ImageSet:
        return ImageSet(
            self.graph.cache, photo_split(photos, self.file.vocabulary), False, skip_bad
        )

    def predict(self, images: ImageSet, runner: Runner, min_score: float) -> Detections:
        """For the usable images, each one's best first."""
        self.file.tensors()  # a damaged file is reported before any work

        def run() -> Detections:
            nodes = self.nodes()
            build(runner, nodes, [images])
            if not len(images.good):
                settle_bad_images([images])
            reader = Reader(readable(nodes[-1:], images, images.good))
            return regroup.collect(reader, images.good, min_score)

        found = repairing(run)
        return found[np.lexsort((-found.score, found.image))]


def triplets(found: Detections, images: ImageSet) -> list[Triplet]:
    table = found.table(images.labels.images.name, images.labels.vocabulary)
    return [
        Triplet(
            table.image[row],
            table.verb[row],
            table.role[row],
            table.object[row] or None,
            float(table.score[row]),
            tuple(table.human_box[row].tolist()),
            tuple(table.object_box[row].tolist()) if table.object[row] else None,
        )
        for row in range(len(table))
    ]


def _saved(photo: Image.Image | np.ndarray, folder: Path, name: str) -> tuple[Path, str]:
    if isinstance(photo, np.ndarray):
        if (
            photo.dtype != np.uint8
            or photo.shape[2:] not in ((), (3,), (4,))
            or photo.ndim < 2
            or not photo.size
        ):
            raise HoipipeError(
                f"image {name} is a {photo.dtype} array of shape {photo.shape}; "
                "give uint8 of shape (height, width, 3), in RGB order"
            )
        photo = Image.fromarray(photo)
    to_rgb(ImageOps.exif_transpose(photo)).save(folder / name, "PNG", compress_level=1)
    return folder, name


def predict(
    photos: Photo | Sequence[Photo],
    model: str | os.PathLike[str] | None = None,
    min_score: float = MIN_SCORE,
    cache: str | os.PathLike[str] | None = None,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
) -> list[Triplet]:
    """The interactions in photographs: paths of files or folders, PIL images, or RGB uint8 arrays.

    An image from memory is named by its position in `photos`. Work is kept only if `cache` names
    a folder. `model` is a file from `hoipipe export --format model`.
    """
    given = (
        [photos]
        if isinstance(photos, str | os.PathLike | Image.Image | np.ndarray)
        else list(photos)
    )
    paths = [Path(photo) for photo in given if not isinstance(photo, Image.Image | np.ndarray)]
    with tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch, as_guest():
        found = find_photos(paths) if paths else []
        for number, photo in enumerate(given):
            if isinstance(photo, Image.Image | np.ndarray):
                found.append(_saved(photo, Path(scratch), str(number)))
        if not found:
            return []
        home = Path(os.path.abspath(cache or Path(scratch, "cache")))
        predictor = Predictor.open(Path(model) if model else None, settings or {}, home)
        images = predictor.images(found, skip_bad=False)
        with lease(home), Runner(Resources(workers=1, device=device), home) as runner:
            detections = predictor.predict(images, runner, min_score)
        settle_bad_images([images])
        return triplets(detections, images)
