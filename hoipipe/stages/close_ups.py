"""Close-ups: the image-text model's embeddings of a few windows around an image's likeliest pairs.

The windows are chosen from the boxes alone, so neither a head nor a list of verbs changes them.
"""

from functools import partial
from typing import Any

import numpy as np

from hoipipe.data.boxes import area, iou_matrix
from hoipipe.data.vocabulary import PERSON
from hoipipe.models.perception.interfaces import DetectedBoxes
from hoipipe.stages.graph.feeding import feed_boxes
from hoipipe.stages.graph.node import SourceNode
from hoipipe.stages.graph.sources import Source
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.phrases import TextModel
from hoipipe.stages.select import ADDED, SELECTION, SelectionNode, selected_boxes

MARGIN = 0.08  # on each side of a pair's union, as a share of its longer side
NARROWEST = 0.7  # a window's shorter side over its longer, where the image has the room
REACH = 0.1  # the gap, in a person's sides, over which a pair's weight falls by e
TWO_PEOPLE = 0.2  # the weight of a pair of people, against one with another object
NO_OBJECT = 0.3  # and that of a person alone
CANDIDATES = 64  # the heaviest pairs, among whose windows the choice is made
LEAST_GAIN = 0.03  # of all the weight: a window that covers less is not worth a network's pass
CLOSE_UPS = "close_ups"


def window_around(unions: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a window (P, 4) around each union box (P, 4): padded, not too narrow, inside the image."""
    sides = unions[:, 2:] - unions[:, :2]
    longer = sides.max(1, keepdims=True)
    sides = np.maximum(sides, NARROWEST * longer) + 2 * MARGIN * longer
    sides = sides.clip(1, size)
    top_left = ((unions[:, :2] + unions[:, 2:] - sides) / 2).clip(0, size - sides)
    return np.concatenate([top_left, top_left + sides], 1)


def pair_unions(humans: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the union box (P, 4) of each person (P, 4) and their object (P, 4)."""
    top_left = np.minimum(humans[:, :2], targets[:, :2])
    return np.concatenate([top_left, np.maximum(humans[:, 2:], targets[:, 2:])], 1)


def _weighted_pairs(instances: DetectedBoxes) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's union box (P, 4) and weight (P,).

    Confident boxes, large people and near objects weigh most.
    """
    is_person = instances.category == PERSON
    human, target = np.nonzero(np.broadcast_to(is_person[:, None], (len(instances),) * 2))
    humans = instances.box[human]
    targets = instances.box[target]
    unions = pair_unions(humans, targets)
    spans = sum(boxes[:, 2:] - boxes[:, :2] for boxes in (humans, targets))
    gap = np.linalg.norm((unions[:, 2:] - unions[:, :2] - spans).clip(0), axis=1)
    side = np.sqrt(area(humans).clip(1))
    partner = instances.score[target] * np.where(is_person[target], TWO_PEOPLE, 1)
    partner = np.where(human == target, NO_OBJECT, partner * np.exp(-gap / (REACH * side)))
    return unions, instances.score[human] * side * partner


def choose_windows(instances: DetectedBoxes, size: tuple[int, int], most: int) -> np.ndarray:
    """Choose up to `most` windows (K, 4) in whole pixels, the most useful first. K is 0 with no person.

    The choice is greedy: each window most raises the weighted sum, over the pairs, of the best IoU of
    the pair's window with a chosen one.
    """
    unions, weights = _weighted_pairs(instances)
    heaviest = np.argsort(-weights, kind="stable")[:CANDIDATES]
    weights = weights[heaviest]
    windows = window_around(unions[heaviest], size)
    windows = np.concatenate([np.floor(windows[:, :2]), np.ceil(windows[:, 2:])], 1)
    overlaps = iou_matrix(windows, windows)
    covered = np.zeros(len(windows))
    chosen: list[int] = []
    while len(chosen) < min(most, len(windows)):
        gains = (overlaps - covered).clip(0) @ weights
        best = int(gains.argmax())
        if chosen and gains[best] <= LEAST_GAIN * weights.sum():
            break
        chosen.append(best)
        covered = np.maximum(covered, overlaps[best])
    return np.minimum(windows[chosen], size * 2).astype(np.float32)


def _windows(shard: ShardInputs, row: int, most: int) -> np.ndarray:
    """Choose an image's windows, ignoring boxes added from the labels, which a window would leak."""
    selection = shard.reader.read(SELECTION, row)
    found = selected_boxes(selection)[selection["raw"] != ADDED]
    return choose_windows(found, shard.image(row).size, most)


def _embed_windows(source: Source[Any], most: int, shard: ShardInputs) -> Results:
    windows = [_windows(shard, row, most) for row in range(len(shard))]
    encoder = shard.open(source)
    no_embeddings = np.zeros((0, encoder.width))
    for row, embeddings in feed_boxes(shard, encoder, windows, encoder.embed, no_embeddings):
        record = {"window": windows[row], "embedding": embeddings.astype(np.float16)}
        yield row, {CLOSE_UPS: record}


class CloseUpsNode(SourceNode[Any]):
    """The node of up to `most` windows per image, with their embeddings. Its key has no verb or head."""

    stage = "extract"
    kind = CLOSE_UPS
    suffix = ".h5"

    def __init__(self, model: TextModel, selection: SelectionNode, most: int) -> None:
        super().__init__(model.network, [selection])
        self.model = model
        self.most = most

    def settings(self) -> dict[str, Any]:
        return {"text.close_ups": self.most}

    def check_before(self) -> None:
        self.model.check()

    def computation(self) -> Computation:
        return partial(_embed_windows, self.source, self.most)
