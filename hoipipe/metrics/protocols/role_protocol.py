"""V-COCO's protocol: a class is an action in a role, whatever the category of its object."""

import numpy as np

from hoipipe.data.arrays import starts
from hoipipe.data.boxes import MATCH_IOU, iou, to_inclusive
from hoipipe.data.published_lists import vcoco_unleaked_ids
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.metrics.matching import Matches, best_match
from hoipipe.metrics.protocols.protocol import Mode, Protocol

UNOFFICIAL = "unofficial_"


def _official(boxes: np.ndarray) -> np.ndarray:
    """The official V-COCO script computes in float32, on inclusive boxes."""
    return to_inclusive(boxes).astype(np.float32)


def match_roles(split: Split, detections: ScoredTriplets) -> tuple[Matches, Matches]:
    """V-COCO, in scenarios 1 and 2: the nearest person decides, however far they are."""
    boxed, links, actions = split.instances, split.triplets, len(split.vocabulary.actions)
    people, boxes = np.flatnonzero(boxed.category == split.person), _official(boxed.box)
    # Neighbouring rows are mostly about one person, who is then matched once.
    new = np.logical_or.reduce([starts(c) for c in (detections.image, *detections.human_box.T)])
    humans, run = _official(detections.human_box[new]), new.cumsum() - 1
    nearest, most = best_match(
        detections.image[new],
        boxed.image[people],
        lambda rows, found: iou(humans[rows], boxes[people[found]], pad=1),
    )
    person = np.append(people, -1)[nearest][run]
    triplet_of = np.full((len(boxed) + 1) * actions, -1, np.int32)
    triplet_of[links.human * actions + links.action] = np.arange(len(links))
    target = np.where(most[run] >= MATCH_IOU, triplet_of[person * actions + detections.action], -1)

    rows = np.flatnonzero((target >= 0) & ~split.vocabulary.agent[detections.action])
    role, given = links.object[target[rows]], detections.object_box[rows]
    placed = (role >= 0) & (iou(_official(given), boxes[role], pad=1) >= MATCH_IOU)
    strict, lenient = target.copy(), target.copy()
    strict[rows[~(placed | ((role < 0) & np.isnan(given[:, 0])))]] = -1
    lenient[rows[~(placed | (role < 0))]] = -1
    counts = np.append(boxed.labelled, True)[person]
    shared = split, detections.action, detections.image
    return Matches(*shared, strict, counts, eleven_points=False), Matches(
        *shared, lenient, counts, eleven_points=False
    )


class VCocoProtocol(Protocol):
    """The official protocol of V-COCO. On other labels than the official ones, its keys say so."""

    @property
    def _prefix(self) -> str:
        return UNOFFICIAL if self.split.lacks else ""

    @property
    def headline_name(self) -> str:
        """Role mAP in scenario 1, over 24 classes."""
        return f"{self._prefix}role_s1_24"

    @property
    def headline_classes(self) -> np.ndarray:
        """The roles with an object, less `point`, as papers report them."""
        actions = self.split.vocabulary.actions
        return np.array([role != "agent" and verb != "point" for verb, role in actions])

    def match(self, predictions: ScoredTriplets) -> Matches:
        """By scenario 1."""
        return match_roles(self.split, predictions)[0]

    def modes(self, predictions: ScoredTriplets) -> dict[str, Mode]:
        """The agent alone, and the roles in scenarios 1 and 2."""
        vocabulary = self.split.vocabulary
        strict, lenient = match_roles(self.split, predictions)
        order = strict.order(predictions.score)
        scenarios = {1: strict.ranked(order), 2: lenient.ranked(order)}
        name = f"{self._prefix}agent"
        verbs = [verb for verb, _ in vocabulary.actions]
        modes = {name: Mode(scenarios[1], vocabulary.agent, {name: vocabulary.agent}, verbs)}
        roles = ~vocabulary.agent
        for scenario, ranking in scenarios.items():
            name = f"{self._prefix}role_s{scenario}"
            means = {f"{name}_25": roles, f"{name}_24": self.headline_classes}
            modes[name] = Mode(ranking, roles, means, vocabulary.class_names)
        return modes

    def image_subsets(self) -> dict[str, np.ndarray]:
        """The test images in COCO val2017, which COCO's detectors did not train on."""
        unleaked = np.isin(self.split.images.number, vcoco_unleaked_ids())
        return {"unleaked": unleaked} if unleaked.any() else {}

    def caveats(self) -> list[str]:
        """Whether the labels are the official ones."""
        if not self.split.lacks:
            return []
        return [f"These are not official scores. Those need {self.split.lacks}."]
