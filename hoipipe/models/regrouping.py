"""Score fusion and regrouping, which turn a head's outputs into final scores.

`fuse` multiplies each candidate's factors, as in the spatial paper's Eq. 1. `regroup` then lowers or
deletes rivals: candidates that claim the same person or the same object.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hoipipe.data.arrays import AlignedArrays, first_rows, row_numbers
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.settings.stage_settings import RegroupSettings

# The V-COCO classes that the spatial paper lists as exclusive.
# fmt: off
PAPER_EXCLUSIVE = (
    "drink-instr", "eat-instr", "hit-instr", "hit-obj", "hold-obj", "jump-instr", "read-obj",
    "skateboard-instr", "ski-instr", "snowboard-instr", "talk_on_phone-instr", "throw-obj",
    "work_on_computer-instr",
)
# fmt: on


@dataclass(frozen=True)
class ScoredCandidates(AlignedArrays):
    """Scored (person, object, action) candidates of any number of images. Every field is (rows,).

    People and objects are numbered across the images, each from 0. Object -1 is "no object".
    """

    human: np.ndarray
    object: np.ndarray
    action: np.ndarray
    label: np.ndarray  # the class
    verb_score: np.ndarray
    interactiveness: np.ndarray  # 1 where the action is not an interaction
    human_score: np.ndarray  # this and `object_score` are the detector's
    object_score: np.ndarray


@dataclass(frozen=True)
class Prior(AlignedArrays):
    """The exclusive-object prior: per class, how often people and objects have a single partner."""

    exclusive: np.ndarray  # whether an object belongs to one person only
    object_share: np.ndarray  # of pairs whose object has no other person, smoothed
    person_share: np.ndarray  # of pairs whose person has no other object, smoothed


def count_shares(split: Split) -> dict[str, np.ndarray]:
    """Count how often each class's objects and people have a single partner in a split's labels.

    The result has `Prior`'s two smoothed shares, and `unshared`: the plain share of pairs whose object
    has no other person. No setting changes it.
    """
    classes = len(split.vocabulary.class_names)
    triplets = split.triplets
    has_object = triplets.object >= 0
    label, human, target = np.stack([split.classes, triplets.human, triplets.object])[:, has_object]
    distinct = first_rows(label, human, target)  # a repeated label is no second partner

    def with_one_partner(instance: np.ndarray) -> np.ndarray:
        group = row_numbers(label, instance)
        partners = np.bincount(group[distinct])[group]
        return np.bincount(label, weights=partners == 1, minlength=classes)

    pairs = np.bincount(label, minlength=classes)
    unshared_objects = with_one_partner(target)
    unshared_people = with_one_partner(human)
    return {
        "object_share": (unshared_objects + 1) / (pairs + 2),
        "person_share": (unshared_people + 1) / (pairs + 2),
        "unshared": unshared_objects / pairs.clip(min=1),
    }


def prior_from_shares(
    shares: Mapping[str, np.ndarray], settings: RegroupSettings, class_names: Sequence[str]
) -> Prior:
    """Build the prior. A class is exclusive if its share is above β, or if the paper lists it."""
    if settings.prior == "paper":
        exclusive = np.isin(class_names, PAPER_EXCLUSIVE)
    else:
        exclusive = shares["unshared"] > settings.beta
    return Prior(exclusive, shares["object_share"], shares["person_share"])


def check_prior(settings: RegroupSettings, vocabulary: Vocabulary) -> None:
    """Raise if the paper's list of exclusive classes is chosen for a vocabulary that lacks them."""
    if settings.prior == "paper" and not set(PAPER_EXCLUSIVE) <= set(vocabulary.class_names):
        raise HoipipeError("regroup.prior=paper is a list of V-COCO's classes; use `labels`")


def lis(scores: np.ndarray) -> np.ndarray:
    """Apply low-grade instance suppression (LIS) to detection scores, with the IDN paper's T, k and ω."""
    return 8.3 / (1 + np.exp(12 - 10 * scores))


