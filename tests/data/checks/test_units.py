"""Boxes in other units or another order are refused, and boxes that are merely bad are scored."""

import json

import numpy as np
import pytest

from hoipipe.data.formats.triplet_table import HUMAN
from tests.helpers.custom_project import CORNERS, NAMES, SIZE, scaled
from tests.helpers.project import sets

SHARES = 1 / np.array(SIZE)
ANNOTATED = sets("detect.boxes=annotations")


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("factors", "cause"),
    [(SHARES, "shares of the image"), (3, "larger copies"), (1.7, "larger copies")],
)
def test_labels_in_other_units_are_refused(custom, split, factors, cause):
    custom.write(split, scaled(custom.rows(split), factors))
    message = custom.refusal(*ANNOTATED)
    assert f"{split}.csv: " in message
    assert cause in message


def test_labels_in_percent_are_refused(custom):
    rows = custom.rows("train")
    rows[0] |= {"object_x2": 399, "object_y2": 299}
    custom.write("train", scaled(rows, 100 * SHARES))
    assert "in percent" in custom.refusal(*ANNOTATED)


def test_labels_of_smaller_copies_are_refused_beside_a_results_file(custom):
    custom.write("test", scaled(custom.rows("test"), 1 / 1.5))
    assert "1.5 times" in custom.refusal()


def test_labels_of_smaller_copies_are_refused_once_a_detector_has_run(custom, detector):
    custom.write("test", scaled(custom.rows("test"), 1 / 1.5))
    options = detector(NAMES)
    for _ in range(2):
        assert "1.5 times" in custom("evaluate", *options, fails=True).stderr
    assert {name.split("/")[0] for name in custom.files()} == {"boxes"}


def times(factors):
    return lambda box: (np.array(box) * np.resize(factors, 4)).tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (times(SHARES), "shares of the image"),
        (times(3), "as 3 times"),
        (times(1 / 2), "0.5 times"),
        (times(640 * SHARES), "640 long"),
        (lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]], "as x1, y1, x2, y2"),
        (lambda b: [b[0] + b[2] / 2, b[1] + b[3] / 2, b[2], b[3]], "at their centres"),
        (lambda b: [b[1], b[0], b[3], b[2]], "y before x"),
    ],
)
def test_a_results_file_in_other_units_or_order_is_refused(custom, change, cause):
    random = np.random.default_rng(0)
    noisy = [
        e | {"bbox": (e["bbox"] + random.normal(0, 0.1, 4)).tolist()} for e in custom.entries()
    ]
    custom.write_results([e | {"bbox": change(e["bbox"])} for e in noisy])
    message = custom.refusal()
    assert message.startswith(f"{custom.results}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (times(SHARES), "shares of the image"),
        (times(3), "larger copies"),
        (lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]], "only as x1, y1, x2, y2"),
    ],
)
def test_predict_checks_a_results_file_with_no_labels_to_go_by(custom, change, cause):
    model = custom.model()
    custom.write_results([e | {"bbox": change(e["bbox"])} for e in custom.entries()])
    assert (
        cause
        in custom.predict([custom.root / "images"], model, custom.folder / "out", fails=True).stderr
    )


@pytest.mark.parametrize(
    ("factors", "cause"),
    [(SHARES, "shares of the image"), (3, "as 3 times"), (1 / 3, "as 0.333 times")],
)
def test_predictions_in_other_units_are_refused(custom, factors, cause):
    table = custom.table(scaled(custom.rows("test"), factors))
    for command in ("evaluate", "diagnose"):
        assert f"{table}: " in (
            message := custom(command, "--predictions", table, fails=True).stderr
        )
        assert cause in message


@pytest.mark.parametrize("seed", range(5))
def test_a_weak_models_predictions_are_scored(custom, seed):
    random, rows = np.random.default_rng(seed), custom.rows("test")

    def moved(row, offsets):
        return row | {
            c: float(row[c]) + o for c, o in zip(CORNERS, np.resize(offsets, 8), strict=True)
        }

    def anywhere(row):
        return row | dict(
            zip(HUMAN, np.sort(random.uniform(0, SIZE, (2, 2)), 0).ravel(), strict=True)
        )

    for weak in (
        [moved(row, 15 + 15 * seed) for row in rows],
        [moved(row, random.normal(0, 30, 2)) for row in rows],
        [anywhere(row) for row in rows * (1 + 5 * seed)],
    ):
        assert custom.score("--predictions", custom.table(weak)) < 100


def test_a_few_boxes_over_the_border_are_normal(custom):
    rows = custom.rows("train")
    custom.write("train", [row | {"object_x2": SIZE[0] + 60} for row in rows[:4]] + rows[4:])
    custom.write_results(custom.entries())
    found = json.loads(custom("check", "--json").stdout)
    assert (found["problems"], len(found["notes"]["boxes over the border in train"])) == ({}, 4)
    assert custom.score() == 100
