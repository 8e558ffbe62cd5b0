"""The command, the API, an exported model and a table that is scored afterwards give one result."""

import copy
import json
import pickle

import pyarrow.parquet as pq
import pytest
from PIL import Image

import hoipipe as api
from hoipipe.pipeline.output.triplet import Triplet
from tests.helpers.custom_project import CustomProject, boxes_of, entry, label
from tests.helpers.project import description, hoipipe, sets, stored_records
from tests.helpers.tiny_networks import save_detector, save_text_model

GEOMETRY = sets("extract.backbone=none")


def finished_scores(custom, model, *changes):
    changes = sets(f"detect.boxes={custom.results}", *changes)
    return json.loads(custom.finished_model("evaluate", model, "--json", *changes).stdout)


def test_a_text_head_is_asked_for_the_tests_classes_whether_trained_or_given(custom):
    rows = custom.rows("test")
    custom.write(
        "test", [row | {"verb": "steer"} if row["object"] == "bicycle" else row for row in rows]
    )
    text_model = f"text.model={save_text_model(custom.folder / 'siglip')}"
    options = sets("train.head=text", text_model)
    trained = custom.scores(*options)
    assert trained["per_class"]["default"]["steer bicycle"] > 0
    given = finished_scores(custom, custom.model(*options))
    assert (given["per_class"], given["predictions"]) == (
        trained["per_class"],
        trained["predictions"],
    )
    assert custom.rebuilt(*options) == set()
    states = json.loads(custom("status", "--json", *options).stdout)["artifacts"]
    assert {line["state"] for line in states} == {"built"}
    custom("report", *options, "--out", custom.folder / "report.html")
    assert '"before"' in (custom.folder / "report.html").read_text()


@pytest.fixture
def riders(custom):
    """The arguments with which a shipped model runs on the test images, from their labelled boxes."""
    photos = [custom.image(row["image"]) for row in custom.rows("test")]
    return photos, "fast", custom.folder / "found", *GEOMETRY


def test_predicts_whole_table_scores_as_the_model_does(custom, riders):
    custom.write("train", custom.rows("train")[1::3])
    rows = [row for row in custom.rows("test") if row["object"] == "horse"]
    alone = dict.fromkeys(("object", "object_x1", "object_y1", "object_x2", "object_y2"), "")
    postures = [row | alone | {"verb": verb} for row in rows for verb in ("stand", "walk")]
    sitting = [row | {"verb": "sit"} for row in rows]
    bare = [dict.fromkeys(row, "") | {"image": row["image"]} for row in custom.rows("test")]
    custom.write("test", rows + postures + sitting + bare)
    custom.predict(*riders, "--min-score", 0)
    table = custom.scores("--predictions", custom.folder / "found/predictions.parquet")
    assert (
        table["per_class"] == finished_scores(custom, "fast", "extract.backbone=none")["per_class"]
    )
    assert set(table["recall"]["default"].values()) == {100}


@pytest.mark.parametrize("least", [0.02, 0.3])
@pytest.mark.parametrize("form", ["table", "label-studio"])
def test_a_table_scores_100_against_its_own_labels(custom, riders, form, least):
    custom.predict(*riders, "--labels", form, "--min-score", least)
    out = custom.folder / "found"
    for split in ("train", "test"):
        (custom.root / f"{split}.csv").unlink()
    if form == "table":
        (out / "labels.csv").rename(custom.root / "test.csv")
    else:
        tasks = json.loads((out / "label-studio.json").read_text())
        submitted = [task | {"annotations": task["predictions"]} for task in tasks]
        (custom.root / "test.json").write_text(json.dumps(submitted))
    result = custom.scores("--predictions", out / "predictions.parquet")
    assert result["summary"]["default_full"] == pytest.approx(100)
    assert least > 0.1 or any("-agent" in name for name in result["per_class"]["default"])


def test_a_model_whose_objects_its_detector_cannot_name_is_refused_every_way(custom):
    for split in ("train", "test"):
        custom.write(split, [row | {"object": "widget"} for row in custom.rows(split)])
    model = custom.model(*sets("detect.boxes=annotations"))
    settings = {
        "detect.boxes": str(save_detector(custom.folder / "detector")),
        "detect.masks": "box",
    }
    changes = sets(*(f"{name}={value}" for name, value in settings.items()))
    photo = custom.image("test0.jpg")
    with pytest.raises(api.HoipipeError, match=r"model\.safetensors: .*widget") as refusal:
        api.Predictor(model, settings=settings)
    message = str(refusal.value)
    assert (
        message
        in custom.predict([photo], model, custom.folder / "out", *changes, fails=True).stderr
    )
    assert message in custom.finished_model("evaluate", model, *changes, fails=True).stderr
    given = api.Predictor(model, settings=settings | {"detect.boxes": "none"})
    boxes = [(box, name) for name, box in boxes_of(custom.rows("test")[0])]
    assert {triplet.object for triplet in given(photo, 0, boxes).triplets} >= {"widget"}


def test_a_misspelt_class_gets_the_same_note_from_a_run_and_from_a_table(custom):
    rows = custom.rows("test")
    custom.write("test", [*rows[:-1], rows[-1] | {"object": "tennis racket."}])
    notes = custom.scores(*sets("detect.boxes=annotations"))["notes"]
    (note,) = (note for note in notes if "no label in train" in note)
    assert "hold tennis racket." in note
    assert note in custom.scores("--predictions", custom.table(rows))["notes"]


