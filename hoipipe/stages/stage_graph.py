"""The stage graph: which nodes a run has, and what each is made from.

    boxes → selection → masks → object_parts ─┐
                      → keypoints → body_parts ┼→ [models] → scores → [regrouping] → predictions → metrics
    maps, crops, part_crops, close_ups ───────┘

The nodes in brackets are there only in a run that trains. A finished model brings both as values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from hoipipe.cache.artifact import StoredFile
from hoipipe.stages.evaluate import MetricsNode
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import Node, Step, plan_steps
from hoipipe.stages.model import Model
from hoipipe.stages.perception import Perception
from hoipipe.stages.regroup import PredictionsNode
from hoipipe.stages.score.node import ScoresNode


@dataclass(frozen=True)
class StageGraph:
    """Every node of a run. It has `metrics` only if it has labelled images to score."""

    perception: Perception
    predictions: PredictionsNode
    training: Sequence[Node] = ()  # the nodes that make the model and its regrouping, parents first
    metrics: MetricsNode | None = None

    @classmethod
    def of_model(cls, perception: Perception, model: Model) -> Self:
        """Build the graph that applies a finished model."""
        file = StoredFile(model.path, model.checksum)
        scores = ScoresNode(perception, file, model.card.vocabulary, model.asked)
        return cls(perception, PredictionsNode(scores, model.regrouping))

    @property
    def scores(self) -> ScoresNode:
        return self.predictions.scores

    @property
    def nodes(self) -> list[Node]:
        """All the nodes, parents first."""
        nodes = [
            *self.perception.nodes,
            *self.training,
            self.scores,
            self.predictions,
            self.metrics,
        ]
        return [node for node in dict.fromkeys(nodes) if node]

    def plan(self, wanted: Mapping[Node, Sequence[Subset]]) -> list[Step]:
        """List all that must be in the cache for the `wanted` nodes to hold these images."""
        return plan_steps(self.nodes, wanted)
