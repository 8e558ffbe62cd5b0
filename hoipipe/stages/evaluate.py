"""The evaluate stage: the metrics of a run's predictions, stored as JSON."""

from typing import Any

from hoipipe.cache.keys import digest
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import FileNode, Node
from hoipipe.stages.graph.task import LocalTask
from hoipipe.stages.regroup import PredictionsNode


class MetricsNode(FileNode):
    """The node of `protocol`'s metrics on the `test` images. Unusable images count as missed."""

    stage = "evaluate"
    kind = "metrics"
    suffix = ".json"

    def __init__(self, predictions: PredictionsNode, test: ImageSet, protocol: Protocol) -> None:
        super().__init__(predictions.cache, [predictions])
        self.predictions = predictions
        self.test = test
        self.protocol = protocol

    @property
    def _usable(self) -> Subset:
        return self.test.usable(self.predictions.needs_pixels)

    def inputs(self) -> dict[str, str]:
        split = self.protocol.split
        labels = self.test.label_fingerprints
        rules = (
            split.name,
            split.benchmark.name,
            split.lacks,
            split.present,
            split.vocabulary.class_names,
            self.protocol.class_groups,
        )
        return {
            "images": digest(self.predictions.image_keys(self.test), self._usable.rows),
            "labels": digest(labels.triplets, labels.name, *rules),
        }

    def demands(self) -> dict[Node, list[Subset]]:
        return {self.predictions: [self._usable]}

    def _evaluate(self) -> None:
        predictions = self.predictions.read(self._usable, self.protocol.split.vocabulary)
        self.artifact.write_json({"scores": self.protocol.evaluate(predictions)})

    def task(self) -> LocalTask:
        return LocalTask(self._evaluate)

    def read(self) -> dict[str, Any]:
        """Return the stored metrics. The node must be built."""
        return dict(self.stored_file().read_json()["scores"])
