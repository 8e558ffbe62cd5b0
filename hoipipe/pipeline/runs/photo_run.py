"""A run on unlabelled photographs: the same graph and cache, with a finished model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.split import PHOTOGRAPHS, ScoredTriplets, photo_split
from hoipipe.errors import HoipipeError
from hoipipe.pipeline.execution.build import build, repairing, settle_unusable_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.pipeline.runs.image_ids import check_image_ids
from hoipipe.pipeline.runs.input_checks import check_inputs
from hoipipe.pipeline.runs.model_checks import check_objects, check_parts
from hoipipe.pipeline.runs.stage_graph import Perception, StageGraph
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.video_images import with_frames


def in_order_from(min_score: float, predictions: ScoredTriplets) -> ScoredTriplets:
    """The triplets from `min_score` up, by image, and each one's best first."""
    predictions = predictions[predictions.score >= min_score]
    return predictions[np.lexsort((-predictions.score, predictions.image))]


@dataclass(frozen=True)
class PhotoRun:
    """A finished model, with the graph that applies it to photographs."""

    model: FinishedModel
    graph: StageGraph

    @classmethod
    def of(cls, model: FinishedModel, cache: Path) -> Self:
        """No network is loaded yet."""
        settings = model.settings
        if "annotations" in dict(settings.detect).values() or settings.score.pairs == "annotated":
            raise HoipipeError("photographs have no annotations; choose another detect.* source")
        objects = model.vocabulary.objects
        perception = Perception.of(cache, settings, objects, [PHOTOGRAPHS], download=True)
        check_objects(model, perception)
        return cls(model, model.graph(perception))

    def images(
        self, photos: Sequence[tuple[ImageSource, str]], fps: float, skip_bad: bool
    ) -> ImageSet:
        """These photographs and videos, each a source and a name in it, as a set to predict on."""
        cache = self.graph.model.cache
        labels = photo_split(with_frames(cache, photos, fps), self.model.vocabulary)
        labels = replace(labels, trusted=self.model.settings.labels.trusted)
        return ImageSet(cache, labels, training=False, skip_bad=skip_bad)

    def predict(self, images: ImageSet, executor: Executor, min_score: float) -> ScoredTriplets:
        """The triplets from `min_score` up of the usable images, each one's best first."""
        # Their sizes, at the least, come from their files.
        usable = images.usable(needs_pixels=True)
        if not len(usable):
            settle_unusable_images([images])
        check_inputs(self.graph.perception, images)
        check_image_ids(self.graph.perception, [images])
        check_parts(self.model, self.graph.perception)
        node = self.graph.predictions

        def compute() -> ScoredTriplets:
            build(executor, self.graph.plan({node: [usable]}))
            return node.read(usable, self.model.vocabulary)

        return in_order_from(min_score, repairing(compute))
