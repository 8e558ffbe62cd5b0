"""The command, the API, an exported model and a table that is scored afterwards give one result."""

import copy
import json
import pickle

import pyarrow.parquet as pq
import pytest
from PIL import Image

import hoipipe as api
from hoipipe.pipeline.found.named_triplets import Triplet
from tests.helpers.own import Own, boxes_of, entry, label
from tests.helpers.project import description, hoipipe, sets, stored_records
from tests.helpers.tiny_networks import save_detector, save_text_model

GEOMETRY = sets("extract.backbone=none")


def finished_scores(own, model, *changes):
    changes = sets(f"detect.boxes={own.results}", *changes)
    return json.loads(own.finished_model("evaluate", model, "--json", *changes).stdout)


def test_a_text_head_is_asked_for_the_tests_classes_whether_trained_or_given(own):
    rows = own.rows("test")
    own.write(
        "test", [row | {"verb": "steer"} if row["object"] == "bicycle" else row for row in rows]
    )
    text_model = f"text.model={save_text_model(own.folder / 'siglip')}"
    options = sets("train.head=text", text_model)
    trained = own.scores(*options)
    assert trained["per_class"]["default"]["steer bicycle"] > 0
    given = finished_scores(own, own.model(*options))
    assert (given["per_class"], given["predictions"]) == (
        trained["per_class"],
        trained["predictions"],
    )
    assert own.rebuilt(*options) == set()
    states = json.loads(own("status", "--json", *options).stdout)["artifacts"]
    assert {line["state"] for line in states} == {"built"}


@pytest.fixture
def riders(own):
    """The arguments with which a shipped model runs on the test images, from their labelled boxes."""
    photos = [own.image(row["image"]) for row in own.rows("test")]
    return photos, "fast", own.folder / "found", *GEOMETRY


def test_predicts_whole_table_scores_as_the_model_does(own, riders):
    own.write("train", own.rows("train")[1::3])
    rows = [row for row in own.rows("test") if row["object"] == "horse"]
    alone = dict.fromkeys(("object", "object_x1", "object_y1", "object_x2", "object_y2"), "")
    postures = [row | alone | {"verb": verb} for row in rows for verb in ("stand", "walk")]
    sitting = [row | {"verb": "sit"} for row in rows]
    bare = [dict.fromkeys(row, "") | {"image": row["image"]} for row in own.rows("test")]
    own.write("test", rows + postures + sitting + bare)
    own.predict(*riders, "--min-score", 0)
    table = own.scores("--predictions", own.folder / "found/predictions.parquet")
    assert table["per_class"] == finished_scores(own, "fast", "extract.backbone=none")["per_class"]
    assert set(table["recall"]["default"].values()) == {100}


@pytest.mark.parametrize("least", [0.02, 0.3])
@pytest.mark.parametrize("form", ["table", "label-studio"])
def test_a_table_scores_100_against_its_own_labels(own, riders, form, least):
    own.predict(*riders, "--labels", form, "--min-score", least)
    out = own.folder / "found"
    for split in ("train", "test"):
        (own.root / f"{split}.csv").unlink()
    if form == "table":
        (out / "labels.csv").rename(own.root / "test.csv")
    else:
        tasks = json.loads((out / "label-studio.json").read_text())
        submitted = [task | {"annotations": task["predictions"]} for task in tasks]
        (own.root / "test.json").write_text(json.dumps(submitted))
    result = own.scores("--predictions", out / "predictions.parquet")
    assert result["summary"]["default_full"] == pytest.approx(100)
    assert least > 0.1 or any("-agent" in name for name in result["per_class"]["default"])


def test_a_model_whose_objects_its_detector_cannot_name_is_refused_every_way(own):
    for split in ("train", "test"):
        own.write(split, [row | {"object": "widget"} for row in own.rows(split)])
    model = own.model(*sets("detect.boxes=annotations"))
    settings = {"detect.boxes": str(save_detector(own.folder / "detector")), "detect.masks": "box"}
    changes = sets(*(f"{name}={value}" for name, value in settings.items()))
    photo = own.image("test0.jpg")
    with pytest.raises(api.HoipipeError, match=r"model\.safetensors: .*widget") as refusal:
        api.Predictor(model, settings=settings)
    message = str(refusal.value)
    assert message in own.predict([photo], model, own.folder / "out", *changes, fails=True).stderr
    assert message in own.finished_model("evaluate", model, *changes, fails=True).stderr
    given = api.Predictor(model, settings=settings | {"detect.boxes": "none"})
    boxes = [(box, name) for name, box in boxes_of(own.rows("test")[0])]
    assert {triplet.object for triplet in given(photo, 0, boxes).triplets} >= {"widget"}


