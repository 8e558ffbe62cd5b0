from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

from hoipipe.data import arrays as row_helpers
from hoipipe.data.benchmarks import CUSTOM
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, ScoredTriplets, Split, link_pairs
from hoipipe.metrics import diagnosis
from hoipipe.metrics.diagnosis import CategorisedBoxes, Diagnosis
from hoipipe.metrics.intervals import Resampled, difference, movers
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.ranking import Ranking
from references import random_inputs
from references.random_inputs import SMALL
from tests.helpers.strategies import generators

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
        CUSTOM,
        SMALL,
        Images.listed("test", list(map(str, range(images))), ImageFolder(Path())),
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
    detections = ScoredTriplets(
        0 * same, action, DOG * same, -np.arange(len(action)), boxes(human), boxes(target)
    )
    split = scene(1, 4)
    found = Diagnosis.of(split, detections).summary()
    counts = {kind: len(rows) for kind, rows in built.items()} | {"missed": 1, "never proposed": 2}
    assert {row["kind"]: row["count"] for row in found["errors"]} == counts
    affecting = {row["kind"]: row["affecting"] for row in found["errors"]}
    assert affecting == counts | {
        "duplicate": 0,
        "wrong verb": 0,
    }  # below the hit; a class with none
    gains = {row["kind"]: row["gain"] for row in found["errors"]}
    assert gains["mis-grouped"] == pytest.approx(100 * 3 / 11 * (1 / 13 - 1 / 19))
    assert gains["duplicate"] == gains["wrong verb"] == 0
    assert [row["images"] for row in found["by_people"]] == [0, 0, 1, 0]

    every = CategorisedBoxes(split.instances.image, split.instances.category, split.instances.box)
    assert [
        row["count"] for row in Diagnosis.of(split, detections, every).summary()["errors"][-2:]
    ] == [3, 0]


def noisy(random, split):
    links = split.triplets
    right = ScoredTriplets(
        links.image,
        links.action,
        split.object_categories,
        random.normal(1, 1, len(links)),
        *split.pair_boxes,
    )
    wrong = replace(
        right, score=random.normal(0, 1, len(links)), object_box=right.object_box + 1000
    )
    return ScoredTriplets.concatenate([right, wrong])


def test_a_file_compared_with_itself_gives_zero():
    split = scene(30, 2)
    first, second = (
        Resampled.of(protocol_for(split), noisy(np.random.default_rng(0), split), 50)
        for _ in range(2)
    )
    assert difference([first], [second]) == {"difference": 0, "low": 0, "high": 0}
    assert movers(split, first, second) == []
    assert first.draws.std() > 0


def test_the_interval_covers_zero_for_equal_models_and_not_for_unequal_ones():
    random, split, covered = np.random.default_rng(0), scene(80, 2), []
    for trial in range(200):
        a, b = (
            Resampled.of(protocol_for(split), noisy(random, split), 200, seed=trial)
            for _ in range(2)
        )
        found = difference([a], [b])
        covered.append(found["low"] <= 0 <= found["high"])
    assert 0.91 <= np.mean(covered) <= 0.99
    worse = noisy(random, split)
    worse = Resampled.of(protocol_for(split), replace(worse, score=-worse.score), 200, seed=trial)
    assert difference([a], [worse])["high"] < 0


def test_a_missed_triplet_gains_what_finding_it_would():
    action, category = np.array([(HOLD, DOG), (PET, DOG), (HOLD, SMALL.objects.index("cup"))]).T
    labels = link_pairs(np.arange(3), action, category, boxes([0] * 3), boxes([1] * 3), PERSON)
    split = replace(scene(3, 1), instances=labels[0], triplets=labels[1])
    two = ScoredTriplets(np.arange(3), action, category, np.ones(3), *split.pair_boxes)[:2]
    found = Diagnosis.of(split, two).summary()
    assert (found["score"], found["classes"]) == (pytest.approx(200 / 3), 3)
    assert found["errors"][-1] == {
        "kind": "never proposed",
        "count": 1,
        "affecting": 1,
        "gain": pytest.approx(100 / 3),
    }


@pytest.mark.parametrize("make", [random_inputs.pair_split, random_inputs.role_split])
@given(generators)
def test_a_diagnosis_does_not_depend_on_its_blocks(make, random):
    split = make(random, Path())
    detections = random_inputs.random_detections(random, split, 25)
    whole = Diagnosis.of(split, detections)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diagnosis, "ROWS_AT_ONCE", 4)
        patch.setattr(row_helpers, "BLOCK", 3)
        blocked = Diagnosis.of(split, detections)
    assert (blocked.kind.tolist(), blocked.fate.tolist()) == (
        whole.kind.tolist(),
        whole.fate.tolist(),
    )


IMAGES, CLASSES = 150, 60


def rare_world(random, change):
    """Two models' rankings on a new test set, in which most classes have a few positives at most."""
    frequency = 1 / np.arange(1, CLASSES + 1) ** 1.2
    frequency /= frequency.sum()
    positives = np.repeat(np.arange(IMAGES), 2), random.choice(CLASSES, 2 * IMAGES, p=frequency)
    image = np.append(positives[0], random.integers(IMAGES, size=6 * IMAGES))
    label = np.append(
        positives[1], random.choice(CLASSES, 6 * IMAGES, p=(frequency + 1 / CLASSES) / 2)
    )
    hit = (np.arange(len(image)) < 2 * IMAGES) & (random.random(len(image)) < 0.8)
    score = random.normal(1.5 * hit, 1)

    def ranked(image, label, score, hit):
        order = np.lexsort((-score, label))
        return Ranking(
            order, label[order], image[order], hit[order], *positives[::-1], CLASSES, True
        )

    if change == "copies":
        lower = np.tile(score, 5) - np.repeat([0, 1, 1, 1, 1], len(score)) / 100
        other = ranked(np.tile(image, 5), np.tile(label, 5), lower, np.pad(hit, (0, 4 * len(hit))))
    else:
        other = ranked(image, label, score + random.normal(0.5 * hit, 0.7), hit)
    return ranked(image, label, score, hit), other


@pytest.mark.parametrize("change", ["copies", "better"])
def test_the_interval_holds_its_estimate_and_covers_the_truth_with_rare_classes(change):
    random, every = np.random.default_rng(0), np.ones(CLASSES, bool)

    def compared(resamples):
        a, b = (
            Resampled.of_ranking(r, every, IMAGES, resamples) for r in rare_world(random, change)
        )
        return difference([a], [b])

    truth = np.mean([compared(0)["difference"] for _ in range(1000)])
    trials = [compared(40) for _ in range(200)]
    assert all(found["low"] < found["difference"] < found["high"] for found in trials)
    covered = np.mean([found["low"] <= truth <= found["high"] for found in trials])
    print(f"covered {covered:.3f}")
    assert 0.92 <= covered <= 0.99
