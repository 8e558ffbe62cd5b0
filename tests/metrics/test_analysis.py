from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hoipipe.data.detections import Detections
from hoipipe.data.split import Images, Split, link_pairs
from hoipipe.metrics.diagnosis import Boxes, Diagnosis
from hoipipe.metrics.intervals import Resampled, difference, movers
from tests.scenes import SMALL

HOLD, PET = SMALL.action_positions([("hold", "obj"), ("pet", "obj")])
DOG, PERSON = SMALL.object_positions(["dog", "person"])


def boxes(places):
    return np.array([[100.0 * place, 0, 100 * place + 50, 50] for place in places]).reshape(-1, 4)


def scene(images, people):
    """In each image, person 2k holds dog 2k + 1."""
    image, human = np.divmod(np.arange(images * people), people)
    same = np.ones(len(image), int)
    labels = link_pairs(
        image, HOLD * same, DOG * same, boxes(2 * human), boxes(2 * human + 1), PERSON
    )
    return Split(
        "test",
        "custom",
        SMALL,
        Images.listed("test", list(map(str, range(images))), Path()),
        *labels,
    )


def test_each_error_is_counted_exactly():
    built = {
        "duplicate": [(HOLD, 0, 1)] * 2,
        "wrong person box": [(HOLD, 20, 1)] * 3,
        "wrong object box": [(HOLD, 0, 21)] * 4,
        "both boxes wrong": [(HOLD, 20, 21)] * 5,
        "mis-grouped": [(HOLD, 0, 3)] * 6,
        "wrong verb": [(PET, 2, 3)] * 7,
    }
    rows = [row for rows in built.values() for row in rows]
    action, human, target = np.array([*rows[2:], (HOLD, 0, 1), *rows[:2]]).T
    same = np.ones(len(action), int)
    detections = Detections(
        0 * same, action, DOG * same, -np.arange(len(action)), boxes(human), boxes(target)
    )
    split = scene(1, 4)
    found = Diagnosis.of(split, detections).summary()
    counts = {kind: len(rows) for kind, rows in built.items()} | {"missed": 1, "never proposed": 2}
    assert {row["kind"]: row["count"] for row in found["errors"]} == counts
    gains = {row["kind"]: row["gain"] for row in found["errors"]}
    assert gains["mis-grouped"] == pytest.approx(100 * 3 / 11 * (1 / 13 - 1 / 19))
    assert gains["duplicate"] == gains["wrong verb"] == 0
    assert [row["images"] for row in found["by_people"]] == [0, 0, 1, 0]

    every = Boxes(split.instances.image, split.instances.category, split.instances.box)
    assert [
        row["count"] for row in Diagnosis.of(split, detections, every).summary()["errors"][-2:]
    ] == [3, 0]


def noisy(random, split):
    links = split.triplets
    right = Detections(
        links.image,
        links.action,
        split.object_categories,
        random.normal(1, 1, len(links)),
        *split.pair_boxes,
    )
    wrong = replace(
        right, score=random.normal(0, 1, len(links)), object_box=right.object_box + 1000
    )
    return Detections.concatenate([right, wrong])


def test_a_file_compared_with_itself_gives_zero():
    split = scene(30, 2)
    first, second = (
        Resampled.of(split, noisy(np.random.default_rng(0), split), 50) for _ in range(2)
    )
    assert difference([first], [second]) == {"difference": 0, "low": 0, "high": 0}
    assert movers(split, first, second) == []
    assert first.draws.std() > 0


def test_the_interval_covers_zero_for_equal_models_and_not_for_unequal_ones():
    random, split, covered = np.random.default_rng(0), scene(80, 2), []
    for trial in range(200):
        a, b = (Resampled.of(split, noisy(random, split), 200, seed=trial) for _ in range(2))
        found = difference([a], [b])
        covered.append(found["low"] <= 0 <= found["high"])
    assert 0.91 <= np.mean(covered) <= 0.99
    worse = noisy(random, split)
    worse = Resampled.of(split, replace(worse, score=-worse.score), 200, seed=trial)
    assert difference([a], [worse])["high"] < 0
