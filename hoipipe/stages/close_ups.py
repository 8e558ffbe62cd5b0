"""The close-ups: the text model's embeddings of a few windows around each image's likeliest pairs."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from hoipipe.models.perception.interfaces import InputImage
from hoipipe.models.perception.pair_windows import choose_windows
from hoipipe.stages.detect.selection import ADDED, AllBoxesNode, selected_boxes
from hoipipe.stages.graph.feature_names import CLOSE_UPS
from hoipipe.stages.graph.feeding import feed
from hoipipe.stages.graph.sourced_node import SourcedNode
from hoipipe.stages.graph.sources import Source
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.phrases.text_model import TextModel


def _windows(shard: ShardInputs, row: int, most: int) -> np.ndarray:
    """Boxes that were added from the labels play no part, or a window would give those away."""
    selection = shard.reader.read(AllBoxesNode.kind, row)
    found = selected_boxes(selection)[selection["raw"] != ADDED]
    return choose_windows(found, shard.image(row).size, most)


def _look(source: Source[Any], most: int, shard: ShardInputs) -> Results:
    rows = range(len(shard))
    windows = [_windows(shard, row, most) for row in rows]
    encoder = shard.open(source)

    def start(images: list[InputImage]) -> Iterable[np.ndarray]:
        embeddings: Iterable[np.ndarray] = encoder.embed(
            images, [windows[image.row] for image in images]
        )
        return embeddings

    empty = [(row, np.zeros((0, encoder.width))) for row in rows if not len(windows[row])]
    seen = feed(shard, encoder, [row for row in rows if len(windows[row])], start)
    for row, embeddings in chain(empty, seen):
        record = {"window": windows[row], "embedding": embeddings.astype(np.float16)}
        yield row, {CLOSE_UPS: record}


class CloseUpsNode(SourcedNode[Any]):
    """Up to `most` windows of an image, with their embeddings. No verb and no head is in its key."""

    stage = "extract"
    kind = CLOSE_UPS
    suffix = ".h5"

    def __init__(self, model: TextModel, selection: AllBoxesNode, most: int) -> None:
        super().__init__(model.source, [selection])
        self.model = model
        self.most = most

    def settings(self) -> dict[str, Any]:
        """The network's config, and the number of windows."""
        return super().settings() | {"text.close_ups": self.most}

    def check_before(self) -> None:
        """Raise for a model that is missing, or is no SigLIP."""
        self.model.check()

    def computation(self) -> Computation:
        """Chooses the windows, and runs the image tower."""
        return partial(_look, self.source, self.most)
