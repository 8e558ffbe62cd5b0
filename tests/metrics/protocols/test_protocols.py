import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.data.benchmarks import vcoco_unleaked_ids
from hoipipe.metrics.protocols import protocol_for
from references import evaluators, random_inputs
from tests.helpers.project import hoipipe
from tests.helpers.strategies import generators

REFERENCES = [
    ("vcoco", "vcoco-boxes", "val", "vcoco-val.parquet"),
    ("vcoco", "vcoco-boxes", "val", "vcoco-val.pkl"),
    ("hicodet", "hicodet", "test", "hicodet-test.parquet"),
]


def evaluate(split, detections):
    return protocol_for(split).evaluate(detections)


@given(generators, st.integers(0, 25), st.integers(0, 80))
def test_pair_protocol_equals_the_literal_loop(random, pairs, count):
    split = random_inputs.pair_split(random, Path(), pairs=pairs)
    detections = random_inputs.random_detections(random, split, count)
    found = evaluate(split, detections)["per_class"]
    assert found["default"] == pytest.approx(evaluators.hicodet(split, detections))
    assert found["known_object"] == pytest.approx(evaluators.hicodet(split, detections, True))


@given(generators, st.integers(0, 20), st.integers(0, 80))
def test_role_protocol_equals_the_literal_loop(random, instances, count):
    split = random_inputs.role_split(random, Path(), instances=instances)
    detections = random_inputs.random_detections(random, split, count)
    found = evaluate(split, detections)["per_class"]
    agents = {f"{verb}-agent": score for verb, score in found["agent"].items()}
    for scenario in (1, 2):
        assert agents | found[f"role_s{scenario}"] == pytest.approx(
            evaluators.vcoco(split, detections, scenario)
        )


@given(generators, st.sampled_from([random_inputs.pair_split, random_inputs.role_split]))
def test_image_weights_equal_repeated_images(random, make):
    split = make(random, Path())
    detections = random_inputs.random_detections(random, split)
    detections = replace(detections, score=random.random(len(detections)))
    weights = random.integers(3, size=len(split))
    rows = np.repeat(np.arange(len(split)), weights)
    per_image = [detections[detections.image == row] for row in rows]
    copies = [
        replace(part, image=np.full(len(part), place)) for place, part in enumerate(per_image)
    ]
    copies = type(detections).concatenate([detections[:0], *copies])
    ours, theirs = (
        protocol_for(split).match(detections),
        protocol_for(split.take(rows)).match(copies),
    )
    np.testing.assert_allclose(
        ours.ranked(ours.order(detections.score)).average_precision(weights),
        theirs.ranked(theirs.order(copies.score)).average_precision(),
        atol=1e-9,
    )


def test_an_unpredicted_class_scores_0_and_an_absent_one_is_named():
    random = np.random.default_rng(0)
    split = random_inputs.role_split(random, Path())
    result = evaluate(split, random_inputs.random_detections(random, split, 0))
    assert result["per_class"]["role_s1"]["hold-obj"] == result["summary"]["role_s1_24"] == 0
    assert "ski-instr" in result["left_out"]
    assert "ski-instr" not in result["per_class"]["role_s1"]


def test_the_unleaked_score_covers_only_images_in_val2017():
    random = np.random.default_rng(1)
    split = random_inputs.role_split(random, Path(), instances=30)
    split.images.number[:2] = vcoco_unleaked_ids()[:2]
    detections = random_inputs.random_detections(random, split, 200)
    alone = evaluate(split.take(np.arange(2)), detections[detections.image < 2])["summary"]
    assert len(vcoco_unleaked_ids()) == 579
    unleaked = evaluate(split, detections)["unleaked"]
    assert (unleaked["images"], unleaked["summary"]) == (2, pytest.approx(alone))


@pytest.mark.parametrize(("dataset", "root", "split", "name"), REFERENCES)
def test_official_scores_also_after_export(shared, tmp_path, dataset, root, split, name):
    options = ["--dataset", dataset, "--root", shared / "datasets" / root, "--split", split]
    source = shared / "reference" / name
    expected = json.loads(source.with_suffix(".expected.json").read_text())
    result = json.loads(hoipipe("evaluate", *options, "--predictions", source, "--json").stdout)
    assert result["summary"] == pytest.approx(expected["summary"], abs=1e-3)
    for mode, scores in expected["per_class"].items():
        assert result["per_class"][mode] == pytest.approx(scores, abs=1e-3)

    form, suffix = (
        ("table", "csv")
        if name.endswith("pkl")
        else ("official", "pkl" if dataset == "vcoco" else "mat")
    )
    out = tmp_path / f"out.{suffix}"
    hoipipe("export", *options, "--predictions", source, "--format", form, "--out", out)
    again = json.loads(hoipipe("evaluate", *options, "--predictions", out, "--json").stdout)
    assert again["per_class"] == result["per_class"]


def test_zero_shot_scores_split_the_classes(shared):
    options = [
        "--dataset",
        "hicodet",
        "--root",
        shared / "datasets/hicodet",
        "--set",
        "train.zero_shot=RF-UC",
    ]
    found = hoipipe(
        "evaluate", *options, "--predictions", shared / "reference/hicodet-test.parquet", "--json"
    )
    summary = json.loads(found.stdout)["summary"]
    assert summary["default_full"] == pytest.approx(
        0.2 * summary["default_unseen"] + 0.8 * summary["default_seen"]
    )
