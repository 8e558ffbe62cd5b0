from dataclasses import replace

import numpy as np
import pytest

from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.models.heads.inputs import (
    GroundTruth,
    Pairs,
    SelectedInstances,
    candidate_pairs,
    label_pairs,
)
from hoipipe.models.training import sampling
from hoipipe.models.training.loader import shuffled
from hoipipe.settings.stage_settings import TrainSettings
from references.random_inputs import SMALL

CUP, DOG, PERSON = SMALL.object_positions(["cup", "dog", "person"])
HOLD, HUG, PET, RUN = range(4)
A, B, THING = np.array([[0, 0, 10, 20], [30, 0, 40, 20], [10, 10, 20, 20]], float)


def instances(annotated=(0, 0, 0, 0)):
    category = np.array([PERSON, PERSON, DOG, CUP])
    return SelectedInstances(
        np.arange(4),
        np.array([A, B, THING, THING]),
        np.ones(4),
        category,
        category == PERSON,
        np.array(annotated, bool),
    )


def truth(labelled=(True, True)):
    objects = np.array([THING, THING + 1, [np.nan] * 4])
    people = np.array([A, B])
    return GroundTruth(
        np.array([A, A + 1, B]),
        objects,
        np.array([HOLD, PET, RUN]),
        np.array([DOG, DOG, -1]),
        people,
        people,
        np.array(labelled),
    )


def positives(pairs):
    return {(pairs.human[p], pairs.object[p], action) for p, action in np.argwhere(pairs.labels)}


def test_people_pair_with_each_other_and_not_themselves():
    pairs = candidate_pairs(instances(), SMALL.declared)
    assert set(zip(pairs.human, pairs.object, strict=True)) == {
        (h, o) for h in (0, 1) for o in (0, 1, 2, 3, -1) if h != o
    }


def test_a_pair_takes_the_verbs_of_all_its_repeated_boxes():
    pairs, merged = (
        candidate_pairs(instances(), SMALL.declared),
        {(0, 2, HOLD), (0, 2, PET), (1, -1, RUN)},
    )
    assert positives(label_pairs(pairs, instances(), truth(), SMALL)) == merged
    assert positives(
        label_pairs(pairs, instances(), truth(), replace(SMALL, by_object=False))
    ) == merged | {(0, 3, HOLD)}


def test_nothing_is_learned_from_an_unlabelled_person():
    pairs = label_pairs(
        candidate_pairs(instances(), SMALL.declared), instances(), truth((True, False)), SMALL
    )
    assert set(pairs.human[pairs.allowed.any(1)]) == {0}


def test_background_and_repeated_boxes_can_be_left_out():
    random = np.random.default_rng(0)
    assert sampling.training_instances(
        instances(), truth(), TrainSettings(background=False), False, random
    ).id.tolist() == [0, 1]
    twice = replace(instances((0, 0, 0, 1)), category=np.array([PERSON, PERSON, DOG, DOG]))
    kept = {
        tuple(sampling.training_instances(twice, truth(), TrainSettings(), True, random).id)
        for _ in range(30)
    }
    assert kept == {(0, 1, 2), (0, 1, 3)}


@pytest.mark.parametrize(("count", "expected"), [(0, (0, 3)), (2, (2, 6)), (20, (8, 24))])
def test_one_positive_to_three_negatives(count, expected):
    marks = np.zeros((60, 4), bool)
    marks[:count, 0] = True
    pairs = Pairs(np.zeros(60, int), np.arange(60), np.ones((60, 4), bool), marks)
    found = sampling.sample_pairs(
        pairs, TrainSettings(positives=8), SMALL, np.random.default_rng(0)
    ).labels.any(1)
    assert (found.sum(), (~found).sum()) == expected


def test_the_three_additions_are_switches():
    vocabulary = vcoco_vocabulary()
    ski, dog = vocabulary.actions.index(("ski", "instr")), vocabulary.objects.index("dog")
    observed = np.zeros_like(vocabulary.declared)
    observed[-1, ski] = True

    def admits(**changes):
        mask = sampling.admitted(vocabulary, observed, TrainSettings(**changes))
        return mask[-1, ski], mask[-1, vocabulary.agent].any(), mask[dog, ski]

    assert admits() == (True, True, False)
    assert admits(no_object=False) == (False, True, False)
    assert admits(agents=False) == (True, False, False)
    assert admits(compatibility=False) == (True, True, True)


@pytest.mark.parametrize("count", [1, 17, 5000])
def test_shuffling_visits_every_image_once(count):
    assert sorted(shuffled(count, np.random.default_rng(0))) == list(range(count))


def test_thinning_keeps_whole_people_and_their_positive_pairs():
    human, target = np.divmod(np.arange(200), 20)
    pairs = Pairs(human, target, np.ones((200, 1), bool), (target == 19)[:, None])
    kept = sampling.thinned(pairs, 50, np.random.default_rng(0))
    assert sorted(np.unique(kept.human, return_counts=True)[1]) == [10, 20, 20]
    assert kept.labels.sum() == 3