def test_a_triplet_keeps_its_attributes():
    triplet = Triplet("a.mp4", "ride", "obj", None, 0.5, (0, 0, 9, 9), None, person=2, frame=7)
    changed = triplet._replace(score=0.7)
    assert (changed.person, changed.score, changed._asdict()["frame"], len(changed)) == (
        2,
        0.7,
        7,
        7,
    )
    assert triplet._replace(person=3).person == 3
    for same in (
        Triplet(**triplet._asdict()),
        copy.copy(triplet),
        pickle.loads(pickle.dumps(triplet)),
    ):
        assert same._asdict() == triplet._asdict()


def with_further(other, *changes):
    named = {"dataset": "custom", "root": other.root, "split": "more"}
    return sets(*(f"data.other.{name}={value}" for name, value in named.items()), *changes)


def test_a_further_datasets_turned_photographs_are_read_as_they_are_alone(untrained, tmp_path):
    other = CustomProject.create(tmp_path / "other", counts=(("more", 6),))
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in (other.root / "images").iterdir():
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    plain = sets("detect.masks=box", "detect.keypoints=none", "detect.boxes=annotations")
    untrained("extract", *with_further(other), *plain)
    other("extract", "--train-split", "more", *plain)
    alone, together = stored_records(other.cache, "maps"), stored_records(untrained.cache, "maps")
    assert alone
    assert all((together[key] == values).all() for key, values in alone.items())


def test_the_selection_keeps_a_further_datasets_objects(custom, tmp_path):
    other = CustomProject.create(tmp_path / "other", seed=1, counts=(("more", 6),))
    other.write("more", [row | {"verb": "drink", "object": "cup"} for row in other.rows("more")])
    stray = entry("test0.jpg", "cup", [5, 5, 30, 30])
    custom.write_results([*custom.entries(), *other.entries(), stray])
    custom("detect", *with_further(other, "detect.add_annotated=false"))
    rows = pq.read_table(list(custom.cache.glob("selection/*/*.parquet"))).to_pylist()
    with_cup = {row["image"] for row in rows if row["category"] == "cup"}
    assert with_cup == {f"more{number}.jpg" for number in range(6)}


def test_a_test_image_in_a_further_dataset_brings_no_class(custom, tmp_path):
    other = CustomProject.create(tmp_path / "other", seed=1, counts=(("more", 6),))
    options = with_further(other, "data.other.pixels=false", "train.head=text", "text.close_ups=0")
    clean = description(custom("train", *options).stdout.strip())["weights"]
    Image.open(custom.image("test0.jpg")).save(other.image("copy.jpg"), quality=60)
    other.write("more", [*other.rows("more"), label("copy.jpg", "adjust", "tie", range(1, 9))])
    assert description(custom("train", *options).stdout.strip())["weights"] == clean


def test_a_test_group_in_a_further_dataset_is_left_out(custom, tmp_path):
    other = CustomProject.create(tmp_path / "other", seed=1, counts=(("more", 6),))
    custom.write("test", [row | {"group": "clip0"} for row in custom.rows("test")])
    rows = enumerate(other.rows("more"))
    other.write("more", [row | {"group": f"clip{number // 2}"} for number, row in rows])
    options = with_further(other, "detect.boxes=annotations")
    assert "as test images: 2 images" in " ".join(custom.scores(*options)["notes"])


def test_only_a_text_head_scores_from_geometry_alone(custom):
    assert finished_scores(custom, "fast", "extract.backbone=none")["summary"]["default_full"] > 50
    changes = sets(f"detect.boxes={custom.results}", "extract.backbone=none")
    refusal = custom.finished_model("evaluate", custom.model(), *changes, fails=True).stderr
    assert "cannot score without" in refusal


def test_gc_keeps_what_a_finished_models_run_uses(custom):
    model = custom.model()
    finished_scores(custom, model, "detect.masks=box")
    where = "--dataset", "custom", "--root", custom.root, "--cache", custom.cache
    changes = sets(f"detect.boxes={custom.results}", "detect.masks=box")
    before = custom.files()
    hoipipe("gc", "--unused", "--yes", "--model", model, *where, *changes)
    left = custom.files()
    assert left.keys() < before.keys()
    finished_scores(custom, model, "detect.masks=box")
    assert custom.files() == left


def test_an_animation_and_pictures_that_no_browser_shows_are_named(custom, caplog):
    frames = [Image.open(custom.image(f"test{number}.jpg")) for number in range(2)]
    frames[0].save(moving := custom.image("test0.gif"), save_all=True, append_images=frames[1:])
    frames[1].save(scan := custom.image("test1.tif"))
    custom.write_results([e | {"file_name": e["file_name"][:-4]} for e in custom.entries()])
    out = custom.folder / "found"
    said = custom.predict([moving, scan], "fast", out, *GEOMETRY, "--labels", "label-studio").stderr
    assert f"page is read of {moving}" in said
    assert "convert them to JPEG: test1.tif" in said
    (task,) = json.loads((out / "label-studio.json").read_text())
    assert task["data"]["file_name"] == "test0.gif"
    api.Predictor("fast", settings={"detect.boxes": "none", "extract.backbone": "none"})(
        moving, 0, []
    )
    assert f"page is read of {moving}" in caplog.text
