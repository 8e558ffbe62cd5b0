"""Platt scaling, which maps a final score to the probability that its triplet is correct.

It is fitted on logits, keeps the order within a class, and so changes no AP.
"""

from collections.abc import Sequence

import numpy as np

from hoipipe.data.arrays import sigmoid

LOWEST = 0.02  # the many scores below it are all but surely wrong, and would set the slope
LEAST_SLOPE = 0.1
PRIOR = 10.0  # the weight of leaving the scores as they are, in about as many triplets
NEWTON_STEPS = 30
UNCHANGED = (1.0, 0.0)
# A slope and an offset for the actions that take an object, and another for those of the person alone.
Calibration = Sequence[tuple[float, float]]


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.clip(1e-200, 1 - 1e-12)
    return np.asarray(np.log(scores) - np.log1p(-scores))


def _fit_line(scores: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """Return the slope and offset of a logistic regression of `right` on the scores' logits."""
    counted = scores >= LOWEST
    inputs = np.stack([_logit(scores[counted]), np.ones(counted.sum())], 1)
    line = np.array(UNCHANGED)
    for _ in range(NEWTON_STEPS):
        expected = sigmoid(inputs @ line)
        gradient = inputs.T @ (expected - right[counted]) + PRIOR * (line - UNCHANGED)
        curvature = (inputs.T * expected * (1 - expected)) @ inputs + PRIOR * np.eye(2)
        line -= np.linalg.solve(curvature, gradient).clip(-0.5, 0.5)
    return max(round(float(line[0]), 6), LEAST_SLOPE), round(float(line[1]), 6)


def fit_calibration(scores: np.ndarray, right: np.ndarray, agent: np.ndarray) -> Calibration:
    """Fit a calibration to triplets' scores. The masks mark true positives, and agent actions."""
    return [_fit_line(scores[rows], right[rows]) for rows in (~agent, agent)]


def calibrate(calibration: Calibration, scores: np.ndarray, agent: np.ndarray) -> np.ndarray:
    """Return the calibrated scores. A score of 0, which marks a deleted triplet, stays 0."""
    slope, offset = np.array(calibration)[agent.astype(int)].T
    return np.where(scores > 0, sigmoid(slope * _logit(scores) + offset), 0)
