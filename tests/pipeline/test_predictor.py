"""`hoipipe.Predictor`, and what `hoipipe.predict` keeps loaded."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import hoipipe as api
from hoipipe.stages.graph.networks import NetworkSpec
from tests.helpers.project import hoipipe, sets

PERSON = ([20, 30, 120, 220], "person", 0.9)
CUP = ([100, 90, 140, 130], "cup", 0.8)
WATCHED = """
import shutil, sys, numpy, hoipipe
model = hoipipe.Predictor("gone/model.safetensors", settings={"detect.boxes": "gone/detector"})
image = numpy.random.default_rng(0).integers(0, 255, (90, 120, 3), numpy.uint8)
shutil.rmtree("gone")
touched = []
sys.addaudithook(lambda event, given: event.startswith(("open", "os.")) and touched.append(given))
assert model(image, 0).triplets
print(touched)
"""


@pytest.fixture(scope="module")
def model(exported):
    return api.Predictor(exported.folder / "context.safetensors", settings=exported.settings)


def assert_as_the_command(results, out, printed):
    rows = [list(row.values()) for row in pq.read_table(out / "predictions.parquet").to_pylist()]
    ours = [triplet for result in results for triplet in result.triplets]
    assert len(ours) == len(rows) > 0
    for triplet in ours:
        numbers = [triplet.score, *triplet.human_box, *(triplet.object_box or [None] * 4)]
        numbers += [triplet.person, triplet.object_number]
        alike = [row[4:15] for row in rows if tuple(row[:4]) == triplet[:4]]
        assert pytest.approx(numbers, abs=2e-3) in alike
    lines = {" ".join(line.split()[:-1]) for line in printed.splitlines()}
    assert all(f"person {t.person} {t.verb} {t.object}" in lines for t in ours if t.object)


@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_it_gives_the_commands_triplets(exported, tmp_path, head):
    path, photos = exported.folder / f"{head}.safetensors", exported.photos[:2]
    settings = exported.posed if head == "spatial" else exported.settings
    changes = sets(*(f"{name}={value}" for name, value in settings.items()))
    options = "--model", path, "--min-score", 0, "--cache", tmp_path / "cache", "--workers", 1
    printed = hoipipe("predict", *photos, "--out", tmp_path, *options, *changes).stdout
    results = list(api.Predictor(path, settings=settings).stream(photos, min_score=0))
    assert_as_the_command(results, tmp_path, printed)


def test_the_shipped_model_gives_the_commands_triplets(photos, tmp_path):
    options = "--out", tmp_path, "--cache", tmp_path / "cache", "--workers", 1
    printed = hoipipe("predict", *photos[:2], *options).stdout
    assert_as_the_command(list(api.Predictor().stream(photos[:2])), tmp_path, printed)


def test_every_form_of_an_image_gives_one_result(model, exported):
    path = exported.photos[0]
    photo, exif, turned = Image.open(path), Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(turned, "png", exif=exif)
    forms = str(path), path.read_bytes(), np.asarray(photo), turned.getvalue(), Image.open(turned)
    expected = model(path, 0)
    for result in model.stream(iter(forms), 0):
        assert (result.size, result.instances) == (photo.size, expected.instances)
        assert [t[1:] for t in result.triplets] == [t[1:] for t in expected.triplets] != []


def test_a_result_numbers_its_people_and_can_be_drawn_stored_and_sent(model, exported):
    result = model(exported.photos[0], 0, boxes=[CUP, PERSON, ([200, 30, 300, 220], "Person", 0.6)])
    people = {instance.person: instance.box for instance in result.instances if instance.person}
    assert [instance.category for instance in result.instances] == ["person", "person", "cup"]
    assert sorted(people) == [1, 2]
    assert all(people[triplet.person] == triplet.human_box for triplet in result.triplets)
    dicts = result.to_dicts()
    assert json.loads(json.dumps(dicts)) == pickle.loads(pickle.dumps(result)).to_dicts() == dicts
    assert api.evaluate(dicts, root=exported.root)["predictions"] == len(result.triplets)
    nothing = model(exported.photos[0], boxes=[])
    assert (nothing.instances, nothing.to_dicts()) == ([], [])
    assert result.plot().tobytes() != nothing.plot().tobytes()


def test_the_detectors_own_boxes_give_its_result_with_no_detector(model, exported):
    photo = exported.photos[0]
    expected = model(photo, 0)
    settings = exported.settings | {"detect.boxes": "none"}
    blind = api.Predictor(exported.folder / "context.safetensors", settings=settings)
    as_dicts = [instance._asdict() for instance in expected.instances]
    box, category, score, _ = map(np.array, zip(*expected.instances, strict=True))
    for boxes in (expected.instances, as_dicts, api.DetectedBoxes.of(box, score, category)):
        assert blind(photo, 0, boxes) == expected
    with pytest.raises(api.HoipipeError, match="needs boxes="):
        blind(photo)


def test_a_stream_keeps_its_order_its_repeats_and_its_empty_results(model, exported):
    folder, last = exported.photos[0].parent, exported.photos[-1]
    results = list(model.stream([last, folder, np.zeros((9, 9, 3), np.uint8)], min_score=1))
    expected = [last.name, *(path.name for path in exported.photos), "2"]
    assert [result.name for result in results] == expected
    assert not any(result.triplets for result in results)


def test_threads_get_what_one_thread_does(model, exported):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(4) as several:
        expected = list(one.map(lambda path: model(path, 0), exported.photos))
        assert list(several.map(lambda path: model(path, 0), exported.photos * 4)) == expected * 4


def test_a_call_touches_no_file(exported, tmp_path):
    shutil.copytree(exported.folder / "detector", tmp_path / "gone/detector")
    shutil.copy(exported.folder / "context.safetensors", tmp_path / "gone/model.safetensors")
    command = [sys.executable, "-P", "-c", WATCHED]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[]\n"


@pytest.mark.parametrize("cached", [False, True])
def test_predict_loads_its_networks_once(exported, tmp_path, monkeypatch, cached):
    cache = tmp_path / "cache" if cached else None
    arguments = exported.folder / "spatial.safetensors", 0, cache, "cpu", exported.posed
    assert api.predict(exported.photos[0], *arguments)
    monkeypatch.setattr(NetworkSpec, "_load", pytest.fail)
    assert api.predict(exported.photos[1], *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": None}, "cannot be given as NoneType"),
        ({"image": ["a.jpg"]}, "cannot be given as list"),
        ({"image": "nowhere.jpg"}, "nowhere.jpg: no such file"),
        ({"image": "."}, "is a folder"),
        ({"image": b"text"}, "image 0: not an image"),
        ({"image": np.zeros((3, 90, 90), np.uint8)}, r"uint8.*\(height, width, 3\)"),
        ({"min_score": "0.5"}, "min_score must be a number"),
        ({"boxes": np.zeros((2, 4))}, "boxes must be a list of"),
        ({"boxes": [PERSON[0]]}, "One of them is"),
        ({"boxes": [([1, 2, 3], "person")]}, r"shape \(N, 4\)"),
        ({"boxes": [PERSON, ([1, 2, 3], "cup")]}, "in rows of one length"),
        ({"boxes": [(PERSON[0], 0, 0.9)]}, "categories must be"),
        ({"boxes": [(PERSON[0], "persn")]}, "did you mean 'person'"),
        ({"boxes": [(PERSON[0], "person", 90)]}, "from 0 to 1"),
        ({"boxes": [([0.1, 0.1, 0.5, 0.9], "person")]}, "in shares of the image"),
        ({"boxes": [([100, 90, 40, 40], "cup")]}, "is reversed"),
        ({"boxes": [([900, 900, 990, 990], "cup")] * 2}, "for larger copies"),
    ],
)
def test_a_wrong_call_names_its_cause(model, exported, arguments, message):
    with pytest.raises(api.HoipipeError, match=message):
        model(**({"image": exported.photos[0]} | arguments))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "defualt"}, "defualt: no such file"),
        ({"model": 3}, "model must be"),
        ({"verbs": []}, "empty"),
        ({"device": "tpu"}, "device must be one of"),
        ({"settings": {"detect.boxes": "results.json"}}, "results file in detect.boxes"),
        ({"settings": {"extract.side": 100}}, "extract.side cannot be changed"),
    ],
)
def test_a_wrong_predictor_names_its_cause(arguments, message):
    with pytest.raises(api.HoipipeError, match=message):
        api.Predictor(**arguments)