def fuse(rows: ScoredCandidates, settings: RegroupSettings) -> np.ndarray:
    """Return each candidate's score (rows,): the product of Eq. 1, with powers on its factors.

    The score is 0 where non-interaction suppression (NIS) drops the pair.
    """
    s_h = rows.human_score
    s_o = rows.object_score
    if settings.lis:
        s_h = lis(s_h)
        s_o = np.where(rows.object < 0, 1, lis(s_o))
    scores = rows.verb_score * rows.interactiveness**settings.gate * (s_h * s_o) ** settings.power
    return np.where(rows.interactiveness >= settings.nis, scores, 0)


def _is_best(keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return a mask of the top-scoring row for each key. The first row wins a tie."""
    per_key = np.zeros(keys.max(initial=0) + 1)
    np.maximum.at(per_key, keys, scores)
    top_rows = np.flatnonzero(scores == per_key[keys])
    # The same array now finds each key's first top row, in place of its top score.
    per_key[keys[top_rows]] = len(keys)
    np.minimum.at(per_key, keys[top_rows], top_rows.astype(float))
    best = np.zeros(len(keys), bool)
    best[top_rows] = per_key[keys[top_rows]] == top_rows
    return best


def _kept_by_exclusive(
    people: np.ndarray, objects: np.ndarray, locks: np.ndarray, scores: np.ndarray, min_score: float
) -> np.ndarray:
    """Return a mask of the rows that the paper's exclusive regrouping keeps: at most one per person key.

    The paper visits rows by falling score. A kept row above `min_score` takes its object from everyone
    else, if `locks` marks it. Here that greedy pass runs in vectorised rounds: each takes the rows that
    are best for their person and, if they lock, for their object too.
    """
    kept = np.zeros(len(scores), bool)
    assigned = np.zeros(people.max(initial=0) + 1, bool)
    locked = np.zeros(objects.max(initial=0) + 1, bool)
    rows = np.flatnonzero(scores > min_score)
    while len(rows):
        gets_object = ~locks[rows] | _is_best(objects[rows], scores[rows])
        taken = rows[_is_best(people[rows], scores[rows]) & gets_object]
        locking = taken[locks[taken]]
        kept[taken] = True
        assigned[people[taken]] = True
        locked[objects[locking]] = True
        rows = rows[~assigned[people[rows]] & ~locked[objects[rows]]]
    # The remaining rows score too low to lock, so each remaining person takes their best free object.
    rows = np.flatnonzero(~assigned[people] & ~locked[objects])
    kept[rows[_is_best(people[rows], scores[rows])]] = True
    return kept


def _share_of_total(keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each row's score divided by the sum of the scores with the same key."""
    return scores / np.bincount(keys, weights=scores)[keys].clip(min=np.finfo(float).tiny)


def regroup(
    rows: ScoredCandidates, scores: np.ndarray, prior: Prior, settings: RegroupSettings
) -> np.ndarray:
    """Return the final scores (rows,): the fused `scores`, with rivals lowered or deleted (set to 0)."""
    if settings.method == "none":
        return scores
    has_object = rows.object >= 0
    # Rivals have the same key: one person and class, or one object and action.
    people = rows.human * len(prior) + rows.label
    objects = (rows.object + 1) * (rows.action.max(initial=0) + 1) + rows.action
    if settings.method == "max-object":
        return scores * _is_best(people, scores)
    if settings.method == "exclusive":
        assert settings.min_score is not None
        locks = has_object & prior.exclusive[rows.label]
        kept = _kept_by_exclusive(people, objects, locks, scores, min_score=settings.min_score)
        return scores * kept
    # Soft: a row's shares of all the claims on its object, and on its person, lower its score.
    of_object = _share_of_total(objects, scores)
    of_person = _share_of_total(people, scores)
    of_object **= settings.object_rivalry * prior.object_share[rows.label] * has_object
    of_person **= settings.person_rivalry * prior.person_share[rows.label]
    return scores * of_object * of_person
