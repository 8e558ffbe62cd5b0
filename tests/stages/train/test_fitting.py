"""The choice that fitting makes for a setting that is `auto`."""

from pathlib import Path

import numpy as np
import pytest

from hoipipe.data.benchmarks import CUSTOM
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, Split, link_pairs
from hoipipe.data.translation import vocabulary_of
from hoipipe.models.heads.inputs import SelectedInstances, candidate_pairs
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.regroup import GRIDS
from hoipipe.stages.score.records import scores_record
from hoipipe.stages.train.fit_regrouping import fit_regrouping

VERBS = 6
VOCABULARY = vocabulary_of((f"verb{number}", "obj", "cup") for number in range(VERBS))
CUP, PERSON = VOCABULARY.object_positions(["cup", "person"])
BOXES = np.array([[0, 0, 10, 30], [10, 10, 20, 20], [50, 10, 60, 20]], np.float32)
SETTINGS = RegroupSettings(method="none", power=None)


def one_image():
    """A person who does every verb to the first of two cups."""
    humans, objects = (np.tile(box, (VERBS, 1)) for box in BOXES[:2])
    labels = link_pairs(
        np.zeros(VERBS, int), np.arange(VERBS), np.full(VERBS, CUP), humans, objects, PERSON
    )
    return Split(
        "train", CUSTOM, VOCABULARY, Images.listed("train", ["a.jpg"], ImageFolder(Path())), *labels
    )


def fitted(right, wrong, settings=SETTINGS):
    """Each cup is given as its detection score, and the head's score for each verb."""
    category = np.array([PERSON, CUP, CUP])
    detection = np.array([1, right[0], wrong[0]], np.float32)
    instances = SelectedInstances(
        np.arange(3), BOXES, detection, category, category == PERSON, np.zeros(3, bool)
    )
    verbs = np.concatenate([np.broadcast_to(cup[1], VERBS) for cup in (right, wrong)])
    scores = {"verb_score": verbs, "interactiveness": np.ones(2)}
    record = scores_record(instances, candidate_pairs(instances, VOCABULARY.declared), scores)
    return fit_regrouping(settings, one_image(), one_image(), [record]).settings


@pytest.mark.parametrize(
    ("right", "wrong", "power"),
    [
        (
            (1.0, 0.1),
            (0.5, 0.9),
            4.0,
        ),  # only the strongest power lets the detector overrule the head
        ((0.5, 0.8), (1.0, 0.5), 0.5),  # only the weakest lets the head overrule the detector
        ((0.9, 0.9), (0.5, 0.5), GRIDS["power"][0]),  # every power is right
    ],
)
def test_the_value_that_ranks_best_is_chosen(right, wrong, power):
    assert fitted(right, wrong).power == power


@pytest.mark.parametrize(("classes", "power"), [(1, 2.0), (2, 2.0), (5, 4.0)])
def test_a_gain_in_few_classes_is_taken_for_noise(classes, power):
    wrong = np.where(np.arange(VERBS) < classes, 0.9, 0.01)
    assert fitted((1.0, 0.1), (0.5, wrong)).power == power


def test_a_value_that_is_given_stays():
    assert fitted((1.0, 0.1), (0.5, 0.9), SETTINGS.changed(power=1)).power == 1
