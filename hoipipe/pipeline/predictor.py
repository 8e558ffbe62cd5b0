"""Interactions in unlabelled photographs: the same stages and cache, with an exported model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hoipipe.cache.artifact import StoredFile
from hoipipe.cache.model_file import ModelFile
from hoipipe.cache.remembered import file_checksum
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.cache.unchanged_files import unchanged
from hoipipe.data.datasets.unlabelled import PHOTOGRAPHS, photo_split
from hoipipe.data.formats.joining import to_table
from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.errors import HoipipeError
from hoipipe.models.regrouping import check_prior
from hoipipe.pipeline.execution.build import build, readable, settle_bad_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.experiment import repairing
from hoipipe.pipeline.input_checks import check_inputs
from hoipipe.pipeline.stage_graph import Graph
from hoipipe.settings.run_settings import Settings, known_name
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node
from hoipipe.stages.regroup import predictions as regroup
from hoipipe.stages.score import scoring as score
from hoipipe.stages.train.leaks import LearnedImages, name_marks

SHIPPED = Path(__file__).parents[1] / "models" / "shipped" / "context-vcoco.safetensors"
CHANGEABLE = ("detect.", "detectron2.", "extract.backbone", "extract.precision", "regroup.")
Box = tuple[float, float, float, float]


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
    """An exported model, with the stages that apply it to photographs."""

    file: ModelFile
    checksum: str
    graph: Graph
    fitted: regroup.FittedRegrouping

    @classmethod
    def open(cls, path: Path | None, changes: Mapping[str, Any], cache: Path) -> "Predictor":
        path = Path(os.path.abspath(path or SHIPPED))
        checksum = file_checksum(cache, path, "--model")
        with unchanged({path: checksum}):
            file = ModelFile.open(path)
            file.tensors()  # a damaged file is reported before any work
        about = file.about
        if "perception" not in about:
            raise HoipipeError(
                f"{path}: is a model from the cache; `hoipipe export --format model` completes it"
            )
        if fixed := [name for name in map(known_name, changes) if not name.startswith(CHANGEABLE)]:
            raise HoipipeError(f"{fixed[0]} was fixed when the model was trained")
        fitted = regroup.FittedRegrouping.from_json(about["regroup"], file.vocabulary)
        settings = Settings.of(
            about["settings"] | about["perception"] | fitted.settings.pick() | dict(changes)
        )
        if "annotations" in dict(settings.detect).values():
            raise HoipipeError("photographs have no annotations; choose another detect.* source")
        check_prior(settings.regroup, file.vocabulary)
        counted_anew = (settings.regroup.beta, settings.regroup.prior) != (
            fitted.settings.beta,
            fitted.settings.prior,
        )
        if (
            counted_anew
            and settings.regroup.prior == "labels"
            and "unshared" not in about["regroup"]["prior"]
        ):
            raise HoipipeError(
                f"{path}: hoipipe 0.1.0 fixed its exclusive classes; export it again to change "
                "regroup.beta or regroup.prior"
            )
        fitted = replace(fitted, settings=regroup.unfitted(settings.regroup))
        graph = Graph(cache, settings, objects=file.vocabulary.objects, splits=(PHOTOGRAPHS,))
        return cls(file, checksum, graph, fitted)

    def nodes(self) -> list[Node]:
        graph, path = self.graph, self.file.path
        if graph.backbone_weights != self.file.about["backbone"]:
            raise HoipipeError(
                f"{path}: was trained on other weights than those of {graph.settings.extract.backbone}; "
                "set extract.backbone to the ones that it knows"
            )
        with unchanged({path: self.checksum}):
            model = StoredFile(path, self.checksum)
            scores = score.scores_node(graph.cache, graph.settings, model, graph.head_inputs)
        predictions = regroup.predictions_node(graph.cache, self.fitted, scores)
        return [*graph.upto("extract"), scores, predictions]

    def images(self, photos: Sequence[tuple[ImageSource, str]], skip_bad: bool) -> ImageSet:
        labels = photo_split(photos, self.file.vocabulary)
        return ImageSet(self.graph.cache, labels, False, skip_bad)

    def learned(self, images: ImageSet) -> np.ndarray:
        """Per image: whether the model's weights or its fitted constants came from it."""
        about = self.file.about
        held_out = about.get("fitted_on", {"learned": name_marks(about["held_out"])})
        return (LearnedImages.from_json(about) | LearnedImages.from_json(held_out)).among(images)

    def predict(self, images: ImageSet, runner: Executor, min_score: float) -> ScoredTriplets:
        """For the usable images, each one's best first."""
        images.find_unusable()
        check_inputs(self.graph, images)

        def run() -> ScoredTriplets:
            nodes = self.nodes()
            build(runner, nodes, [images])
            if not len(images.good):
                settle_bad_images([images])
            reader = ShardReader(readable(nodes[-1:], images, images.good))
            return regroup.collect(reader, images.good, min_score)

        found = repairing(run)
        return found[np.lexsort((-found.score, found.image))]


def triplets(found: ScoredTriplets, images: ImageSet) -> list[Triplet]:
    table = to_table(found, images.labels.images.name, images.labels.vocabulary)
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
