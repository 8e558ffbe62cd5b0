import numpy as np
import pytest

from hoipipe.models.calibration import calibrate, fit_calibration
from tests.helpers.project import sets


def test_six_in_ten_triplets_that_score_0_6_are_right():
    random = np.random.default_rng(0)
    chance, agent = random.random(80_000), random.random(80_000) < 0.5
    right = random.random(len(chance)) < chance
    odds = chance / (1 - chance)
    odds = np.where(agent, 3 * odds**0.5, odds**2 / 4)
    scores = odds / (1 + odds)
    calibrated = calibrate(fit_calibration(scores, right, agent), scores, agent)
    for rows in (agent, ~agent):
        assert right[rows & (np.abs(calibrated - 0.6) < 0.05)].mean() == pytest.approx(
            0.6, abs=0.03
        )
        assert (np.diff(calibrated[rows][scores[rows].argsort()]) >= 0).all()


@pytest.mark.parametrize("count", [0, 1, 4])
@pytest.mark.parametrize("right", [False, True])
def test_a_few_triplets_move_the_scores_little(count, right):
    fitted = fit_calibration(np.full(count, 0.6), np.full(count, right), np.zeros(count, bool))
    deleted, middling, sure = calibrate(fitted, np.array([0, 0.6, 1]), np.zeros(3, bool))
    assert (deleted, middling, sure) == pytest.approx((0, 0.6, 1), abs=0.07)


def test_calibrating_changes_the_scores_and_no_ap(trained):
    calibrated = sets("regroup.calibrate=true")
    assert trained.rebuilt(*calibrated) == {"regrouping", "predictions", "metrics"}
    assert trained.predictions(*calibrated) != trained.predictions()
    assert trained.scores(*calibrated)["summary"] == pytest.approx(trained.scores()["summary"])
