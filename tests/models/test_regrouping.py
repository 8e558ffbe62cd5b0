import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.data.datasets.registry import DATASETS
from hoipipe.models.regrouping import (
    PAPER_EXCLUSIVE,
    Prior,
    ScoredCandidates,
    count_shares,
    fuse,
    lis,
    prior_from_shares,
    regroup,
)
from hoipipe.settings.stage_settings import RegroupSettings
from references import regrouping as literal
from references.random_inputs import SMALL
from tests.helpers.strategies import generators

ALWAYS = Prior(np.ones(1, bool), np.ones(1), np.ones(1))


def count_prior(split, settings):
    return prior_from_shares(count_shares(split), settings, split.vocabulary.class_names)


def skiers():
    zeros, ones = np.zeros(4, int), np.ones(4)
    return ScoredCandidates(
        np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), zeros, zeros, ones, ones, ones, ones
    )


@pytest.mark.parametrize(
    ("method", "scale", "expected"),
    [
        ("none", 1, [0, 1, 2, 3]),
        ("max-object", 1, [0, 2]),
        ("exclusive", 1, [0, 3]),
        ("exclusive", 0.5, [0, 2]),
    ],
)
def test_two_skiers(method, scale, expected):
    scores = scale * np.array([0.9, 0.1, 0.7, 0.4])
    found = regroup(skiers(), scores, ALWAYS, RegroupSettings(method=method))
    assert np.flatnonzero(found).tolist() == expected
    assert (found[expected] == scores[expected]).all()


@given(generators, st.sampled_from([0, 0.3, 0.5, 1]))
def test_methods_equal_their_literal_loops(random, min_score):
    rows, classes = literal.random_candidates(random, SMALL, 3), len(SMALL.combinations)
    scores = random.integers(1, 11, len(rows)) / 10
    prior = Prior(random.random(classes) < 0.7, random.random(classes), random.random(classes))
    expected = {
        "max-object": literal.greedy(rows, scores, [False] * classes, 1),
        "exclusive": literal.greedy(rows, scores, prior.exclusive, min_score),
        "soft": literal.soft(rows, scores, prior, 1.5, 0.5),
    }
    for method, wanted in expected.items():
        settings = RegroupSettings(
            method=method, min_score=min_score, object_rivalry=1.5, person_rivalry=0.5
        )
        np.testing.assert_allclose(regroup(rows, scores, prior, settings), wanted)


def test_lis_values():
    np.testing.assert_allclose(
        lis(np.array([1, 0.9, 0.8, 0.5])), [0.9894, 0.3936, 0.1493, 0.0076], atol=5e-5
    )


def test_fusion_is_the_product_of_the_factors():
    whole = np.array([0, 0])
    rows = ScoredCandidates(
        whole, whole, whole, whole, *np.array([[0.5, 0.5], [0.4, 0.05], [0.9, 0.9], [0.8, 0.8]])
    )
    np.testing.assert_allclose(fuse(rows, RegroupSettings()), [0.144, 0.018])
    np.testing.assert_allclose(
        fuse(rows, RegroupSettings(gate=0, lis=True, nis=0.1)),
        [0.5 * 0.3936 * 0.1493, 0],
        atol=1e-4,
    )


def test_the_prior_on_real_labels(shared):
    split = DATASETS["vcoco"].load(shared / "datasets/vcoco-boxes", ["train", "val"])
    names = np.array(split.vocabulary.class_names)
    expected = set(PAPER_EXCLUSIVE) - {"read-obj", "work_on_computer-instr"} | {
        "carry-obj",
        "surf-instr",
    }
    assert set(names[count_prior(split, RegroupSettings()).exclusive]) == expected
    assert set(names[count_prior(split, RegroupSettings(prior="paper")).exclusive]) == set(
        PAPER_EXCLUSIVE
    )
    hico = DATASETS["hicodet"].load(shared / "datasets/hicodet-ppdm", ["train"])
    assert count_prior(hico, RegroupSettings()).exclusive.sum() == 312
