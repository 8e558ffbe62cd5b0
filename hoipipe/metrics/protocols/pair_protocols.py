"""HICO-DET's protocol, which also scores custom datasets: a class is a verb with an object."""

from dataclasses import replace

import numpy as np

from hoipipe.data.benchmarks import hico_rare
from hoipipe.data.boxes import MATCH_IOU, iou
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.metrics.matching import Matches, best_match
from hoipipe.metrics.protocols.protocol import PAIR_HEADLINE, Mode, Protocol

RARE_BELOW = 10  # training pairs
GROUP_HEADINGS = {
    "full": "Full",
    "rare": "Rare",
    "non_rare": "Non-rare",
    "unseen": "Unseen",
    "seen": "Seen",
}


def match_pairs(split: Split, predictions: ScoredTriplets) -> Matches:
    """Match predictions to labels by HICO-DET's rule.

    A pair's overlap is the lesser of its two IoUs. A prediction goes to the labelled pair of its class
    with the most overlap, whether or not another has taken that.
    """
    label = split.vocabulary.class_table[predictions.category, predictions.action]
    human_box, object_box = split.pair_boxes

    def overlap(rows: np.ndarray, triplet_rows: np.ndarray) -> np.ndarray:
        human_iou = iou(predictions.human_box[rows].astype(np.float64), human_box[triplet_rows])
        object_iou = iou(predictions.object_box[rows].astype(np.float64), object_box[triplet_rows])
        object_iou[split.triplets.object[triplet_rows] < 0] = 1
        return np.minimum(human_iou, object_iou)

    keys_per_image = len(split.vocabulary.class_names) + 1  # one more, for the label -1
    best_triplet, best_overlap = best_match(
        keys=predictions.image * keys_per_image + label,
        others=split.triplets.image * keys_per_image + split.classes,
        overlap=overlap,
    )
    return Matches(
        split=split,
        label=label,
        image=predictions.image,
        target=np.where(best_overlap >= MATCH_IOU, best_triplet, -1),
        counts=label >= 0,
        eleven_points=True,
    )


class PairProtocol(Protocol):
    """HICO-DET's rules on any classes. A class with under 10 training pairs is rare.

    The headline score is the mAP over all classes (Full) in the Default setting.
    """

    @property
    def headline_name(self) -> str:
        return PAIR_HEADLINE

    @property
    def headline_classes(self) -> np.ndarray:
        return np.ones(len(self.split.vocabulary.combinations), bool)

    @property
    def paper_columns(self) -> dict[str, str]:
        return {f"default_{group}": heading for group, heading in GROUP_HEADINGS.items()}

    def match(self, predictions: ScoredTriplets) -> Matches:
        return match_pairs(self.split, predictions)

    def rare_classes(self) -> np.ndarray | None:
        if self.training is None:
            return None
        pairs = np.bincount(self.training.classes, minlength=len(self.headline_classes))
        return pairs < RARE_BELOW

    def modes(self, predictions: ScoredTriplets) -> dict[str, Mode]:
        """Rank in the Default setting, and in Known Object if the split has image-level labels."""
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
            modes[setting] = Mode(
                ranking=matches.ranked(order),
                listed=self.headline_classes,
                means=means,
                names=names,
            )
        return modes


class HicoDetProtocol(PairProtocol):
    """The official protocol of HICO-DET, with its fixed list of 138 rare classes."""

    def rare_classes(self) -> np.ndarray:
        return hico_rare()

    def caveats(self) -> list[str]:
        if self.split.present is not None:
            return []
        return ["Known Object is left out: it needs the test split, and anno.mat under the root."]