def test_a_misspelt_class_gets_the_same_note_from_a_run_and_from_a_table(own):
    rows = own.rows("test")
    own.write("test", [*rows[:-1], rows[-1] | {"object": "tennis racket."}])
    note = "These classes have no label in train: hold tennis racket.."
    assert note in own.scores(*sets("detect.boxes=annotations"))["notes"]
    assert note in own.scores("--predictions", own.table(rows))["notes"]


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


def test_a_further_datasets_turned_photographs_are_read_as_they_are_alone(fresh, tmp_path):
    other = Own.create(tmp_path / "other", counts=(("more", 6),))
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in (other.root / "images").iterdir():
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    plain = sets("detect.masks=box", "detect.keypoints=none", "detect.boxes=annotations")
    fresh("extract", *with_further(other), *plain)
    other("extract", "--train-split", "more", *plain)
    alone, together = stored_records(other.cache, "maps"), stored_records(fresh.cache, "maps")
    assert alone
    assert all((together[key] == values).all() for key, values in alone.items())


def test_the_selection_keeps_a_further_datasets_objects(own, tmp_path):
    other = Own.create(tmp_path / "other", seed=1, counts=(("more", 6),))
    other.write("more", [row | {"verb": "drink", "object": "cup"} for row in other.rows("more")])
    stray = entry("test0.jpg", "cup", [5, 5, 30, 30])
    own.write_results([*own.entries(), *other.entries(), stray])
    own("detect", *with_further(other, "detect.add_annotated=false"))
    rows = pq.read_table(list(own.cache.glob("selection/*/*.parquet"))).to_pylist()
    with_cup = {row["image"] for row in rows if row["category"] == "cup"}
    assert with_cup == {f"more{number}.jpg" for number in range(6)}


def test_a_test_image_in_a_further_dataset_brings_no_class(own, tmp_path):
    other = Own.create(tmp_path / "other", seed=1, counts=(("more", 6),))
    options = with_further(other, "data.other.pixels=false", "train.head=text", "text.close_ups=0")
    clean = description(own("train", *options).stdout.strip())["weights"]
    Image.open(own.image("test0.jpg")).save(other.image("copy.jpg"), quality=60)
    other.write("more", [*other.rows("more"), label("copy.jpg", "adjust", "tie", range(1, 9))])
    assert description(own("train", *options).stdout.strip())["weights"] == clean


def test_a_test_group_in_a_further_dataset_is_left_out(own, tmp_path):
    other = Own.create(tmp_path / "other", seed=1, counts=(("more", 6),))
    own.write("test", [row | {"group": "clip0"} for row in own.rows("test")])
    rows = enumerate(other.rows("more"))
    other.write("more", [row | {"group": f"clip{number // 2}"} for number, row in rows])
    options = with_further(other, "detect.boxes=annotations")
    assert "as test images: 2 images" in " ".join(own.scores(*options)["notes"])


def test_only_a_text_head_scores_from_geometry_alone(own):
    assert finished_scores(own, "fast", "extract.backbone=none")["summary"]["default_full"] > 50
    changes = sets(f"detect.boxes={own.results}", "extract.backbone=none")
    refusal = own.finished_model("evaluate", own.model(), *changes, fails=True).stderr
    assert "cannot score without" in refusal


def test_gc_keeps_what_a_finished_models_run_uses(own):
    model = own.model()
    finished_scores(own, model, "detect.masks=box")
    where = "--dataset", "custom", "--root", own.root, "--cache", own.cache
    changes = sets(f"detect.boxes={own.results}", "detect.masks=box")
    before = own.files()
    hoipipe("gc", "--unused", "--yes", "--model", model, *where, *changes)
    left = own.files()
    assert left.keys() < before.keys()
    finished_scores(own, model, "detect.masks=box")
    assert own.files() == left


def test_an_animation_and_pictures_that_no_browser_shows_are_named(own, caplog):
    frames = [Image.open(own.image(f"test{number}.jpg")) for number in range(2)]
    frames[0].save(moving := own.image("test0.gif"), save_all=True, append_images=frames[1:])
    frames[1].save(scan := own.image("test1.tif"))
    own.write_results([e | {"file_name": e["file_name"][:-4]} for e in own.entries()])
    out = own.folder / "found"
    said = own.predict([moving, scan], "fast", out, *GEOMETRY, "--labels", "label-studio").stderr
    assert f"page is read of {moving}" in said
    assert "convert them to JPEG: test1.tif" in said
    (task,) = json.loads((out / "label-studio.json").read_text())
    assert task["data"]["file_name"] == "test0.gif"
    api.Predictor("fast", settings={"detect.boxes": "none", "extract.backbone": "none"})(
        moving, 0, []
    )
    assert f"page is read of {moving}" in caplog.text
