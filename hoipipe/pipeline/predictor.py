"""Interactions in unlabelled photographs: the same graph and cache, with an exported model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hoipipe.data.datasets.unlabelled import PHOTOGRAPHS, photo_split
from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError
from hoipipe.models.regrouping import check_prior
from hoipipe.pipeline.execution.build import build, repairing, settle_unusable_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.input_checks import check_inputs
from hoipipe.pipeline.stage_graph import Perception, StageGraph
from hoipipe.settings.head_settings import MAIN_FEATURES
from hoipipe.settings.run_settings import Settings, feature_prefix, known_name, stored_values
from hoipipe.settings.section import show
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.regroup.fitting import FittedRegrouping, unfitted
from hoipipe.stages.train.leaks import LearnedImages, name_hashes
from hoipipe.stages.train.model_card import ImageHashes
from hoipipe.stages.train.model_file import ModelFile

SHIPPED = Path(__file__).parents[1] / "models" / "shipped" / "context-vcoco.safetensors"
CHANGEABLE = ("detect.*", "detectron2.*", "regroup.*", "*.backbone", "*.precision")
Box = tuple[float, float, float, float]


class Triplet(NamedTuple):
    """One interaction in one photograph.

    Boxes are x1, y1, x2, y2 in pixels of the upright image. Not every action has an object.
    """

    image: str
    verb: str
    role: str
    object: str | None
    score: float
    human_box: Box
    object_box: Box | None


def _refuse_fixed(changes: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """Raise for a change to a setting that the head's weights depend on."""
    for name in map(known_name, changes):
        if name not in trained:
            raise HoipipeError(f"{name} cannot be changed: it plays no part in using this model.")
        if not any(fnmatchcase(name, pattern) for pattern in CHANGEABLE):
            raise HoipipeError(
                f"{name} cannot be changed: this model was trained with {show(trained[name])}."
            )


@dataclass(frozen=True)
class Predictor:
    """An exported model, with the graph that applies it to photographs."""

    file: ModelFile
    graph: StageGraph

    @classmethod
    def open(cls, path: Path | None, changes: Mapping[str, Any], cache: Path) -> Self:
        """The model at `path`, or the shipped one, with `changes` to its settings."""
        file = ModelFile.open(path or SHIPPED, cache, "--model")
        file.tensors()  # a damaged file is reported before any work
        card = file.card
        if card.perception is None or card.regroup is None:
            raise HoipipeError(
                f"{file.path}: is a model from the cache; `hoipipe export --format model` completes it"
            )
        fitted = FittedRegrouping.from_stored(card.regroup, card.vocabulary)
        try:
            trained = stored_values(card.settings | card.perception) | fitted.settings.pick()
        except HoipipeError as error:
            raise HoipipeError(f"{file.path}: {error}") from None
        _refuse_fixed(changes, trained)
        settings = Settings.of(trained | dict(changes))
        if "annotations" in dict(settings.detect).values():
            raise HoipipeError("photographs have no annotations; choose another detect.* source")
        regroup = settings.regroup
        check_prior(regroup, card.vocabulary)
        counted_anew = regroup.pick("beta", "prior") != fitted.settings.pick("beta", "prior")
        if counted_anew and regroup.prior == "labels" and card.regroup.prior.unshared is None:
            raise HoipipeError(
                f"{file.path}: hoipipe 0.1.0 fixed its exclusive classes; export it again to change "
                "regroup.beta or regroup.prior"
            )
        perception = Perception.of(
            cache, settings, card.vocabulary.objects, [PHOTOGRAPHS], download=True
        )
        fitted = replace(fitted, settings=unfitted(regroup))
        return cls(file, StageGraph.for_model(perception, file, fitted))

    def images(self, photos: Sequence[tuple[ImageSource, str]], skip_bad: bool) -> ImageSet:
        """These photographs, each a source and a name in it, as a set to predict on."""
        labels = photo_split(photos, self.file.card.vocabulary)
        return ImageSet(self.graph.model.cache, labels, training=False, skip_bad=skip_bad)

    def learned(self, images: ImageSet) -> np.ndarray:
        """Per image: whether the model's weights or its fitted constants came from it."""
        card = self.file.card
        fitted_on = card.fitted_on or ImageHashes(learned=name_hashes(card.held_out).tolist())
        return (LearnedImages.from_card(card) | LearnedImages.from_card(fitted_on)).among(images)

    def _check_backbones(self) -> None:
        """A head means nothing on other features than those that it learned from."""
        card = self.file.card
        trained_on = {MAIN_FEATURES: card.backbone, **card.more_backbones}
        feature_sets = self.graph.perception.head_inputs.feature_sets
        for name, expected in trained_on.items():
            setting = f"{feature_prefix(name)}.backbone"
            checksums = feature_sets[name].source.weight_checksums if name in feature_sets else []
            if checksums != expected:
                value = self.graph.perception.settings.flat()[setting]
                raise HoipipeError(
                    f"{self.file.path}: was trained on other weights than those of {value}; "
                    f"set {setting} to the ones that it knows"
                )

    def predict(self, images: ImageSet, executor: Executor, min_score: float) -> ScoredTriplets:
        """The triplets from `min_score` up of the usable images, each one's best first."""
        # Their sizes, at the least, come from their files.
        usable = images.usable(needs_pixels=True)
        if not len(usable):
            settle_unusable_images([images])
        check_inputs(self.graph.perception, images)
        self._check_backbones()
        node = self.graph.predictions

        def compute() -> ScoredTriplets:
            build(executor, self.graph.plan({node: [usable]}))
            return node.read(usable, self.file.card.vocabulary)

        predictions = repairing(compute)
        predictions = predictions[predictions.score >= min_score]
        return predictions[np.lexsort((-predictions.score, predictions.image))]


def named_triplets(predictions: ScoredTriplets, photos: Split) -> list[Triplet]:
    """Predictions on these photographs, by name."""
    vocabulary = photos.vocabulary
    triplets = []
    for row in range(len(predictions)):
        verb, role = vocabulary.actions[predictions.action[row]]
        category = predictions.category[row]
        triplets.append(
            Triplet(
                image=photos.images.name[predictions.image[row]],
                verb=verb,
                role=role,
                object=vocabulary.objects[category] if category >= 0 else None,
                score=float(predictions.score[row]),
                human_box=tuple(predictions.human_box[row].tolist()),
                object_box=tuple(predictions.object_box[row].tolist()) if category >= 0 else None,
            )
        )
    return triplets
