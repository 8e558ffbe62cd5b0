"""What `predict` writes: tables, pictures, videos, the page and labels."""

import csv
import json
import shutil
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from PIL import Image

import hoipipe as api
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.joining import labels_table
from hoipipe.data.formats.tables.table_files import read_table
from hoipipe.data.images.video_decoding import sampled_frames
from hoipipe.pipeline.output.drawing import pair_labels
from hoipipe.pipeline.output.pictures import picture_names
from tests.helpers.chromium import choose, texts
from tests.helpers.project import hoipipe, sets
from tests.helpers.videos import save_clip, save_lossless

HOSTILE = "<img src=x onerror=alert(1)> #1?.jpg"


@pytest.fixture
def predict(exported, tmp_path):
    def command(*arguments, fails=False):
        changes = sets(*(f"{name}={value}" for name, value in exported.settings.items()))
        model = "--model", exported.folder / "context.safetensors", "--min-score", 0.001
        where = "--out", tmp_path / "found", "--cache", tmp_path / "cache"
        return hoipipe("predict", *model, *where, "--workers", 1, *changes, *arguments, fails=fails)

    return command


def rows_in(out):
    return pq.read_table(out / "predictions.parquet").to_pylist()


def without_place(rows):
    return [
        [value for name, value in row.items() if name not in ("image", "frame", "time")]
        for row in rows
    ]


def test_a_clip_gives_its_photographs_triplets_at_their_times(exported, predict, tmp_path):
    photos, out = exported.photos[:3], tmp_path / "found"
    lying = [Image.open(path).transpose(Image.Transpose.ROTATE_90) for path in photos]
    clip = save_lossless(tmp_path / "clip.mov", lying, rate=4, repeats=2, rotation=-90)
    assert "clip.mov at 0.50 s (frame 2)" in predict(clip, *photos, "--fps", 2).stdout
    rows = rows_in(out)
    for number, path in enumerate(photos):
        place = "clip.mov", 2 * number, number / 2
        of_frame = [row for row in rows if (row["image"], row["frame"], row["time"]) == place]
        assert (
            without_place(of_frame)
            == without_place(row for row in rows if row["image"] == path.name)
            != []
        )
    assert [moment.time for moment, _ in sampled_frames(out / "pictures/clip.mp4", 99)] == [
        0,
        0.5,
        1,
    ]
    assert len(list(tmp_path.rglob("*.jpg"))) == 3
    assert not list(tmp_path.rglob("*.png"))

    manifests = set((tmp_path / "cache").rglob("*.manifest.json"))
    predict(clip, "--fps", 4)
    assert set((tmp_path / "cache").rglob("*.manifest.json")) == manifests
    assert sorted({row["frame"] for row in rows_in(out)}) == list(range(6))

    model = exported.folder / "context.safetensors"
    results = api.Predictor(model, settings=exported.settings).stream(clip, 0.001, fps=4)
    expected = [(row["frame"], row["time"], row["verb"], row["person"]) for row in rows_in(out)]
    dicts = [row for result in results for row in result.to_dicts()]
    streamed = [(row["frame"], row["time"], row["verb"], row["person"]) for row in dicts]
    assert sorted(streamed) == sorted(expected)
    for cache in (None, tmp_path / "cache"):
        found = api.predict(clip, model, 0.001, cache, settings=exported.settings, fps=4)
        places = [(triplet.frame, triplet.time, triplet.verb, triplet.person) for triplet in found]
        assert sorted(places) == sorted(expected)

    predict(photos[0])
    assert not (out / "pictures/clip.mp4").exists()
    assert "frame" not in rows_in(out)[0]


