"""Boxes from the caller's own detector."""

import pytest

from hoipipe import HoipipeError
from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.pipeline.photos import read_given_boxes

PERSON = {"box": [20, 30, 120, 220], "category": "person"}


def score_of(entry):
    (score,) = read_given_boxes([entry], (400, 300), vcoco_vocabulary(), drop_unknown=False).score
    return score


@pytest.mark.parametrize("key", ["confidence", "conf", "Score"])
def test_an_unknown_key_in_place_of_the_score_is_refused(key):
    with pytest.raises(HoipipeError, match=f"has '{key}' and no 'score'"):
        score_of(PERSON | {key: 0.01})


def test_a_score_may_be_left_out_or_come_with_other_keys():
    assert score_of(PERSON) == score_of(PERSON | {"id": 7}) == 1
    assert score_of(PERSON | {"score": 0.5, "colour": "red"}) == 0.5
