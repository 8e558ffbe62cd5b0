"""`--verbs`, on a text head with a small seeded text model, and on the shipped models."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import hoipipe as api
from hoipipe.stages.phrases import TextModel
from tests.helpers.custom_project import CustomProject
from tests.helpers.project import hoipipe, sets, stored_records
from tests.helpers.tiny_networks import save_backbone, save_detector, save_text_model

BOXES = [([20, 20, 120, 250], "person", 0.9), ([90, 140, 260, 280], "horse", 0.8)]
RIDER = "datasets/hicodet/hico_20160224_det/images/test2015/HICO_test2015_00000002.jpg"


@pytest.fixture(scope="module")
def with_text_head(tmp_path_factory):
    project = CustomProject.create(tmp_path_factory.mktemp("text"))
    project.changes = sets(
        "train.head=text", f"text.model={save_text_model(project.folder / 'siglip')}"
    )
    project.file = project.model(*project.changes)
    return project


def predict(custom, out, *arguments, fails=False):
    arguments = "--min-score", 0, *arguments
    return custom.predict([custom.image("test1.jpg")], custom.file, out, *arguments, fails=fails)


def scores(custom, out, *arguments):
    predict(custom, out, *arguments)
    rows = pq.read_table(out / "predictions.parquet").to_pylist()
    return {(row["verb"], row["object"]): row["score"] for row in rows}


def test_other_verbs_run_no_image_network_and_the_same_verb_scores_the_same(
    with_text_head, tmp_path
):
    trained_verbs = scores(with_text_head, tmp_path)
    before = with_text_head.files()
    asked = scores(with_text_head, tmp_path, "--verbs", "Ride:horse,feed:horse,wash:bicycle,pet")
    assert {name.split("/")[0] for name in with_text_head.files().keys() - before} == {
        "scores",
        "predictions",
    }
    assert asked.keys() == {("Ride", "horse"), ("feed", "horse"), ("pet", "horse")}
    assert asked["Ride", "horse"] == pytest.approx(trained_verbs["ride", "horse"], rel=0.01)
    assert len(set(asked.values())) == 3

    settings = {"detect.boxes": str(with_text_head.results)}
    found = api.predict(
        with_text_head.image("test1.jpg"), with_text_head.file, 0, settings=settings, verbs=["pet"]
    )
    assert [(t.verb, t.score) for t in found] == [("pet", pytest.approx(asked["pet", "horse"]))]


def test_a_thousand_odd_verbs_stay_text(with_text_head, tmp_path):
    odd = ["préparer", "洗う", "=1+1", "007", "None", "<b>a b</b>", "{0}%s"]
    verbs = odd + [f"verb {number}" for number in range(1000 - len(odd))]
    (tmp_path / "verbs.txt").write_text("\n".join(verbs), "utf-8")
    options = "--verbs", tmp_path / "verbs.txt"
    assert {verb for verb, _ in scores(with_text_head, tmp_path / "found", *options)} == set(verbs)
    printed = predict(with_text_head, tmp_path / "found", *options).stdout
    assert all(f"  {verb} " in printed for verb in odd)


@pytest.mark.parametrize(
    ("verbs", "cause"),
    [
        ("", "empty"),
        ("wash," + "very " * 30, "reads 80"),
        ("wear:helmet", "no name for 'helmet'"),
        ("ride:hors", "did you mean 'horse'"),
    ],
)
def test_a_bad_list_stops_the_run_before_its_work(with_text_head, tmp_path, verbs, cause):
    options = "--verbs", verbs, "--cache", tmp_path / "cache", "--out", tmp_path / "found"
    source = sets(f"detect.boxes={with_text_head.results}")
    command = (
        "predict",
        with_text_head.image("test1.jpg"),
        "--model",
        with_text_head.file,
        *options,
        *source,
    )
    assert cause in hoipipe(*command, fails=True).stderr
    assert list(tmp_path.rglob("*.parquet")) == []


def test_an_object_is_any_that_the_boxes_can_have(with_text_head, tmp_path):
    model = api.Predictor(with_text_head.file, "wear:helmet", settings={"detect.boxes": "none"})
    result = model(
        with_text_head.image("test1.jpg"), 0, [*BOXES, ([40, 20, 90, 60], "Helmet", 0.9)]
    )
    assert [(t.verb, t.object) for t in result.triplets] == [("wear", "helmet")]
    assert model(with_text_head.image("test1.jpg"), 0, BOXES[1:]).triplets == []
    with pytest.raises(api.HoipipeError, match="no name for 'horse'"):
        api.Predictor(
            with_text_head.file, "ride:horse", settings={"detect.boxes": save_detector(tmp_path)}
        )


def test_another_text_model_or_another_head_is_refused(with_text_head, tmp_path):
    other = f"text.model={save_text_model(tmp_path / 'other', seed=1)}"
    assert (
        "trained on other weights"
        in predict(with_text_head, tmp_path, *sets(other), fails=True).stderr
    )
    start = sets(other, f"train.init={with_text_head.file}")
    assert (
        "through other weights"
        in with_text_head("train", *with_text_head.changes, *start, fails=True).stderr
    )
    backbone = sets(f"text.model={save_backbone(tmp_path / 'dino')}")
    assert (
        "not a Siglip"
        in with_text_head("train", *with_text_head.changes, *backbone, fails=True).stderr
    )
    spatial = with_text_head.model(name="spatial.safetensors")
    with pytest.raises(api.HoipipeError, match="only the verbs"):
        api.Predictor(spatial, "wash")
    with pytest.raises(api.HoipipeError, match="plays no part"):
        api.Predictor(spatial, settings={"text.close_ups": 1})


def test_a_dataset_with_other_classes_is_asked_for_as_phrases(with_text_head, tmp_path):
    other = CustomProject.create(tmp_path, seed=1)
    for split in ("train", "test"):
        other.write(split, [row | {"verb": "polish"} for row in other.rows(split)])
    options = "--json", *sets(f"detect.boxes={other.results}")
    result = json.loads(other.finished_model("evaluate", with_text_head.file, *options).stdout)
    assert result["summary"]["default_full"] == 100
    assert "as phrases" in " ".join(result["notes"])


def test_close_ups_on_a_gpu_are_those_on_a_cpu(gpu, with_text_head, tmp_path):
    copy = CustomProject(with_text_head.copy(tmp_path / "copy", cache=False).folder)
    with gpu.active():
        copy("evaluate", *with_text_head.changes, "--device", "cuda")
    found, expected = (
        stored_records(project.cache, "close_ups") for project in (copy, with_text_head)
    )
    assert len(found) == 2 * 27
    assert len(expected) >= 2 * 18
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=0.01)


def test_a_models_verbs_are_listed():
    lines = hoipipe("predict", "--list-verbs", "--model", "fast").stdout.splitlines()
    assert len(lines) == 1 + 51
    assert ["stand", "agent", "-"] in map(str.split, lines)
    asked = hoipipe("predict", "--list-verbs", "--verbs", "wash,feed:horse").stdout.splitlines()
    assert list(map(str.split, asked[1:])) == [["wash", "obj", "any"], ["feed", "obj", "horse"]]
    assert "Missing option '--out'" in hoipipe("predict", "photo.jpg", fails=True).stderr


@pytest.mark.parametrize("name", ["default", "fast"])
def test_a_shipped_model_needs_no_text_tower_for_either_benchmark(shared, name, monkeypatch):
    monkeypatch.setattr(TextModel, "folder", pytest.fail)
    for verbs in (None, "hicodet"):
        triplets = api.predict(shared / RIDER, name, 0, verbs=verbs)
        best = next(t for t in triplets if t.verb != "no_interaction" and t.object)
        assert best.object == "horse"


def test_a_shipped_models_score_does_not_depend_on_the_rest_of_the_list(shared):
    def riding(verbs):
        settings = {"regroup.method": "none"}
        found = api.predict(shared / RIDER, "fast", 0.01, settings=settings, verbs=verbs)
        return {t[5:]: t.score for t in found if (t.verb, t.object) == ("ride", "horse")}

    alone = riding("ride:horse")
    assert alone
    for verbs in (None, "hicodet", "hold,ride"):
        assert riding(verbs) == pytest.approx(alone, rel=0.01)


def test_a_subclass_of_the_text_head_reads_verbs_too(with_text_head, tmp_path):
    (tmp_path / "mine.py").write_text("import hoipipe\nclass Mine(hoipipe.TextHead): pass\n")
    head = sets(f"train.head={tmp_path / 'mine.py'}:Mine")
    model = with_text_head.model(*with_text_head.changes, *head, name="mine.safetensors")
    options = "--verbs", "pet", "--min-score", 0, *head
    printed = with_text_head.predict(
        [with_text_head.image("test1.jpg")], model, tmp_path / "found", *options
    ).stdout
    assert "pet  horse" in printed