def test_the_shipped_model_finds_real_photographs_triplets_in_a_clip(photos, tmp_path):
    pictures = [Image.open(path).convert("RGB").resize((640, 480)) for path in photos[:3]]
    clip = save_clip(tmp_path / "clip.mp4", pictures, rate=10, repeats=10, crf="12")
    model = api.Predictor("fast")
    results = list(model.stream(clip, 0.3))
    assert [(result.frame, result.time) for result in results] == [(0, 0), (10, 1), (20, 2)]
    for result, picture in zip(results, pictures, strict=True):
        sure = {(triplet.verb, triplet.object) for triplet in model(picture, 0.6).triplets}
        assert set() < sure <= {(triplet.verb, triplet.object) for triplet in result.triplets}
    with pytest.raises(api.HoipipeError, match=r"clip\.mp4: is a video"):
        model(clip)


def test_a_damaged_clip_fails_the_command_after_all_else_is_written(exported, predict, tmp_path):
    clip = save_lossless(tmp_path / "clip.mp4", map(Image.open, exported.photos[:4]), rate=1, g="1")
    predict(clip, exported.photos[0])
    whole = rows_in(tmp_path / "found")
    clip.write_bytes(clip.read_bytes()[:-100])
    assert "the last is at 2.00 s" in predict(clip, exported.photos[0], fails=True).stderr
    assert rows_in(tmp_path / "found") == [row for row in whole if row["time"] != 3] != whole
    predict(clip, "--skip-bad-images")
    assert "fps must be" in predict(clip, "--fps", "nan", fails=True).stderr


def test_workers_each_decode_their_own_frames(exported, predict, tmp_path):
    clip = save_lossless(tmp_path / "clip.mp4", map(Image.open, exported.photos[:4]), rate=1, g="2")
    predict(clip, "--workers", 2, "--shard-size", 1)
    shared_out = rows_in(tmp_path / "found")
    predict(clip, "--cache", tmp_path / "other")
    assert shared_out == rows_in(tmp_path / "found")


def test_every_format_holds_one_table_and_guards_the_learned_images(custom):
    model, out = custom.model(), custom.folder / "found"
    tables = []
    for form in ("parquet", "csv", "jsonl"):
        custom.predict([custom.root / "images"], model, out, "--format", form, "--min-score", 0)
        path = out / f"predictions.{form}"
        tables.append(read_table(path, scored=True))
        options = "--predictions", path, "--split", "all"
        custom.write("all", custom.rows("train") + custom.rows("test"))
        assert "was trained on" in custom("evaluate", *options, fails=True).stderr
    assert all(table.arrow().to_pylist() == tables[0].arrow().to_pylist() for table in tables)
    assert all(table.learned == tables[0].learned for table in tables)
    first = json.loads(path.read_text().splitlines()[0])
    assert (first["person"], first["object_number"]) == (1, 1)


def test_numbers_tell_people_and_objects_apart_and_labels_read_verb_first(exported):
    model = api.Predictor(exported.folder / "context.safetensors", settings=exported.settings)
    things = [([100 + 60 * n, 90, 140 + 60 * n, 130], "cup", 0.8) for n in range(2)]
    people = [([20 + 150 * n, 30, 120 + 150 * n, 220], "person", 0.9) for n in range(2)]
    triplets = model(exported.photos[0], 0, boxes=things + people).triplets
    cups = {
        (triplet.object_number, triplet.object_box)
        for triplet in triplets
        if triplet.object == "cup"
    }
    assert sorted(number for number, _ in cups) == [1, 2]
    numbers = {triplet.human_box: triplet.person for triplet in triplets}
    acted_on = [triplet for triplet in triplets if triplet.object == "person"]
    assert {triplet.object_number == numbers[triplet.object_box] for triplet in acted_on} == {True}
    first = next(triplet for triplet in triplets if triplet.object == "cup")
    assert list(pair_labels([first]).values()) == [[f"{first.verb} cup {first.score:.2f}"]]


