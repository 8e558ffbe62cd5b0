"""The one stage graph: which nodes a run has, and what each is made from.

    boxes → selection → masks → object_parts ─┐
                      → keypoints → body_parts ┼→ models → scores → regrouping → predictions → metrics
    maps, crops, part_crops, close_ups ───────┘

Runs, `status`, `gc`, `ablate` and `predict` all walk it, through `StageGraph.plan`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.settings.head_settings import MAIN_FEATURES
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.close_ups import CloseUpsNode
from hoipipe.stages.detect.instance_masks import MasksNode
from hoipipe.stages.detect.keypoints import KeypointsNode
from hoipipe.stages.detect.raw_boxes import BoxesNode
from hoipipe.stages.detect.selection import AllBoxesNode, SelectionNode
from hoipipe.stages.detect.source_choice import choose_source
from hoipipe.stages.evaluate import MetricsNode
from hoipipe.stages.extract import FeatureSet, FeaturesNode
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import ImageNode, Node
from hoipipe.stages.graph.planning import Step, plan_steps
from hoipipe.stages.graph.sourced_node import SourcedNode
from hoipipe.stages.graph.sources import NetworkSource, Source
from hoipipe.stages.input_nodes import InputNodes
from hoipipe.stages.parts import BodyPartsNode, ObjectPartsNode
from hoipipe.stages.phrases.asked_verbs import AskedVerbs
from hoipipe.stages.phrases.text_model import TextModel
from hoipipe.stages.regroup.fitting import FittedRegrouping
from hoipipe.stages.regroup.held_out_map import held_out_map
from hoipipe.stages.regroup.predictions_node import PredictionsNode
from hoipipe.stages.regroup.regrouping_node import (
    FittedRegroupingNode,
    GivenRegroupingNode,
    RegroupingNode,
)
from hoipipe.stages.score.scores_node import ScoresNode
from hoipipe.stages.train.model_file import ModelFile
from hoipipe.stages.train.model_node import GivenModelNode, ModelNode, TrainedModelNode
from hoipipe.stages.train.training_set import TrainingSet

PERCEPTION_STAGES = ("detect", "parts", "extract")


@dataclass(frozen=True)
class Perception:
    """The graph up to the head's inputs. A node is there only if the head needs it."""

    settings: Settings
    splits: Sequence[str]  # the names of those that the run reads
    nodes: list[ImageNode]  # parents first
    boxes: BoxesNode
    head_inputs: InputNodes

    @classmethod
    def of(
        cls,
        cache: Path,
        settings: Settings,
        objects: Sequence[str],
        splits: Sequence[str],
        download: bool,
        labels: Mapping[str, Path] | None = None,
    ) -> Self:
        """For a head that knows these `objects`. Nothing is opened or fetched yet."""
        needs = settings.needs

        def source(setting: str) -> Source[Any]:
            return choose_source(cache, setting, settings, objects, download, labels)

        text_model = TextModel.of(cache, settings, download)
        boxes = BoxesNode(source("detect.boxes"))
        selection = AllBoxesNode(boxes)
        if settings.detect.boxes != "annotations":
            selection = SelectionNode(boxes, settings.detect, objects, splits, bool(text_model))
        masks = keypoints = object_parts = body_parts = None
        if needs.object_parts and settings.detect.masks != "box":
            masks = MasksNode(source("detect.masks"), [selection])
        if needs.keypoints:
            keypoints = KeypointsNode(source("detect.keypoints"), [selection])
        if needs.object_parts:
            object_parts = ObjectPartsNode(settings.parts, selection, masks)
        if needs.body_parts and keypoints:
            body_parts = BodyPartsNode(settings.parts, selection, keypoints)

        feature_sets = {
            name: FeatureSet.named(name, cache, settings, download) for name in needs.feature_sets
        }
        features: list[ImageNode] = []
        for name, feature_set in feature_sets.items():
            features.append(FeaturesNode(feature_set, "maps"))
            features.append(FeaturesNode(feature_set, "crops", selection))
            if needs.part_crops and name == MAIN_FEATURES:
                features.append(FeaturesNode(feature_set, "part_crops", body_parts))
        if text_model and needs.close_ups:
            features.append(CloseUpsNode(text_model, selection, needs.close_ups))

        possible = (boxes, selection, masks, keypoints, object_parts, body_parts, *features)
        nodes: list[ImageNode] = [node for node in possible if node]
        read_by_head = [node for node in nodes if node not in (boxes, masks)]
        return cls(
            settings, splits, nodes, boxes, InputNodes(read_by_head, feature_sets, text_model)
        )

    def up_to(self, stage: str) -> list[ImageNode]:
        """The nodes of one of `PERCEPTION_STAGES`, and of those before it."""
        stages = PERCEPTION_STAGES[: PERCEPTION_STAGES.index(stage) + 1]
        return [node for node in self.nodes if node.stage in stages]

    @property
    def sources(self) -> dict[str, Source[Any]]:
        """What its nodes draw from, by the setting that names each."""
        return {
            node.source.setting: node.source for node in self.nodes if isinstance(node, SourcedNode)
        }

    @property
    def networks(self) -> dict[str, NetworkSource[Any]]:
        """Those of its sources that are networks."""
        return {
            setting: source
            for setting, source in self.sources.items()
            if isinstance(source, NetworkSource)
        }


