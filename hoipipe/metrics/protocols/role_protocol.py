"""V-COCO's protocol: a class is an action in a role, whatever the category of its object."""

from dataclasses import replace

import numpy as np

from hoipipe.data.arrays import starts, take_or
from hoipipe.data.benchmarks import vcoco_unleaked_ids
from hoipipe.data.boxes import MATCH_IOU, iou, to_inclusive
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.metrics.matching import Matches, best_match
from hoipipe.metrics.protocols.protocol import ROLE_HEADLINE, Mode, Protocol

UNOFFICIAL = "unofficial_"


def _official(boxes: np.ndarray) -> np.ndarray:
    """Convert boxes to the official V-COCO script's form: pixel-inclusive, in float32."""
    return to_inclusive(boxes).astype(np.float32)


def _nearest_people(split: Split, predictions: ScoredTriplets) -> tuple[np.ndarray, np.ndarray]:
    """Return each prediction's nearest person, as an instance row, and whether their boxes match.

    The nearest has the largest IoU, however small. It is -1 in an image with no person.
    """
    instances = split.instances
    people = np.flatnonzero(instances.category == split.person)
    labelled_box = _official(instances.box[people])
    # Neighbouring rows are mostly about one person, who is then matched once.
    columns = (predictions.image, *predictions.human_box.T)
    new_person = np.logical_or.reduce([starts(column) for column in columns])
    predicted_box = _official(predictions.human_box[new_person])

    def overlap(rows: np.ndarray, person_rows: np.ndarray) -> np.ndarray:
        return iou(predicted_box[rows], labelled_box[person_rows], pad=1)

    nearest, best_iou = best_match(predictions.image[new_person], instances.image[people], overlap)
    run = new_person.cumsum() - 1
    return take_or(people, nearest, absent=-1)[run], (best_iou >= MATCH_IOU)[run]


def _triplets_of(split: Split, person: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Return the labelled triplet in which each `person` does their `action`, or -1.

    A person is a row of the instances, or -1 for nobody.
    """
    triplets = split.triplets
    action_count = len(split.vocabulary.actions)
    person_count = len(split.instances) + 1  # the spare last row takes person -1
    table = np.full(person_count * action_count, -1, np.int32)
    table[triplets.human * action_count + triplets.action] = np.arange(len(triplets))
    return table[person * action_count + action]


def match_roles(split: Split, predictions: ScoredTriplets) -> tuple[Matches, Matches]:
    """Match predictions to labels by V-COCO's rules, in scenario 1 and in scenario 2.

    The nearest person decides, however far they are: if their actions are not labelled, the
    prediction is ignored. Where a role's label has no object, scenario 1 wants none predicted, and
    scenario 2 takes any.
    """
    person, person_matches = _nearest_people(split, predictions)
    target = np.where(person_matches, _triplets_of(split, person, predictions.action), -1)

    # A prediction of a role must also have its object right.
    rows = np.flatnonzero((target >= 0) & ~split.vocabulary.agent[predictions.action])
    labelled_object = split.triplets.object[target[rows]]
    predicted_box = predictions.object_box[rows]
    none_labelled = labelled_object < 0
    none_predicted = np.isnan(predicted_box[:, 0])
    instance_box = _official(split.instances.box)
    object_matches = ~none_labelled & (
        iou(_official(predicted_box), instance_box[labelled_object], pad=1) >= MATCH_IOU
    )
    strict = target.copy()
    strict[rows[~(object_matches | (none_labelled & none_predicted))]] = -1
    lenient = target.copy()
    lenient[rows[~(object_matches | none_labelled)]] = -1

    scenario_1 = Matches(
        split=split,
        label=predictions.action,
        image=predictions.image,
        target=strict,
        counts=take_or(split.instances.labelled, person, absent=True),
        eleven_points=False,
    )
    return scenario_1, replace(scenario_1, target=lenient)


class VCocoProtocol(Protocol):
    """The official protocol of V-COCO. The headline score is role mAP in scenario 1, over 24 classes.

    On labels other than the official ones, the scores' keys begin with `unofficial_`.
    """

    @property
    def _prefix(self) -> str:
        return UNOFFICIAL if self.split.lacks else ""

    @property
    def headline_name(self) -> str:
        return self._prefix + ROLE_HEADLINE

    @property
    def headline_classes(self) -> np.ndarray:
        """A mask (classes,) of the roles with an object, less `point`, as papers report them."""
        actions = self.split.vocabulary.actions
        return np.array([role != "agent" and verb != "point" for verb, role in actions])

    @property
    def paper_columns(self) -> dict[str, str]:
        return {f"{self._prefix}role_s{number}_24": f"Scenario {number}" for number in (1, 2)}

    def match(self, predictions: ScoredTriplets) -> Matches:
        return match_roles(self.split, predictions)[0]

    def modes(self, predictions: ScoredTriplets) -> dict[str, Mode]:
        """Rank for agent AP, and for role AP in scenarios 1 and 2."""
        vocabulary = self.split.vocabulary
        strict, lenient = match_roles(self.split, predictions)
        order = strict.order(predictions.score)
        scenarios = {1: strict.ranked(order), 2: lenient.ranked(order)}
        name = f"{self._prefix}agent"
        verbs = [verb for verb, _ in vocabulary.actions]
        agents = vocabulary.agent
        modes = {name: Mode(scenarios[1], listed=agents, means={name: agents}, names=verbs)}
        roles = ~agents
        for scenario, ranking in scenarios.items():
            name = f"{self._prefix}role_s{scenario}"
            means = {f"{name}_25": roles, f"{name}_24": self.headline_classes}
            modes[name] = Mode(ranking, listed=roles, means=means, names=vocabulary.class_names)
        return modes

    def image_subsets(self) -> dict[str, np.ndarray]:
        """Mask the test images that are in COCO val2017, which COCO detectors did not train on."""
        unleaked = np.isin(self.split.images.number, vcoco_unleaked_ids())
        return {"unleaked": unleaked} if unleaked.any() else {}

    def caveats(self) -> list[str]:
        if not self.split.lacks:
            return []
        return [f"These are not official scores. Those need {self.split.lacks}."]
