"""HICO-DET's protocol, whose rules also score users' own labels: a class is a verb with an object."""

from dataclasses import replace

import numpy as np

from hoipipe.data.boxes import MATCH_IOU, iou
from hoipipe.data.published_lists import hico_rare
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.metrics.matching import Matches, best_match
from hoipipe.metrics.protocols.protocol import Mode, Protocol

RARE_BELOW = 10  # training pairs


def match_pairs(split: Split, detections: ScoredTriplets) -> Matches:
    """HICO-DET: the pair of the same class with the largest lesser IoU, taken or not."""
    label = split.vocabulary.class_table[detections.category, detections.action]
    classes, (humans, targets) = len(split.vocabulary.class_names) + 1, split.pair_boxes

    def overlap(rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        of_objects = iou(detections.object_box[rows].astype(np.float64), targets[found])
        of_objects[split.triplets.object[found] < 0] = 1
        return np.minimum(
            iou(detections.human_box[rows].astype(np.float64), humans[found]), of_objects
        )

    keys = detections.image * classes + label
    best, most = best_match(keys, split.triplets.image * classes + split.classes, overlap)
    return Matches(
        split,
        label,
        detections.image,
        np.where(most >= MATCH_IOU, best, -1),
        label >= 0,
        eleven_points=True,
    )


class PairProtocol(Protocol):
    """HICO-DET's rules on any classes. Those with under 10 training pairs are rare."""

    @property
    def headline_name(self) -> str:
        """Default Full."""
        return "default_full"

    @property
    def headline_classes(self) -> np.ndarray:
        """All of them."""
        return np.ones(len(self.split.vocabulary.combinations), bool)

    def match(self, predictions: ScoredTriplets) -> Matches:
        """By the Default setting."""
        return match_pairs(self.split, predictions)

    def rare_classes(self) -> np.ndarray | None:
        """Counted on the training labels, if they are given."""
        if self.training is None:
            return None
        pairs = np.bincount(self.training.classes, minlength=len(self.headline_classes))
        return pairs < RARE_BELOW

    def modes(self, predictions: ScoredTriplets) -> dict[str, Mode]:
        """Default; and Known Object, if the split says which objects each image holds."""
        default = self.match(predictions)
        settings = {"default": default}
        if self.split.present is not None:
            known = self.split.present[predictions.image, predictions.category]
            settings["known_object"] = replace(default, counts=default.counts & known)
        order = default.order(predictions.score)
        names = self.split.vocabulary.class_names
        modes = {}
        for setting, matches in settings.items():
            means = {f"{setting}_{group}": classes for group, classes in self.class_groups.items()}
            modes[setting] = Mode(matches.ranked(order), self.headline_classes, means, names)
        return modes


class HicoDetProtocol(PairProtocol):
    """The official protocol of HICO-DET."""

    def rare_classes(self) -> np.ndarray:
        """The official 138."""
        return hico_rare()

    def caveats(self) -> list[str]:
        """Whether Known Object is missing."""
        if self.split.present is not None:
            return []
        return ["Known Object is left out: it needs the test split, and anno.mat under the root."]