@dataclass(frozen=True)
class StageGraph:
    """Every node of a run. It has `metrics` only if it has labelled test images.

    A model that the run trains may be asked for other verbs than its own. Its `asked_scores` then give
    the predictions, and its `scores` only the regrouping.
    """

    perception: Perception
    model: ModelNode
    scores: ScoresNode
    regrouping: RegroupingNode
    predictions: PredictionsNode
    metrics: MetricsNode | None = None
    asked_scores: ScoresNode | None = None

    @classmethod
    def for_training(
        cls, perception: Perception, training_set: TrainingSet, asked: AskedVerbs | None
    ) -> Self:
        """The graph of a run that trains a model, and scores its own verbs or the `asked` ones."""
        settings = perception.settings
        model = TrainedModelNode(settings, perception.head_inputs, training_set, held_out_map)
        scores = ScoresNode(settings, perception.head_inputs, model)
        regrouping = FittedRegroupingNode(settings.regroup, scores, training_set)
        asked_scores = ScoresNode(settings, perception.head_inputs, model, asked) if asked else None
        predictions = PredictionsNode(asked_scores or scores, regrouping)
        return cls(perception, model, scores, regrouping, predictions, asked_scores=asked_scores)

    @classmethod
    def for_model(
        cls,
        perception: Perception,
        file: ModelFile,
        fitted: FittedRegrouping,
        asked: AskedVerbs | None,
    ) -> Self:
        """The graph of a run that applies a finished model, with its constants, to any `asked` verbs."""
        cache = perception.boxes.cache
        model = GivenModelNode(cache, file)
        scores = ScoresNode(perception.settings, perception.head_inputs, model, asked)
        regrouping = GivenRegroupingNode(cache, fitted)
        return cls(perception, model, scores, regrouping, PredictionsNode(scores, regrouping))

    def scoring(self, images: ImageSet, protocol: Protocol) -> Self:
        """The same graph, with the metrics of these labelled images."""
        return replace(self, metrics=MetricsNode(self.predictions, images, protocol))

    @property
    def nodes(self) -> list[Node]:
        """All of them, parents first."""
        later = (
            self.model,
            self.scores,
            self.regrouping,
            self.asked_scores,
            self.predictions,
            self.metrics,
        )
        return [*self.perception.nodes, *(node for node in later if node)]

    def plan(self, wanted: Mapping[Node, Sequence[Subset]]) -> list[Step]:
        """All that must be in the cache for the `wanted` nodes to hold these images, parents first."""
        return plan_steps(self.nodes, wanted)