def test_no_two_pictures_get_one_name():
    names = ["a.png", "a.jpg", "A.JPEG", "a-2.jpg", "b.c.heic", "x/a.mov", "x/a.mp4", "plain"]
    assert [picture_names(names)[name] for name in names] == [
        *("a-3.jpg", "a.jpg", "A-4.jpg", "a-2.jpg", "b.c.jpg", "x/a-2.mp4", "x/a.mp4", "plain.jpg")
    ]


def test_the_page_filters_by_verb_object_and_score(exported, predict, tmp_path, browser):
    shutil.copy(exported.photos[0], tmp_path / HOSTILE)
    clip = save_clip(tmp_path / "clip.mp4", map(Image.open, exported.photos[:2]), rate=1)
    predict(tmp_path / HOSTILE, exported.photos[1], clip)
    browser.get((tmp_path / "found/index.html").as_uri())
    assert texts(browser, "h2") == [HOSTILE, exported.photos[1].name, "clip.mp4"]
    loaded = "const [done] = arguments; document.images[0].decode().then(() => done(true))"
    assert browser.execute_async_script(loaded)

    def lines():
        cells = texts(browser, "td:nth-last-child(-n+3)")
        return list(zip(cells[::3], cells[1::3], map(float, cells[2::3]), strict=True))

    every = lines()
    verb = next(verb for verb, name, _ in every if name)
    choose(browser, "verb", verb)
    assert lines() == [line for line in every if line[0] == verb] != every
    choose(browser, "verb", "any")
    choose(browser, "object", "person")
    assert lines() == [line for line in every if line[1] == "person"] != every
    choose(browser, "object", "any")
    browser.find_element("id", "score").send_keys("\ue014" * 3)  # the right arrow
    assert 0 < len(lines()) < len(every)
    assert min(score for *_, score in lines()) >= 0.03
    assert texts(browser, "#count")[0].startswith(f"{len(lines())} interaction")
    browser.find_elements("css selector", "td button")[-1].click()
    assert browser.execute_script("return document.querySelector('video').currentTime") >= 1


def labels_of(root):
    rows = labels_table(DATASETS["custom"].load(root, ["train"])).arrow().to_pylist()
    rounded = ([round(v) if isinstance(v, float) else v for v in row.values()] for row in rows)
    return sorted(rounded, key=str)


def test_both_forms_of_labels_read_back_as_what_was_shown(exported, predict, tmp_path):
    album, out = tmp_path / "data/my album", tmp_path / "found"
    (album / "a&b").mkdir(parents=True)
    shutil.copy(exported.photos[0], album / "a&b/=1.png")
    printed = predict(album, "--labels", "table", "--labels", "label-studio").stdout
    (task,) = json.loads((out / "label-studio.json").read_text())
    assert task["data"]["image"] == "/data/local-files/?d=my%20album/a%26b/%3D1.png"
    results = task["predictions"][0]["result"]
    interface = ElementTree.parse(out / "label-studio.xml")
    offered = {
        tag: {node.get("value") for node in interface.iter(tag)} for tag in ("Relation", "Choice")
    }
    assert {verb for entry in results for verb in entry.get("labels", ())} <= offered["Relation"]
    choices = {verb for entry in results for verb in entry.get("value", {}).get("choices", ())}
    assert choices <= offered["Choice"]

    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/train.json").write_text(
        json.dumps([task | {"annotations": [{"result": results}]}])
    )
    shutil.copy(out / "labels.csv", album / "train.csv")
    from_table, from_tasks = labels_of(album), labels_of(tmp_path / "tasks")
    assert [row[:4] for row in from_table] == [row[:4] for row in from_tasks]
    assert [row[4:] for row in from_table] == [pytest.approx(row[4:], abs=1) for row in from_tasks]
    assert {row[1] for row in from_table} == {line.split()[2] for line in printed.splitlines()[1:]}

    with (out / "labels.csv").open("a", newline="") as file:
        csv.writer(file).writerow(["edited.png"])
    assert "has been changed" in predict(album, "--labels", "table", fails=True).stderr
