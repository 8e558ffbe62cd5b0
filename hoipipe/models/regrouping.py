"""From a head's factors to final scores: Eq. 1, then a way to settle rivals for a person or an object."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hoipipe.data.arrays import AlignedArrays, first_rows, row_numbers
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.settings.stage_settings import RegroupSettings

# fmt: off
PAPER_EXCLUSIVE = (
    "drink-instr", "eat-instr", "hit-instr", "hit-obj", "hold-obj", "jump-instr", "read-obj",
    "skateboard-instr", "ski-instr", "snowboard-instr", "talk_on_phone-instr", "throw-obj",
    "work_on_computer-instr",
)
# fmt: on


@dataclass(frozen=True)
class ScoredCandidates(AlignedArrays):
    """Scored (person, object, action) rows of any number of images.

    People and objects are numbered across the images, each from 0. Object -1 is "no object".
    """

    human: np.ndarray
    object: np.ndarray
    action: np.ndarray
    label: np.ndarray  # the class
    verb_score: np.ndarray
    interactiveness: np.ndarray  # 1 where the action is not an interaction
    human_score: np.ndarray
    object_score: np.ndarray


@dataclass(frozen=True)
class Prior(AlignedArrays):
    """Per class: how far people and objects keep to one partner."""

    exclusive: np.ndarray
    object_share: np.ndarray  # of pairs whose object has no other person, smoothed
    person_share: np.ndarray  # of pairs whose person has no other object, smoothed


@dataclass(frozen=True)
class Shares(AlignedArrays):
    """What the training labels say of each class. No setting has a part in it."""

    unshared: np.ndarray  # of pairs whose object has no other person, which β is held against
    object_share: np.ndarray
    person_share: np.ndarray

    def prior(self, settings: RegroupSettings, class_names: Sequence[str]) -> Prior:
        exclusive = self.unshared > settings.beta
        if settings.prior == "paper":
            exclusive = np.isin(class_names, PAPER_EXCLUSIVE)
        return Prior(exclusive, self.object_share, self.person_share)


def count_shares(split: Split) -> Shares:
    classes, real = len(split.vocabulary.class_names), split.triplets.object >= 0
    rows = np.stack([split.classes, split.triplets.human, split.triplets.object])[:, real]
    label, human, target = rows
    distinct = first_rows(*rows)
    pairs, alone = np.bincount(label, minlength=classes), []
    for side in (target, human):
        group = row_numbers(label, side)
        alone.append(np.bincount(label, np.bincount(group[distinct])[group] == 1, classes))
    return Shares(
        alone[0] / pairs.clip(1), (alone[0] + 1) / (pairs + 2), (alone[1] + 1) / (pairs + 2)
    )


def check_prior(settings: RegroupSettings, vocabulary: Vocabulary) -> None:
    if settings.prior == "paper" and not set(PAPER_EXCLUSIVE) <= set(vocabulary.class_names):
        raise HoipipeError("regroup.prior=paper is a list of V-COCO's classes; use `labels`")


def lis(scores: np.ndarray) -> np.ndarray:
    """Low-grade instance suppression, with the IDN paper's T, k and ω."""
    return 8.3 / (1 + np.exp(12 - 10 * scores))


def fuse(rows: ScoredCandidates, settings: RegroupSettings) -> np.ndarray:
    """Eq. 1, with powers on its factors. 0 for a pair that NIS drops."""
    human, target = rows.human_score, rows.object_score
    if settings.lis:
        human, target = lis(human), np.where(rows.object < 0, 1, lis(target))
    scores = (
        rows.verb_score * rows.interactiveness**settings.gate * (human * target) ** settings.power
    )
    return np.where(rows.interactiveness >= settings.nis, scores, 0)


def _best(keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """True at each key's highest score; at the first on ties."""
    top = np.zeros(keys.max(initial=0) + 1)
    np.maximum.at(top, keys, scores)
    rows = np.flatnonzero(scores == top[keys])
    top[keys[rows]] = len(keys)
    np.minimum.at(top, keys[rows], rows.astype(float))
    best = np.zeros(len(keys), bool)
    best[rows] = top[keys[rows]] == rows
    return best


def _exclusive(
    people: np.ndarray, objects: np.ndarray, locks: np.ndarray, scores: np.ndarray, min_score: float
) -> np.ndarray:
    """The greedy pass by falling score, in rounds: a pair that is best for both its ends is taken."""
    kept = np.zeros(len(scores), bool)
    assigned, locked = (np.zeros(keys.max(initial=0) + 1, bool) for keys in (people, objects))
    rows = np.flatnonzero(scores > min_score)
    while len(rows):
        free = ~locks[rows] | _best(objects[rows], scores[rows])
        taken = rows[_best(people[rows], scores[rows]) & free]
        kept[taken] = assigned[people[taken]] = locked[objects[taken[locks[taken]]]] = True
        rows = rows[~assigned[people[rows]] & ~locked[objects[rows]]]
    rows = np.flatnonzero(~assigned[people] & ~locked[objects])
    kept[rows[_best(people[rows], scores[rows])]] = True
    return kept


def regroup(
    rows: ScoredCandidates, scores: np.ndarray, prior: Prior, settings: RegroupSettings
) -> np.ndarray:
    """The final scores. 0 is a deleted row."""
    if settings.method == "none":
        return scores
    real = rows.object >= 0
    people = rows.human * len(prior) + rows.label
    objects = (rows.object + 1) * (rows.action.max(initial=0) + 1) + rows.action
    if settings.method == "max-object":
        return scores * _best(people, scores)
    if settings.method == "exclusive":
        assert settings.min_score is not None
        locks = real & prior.exclusive[rows.label]
        return scores * _exclusive(people, objects, locks, scores, settings.min_score)
    # Soft: a row's shares of all the claims on its object, and on its person, lower its score.
    of_object, of_person = (
        scores / np.bincount(keys, scores)[keys].clip(np.finfo(float).tiny)
        for keys in (objects, people)
    )
    of_object **= settings.object_rivalry * prior.object_share[rows.label] * real
    of_person **= settings.person_rivalry * prior.person_share[rows.label]
    return scores * of_object * of_person
