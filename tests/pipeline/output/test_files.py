"""No command replaces or deletes a file that it reads, that is a dataset's, or that is not its own."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from hoipipe.pipeline.output import files
from hoipipe.pipeline.output.files import Outputs
from tests.helpers.project import Project, contents, hoipipe, sets


def refused(project, *command):
    before = contents(project.folder)
    message = project(*command, fails=True).stderr
    after = contents(project.folder)
    assert {path: content for path, (content, _) in after.items()} == {
        path: content for path, (content, _) in before.items()
    }
    return message


def test_no_input_and_no_file_of_the_dataset_is_replaced(custom):
    shutil.copy(custom.root / "test.csv", custom.root / "val.csv")
    model, trained = custom.model(), custom("train").stdout.strip()
    custom("export", "--out", table := custom.folder / "mine.parquet")
    (link := custom.folder / "link.csv").symlink_to(custom.root / "val.csv")
    as_model = "export", "--format", "model"
    cases = [
        ("export", "--out", custom.root / "val.csv"),
        ("export", "--out", custom.root / "images/../test.csv"),
        ("export", "--out", link),
        ("export", "--predictions", table, "--out", table),
        (*as_model, *sets(f"train.init={model}"), "--out", model),
        (*as_model, "--out", trained),
        (*as_model, "--out", custom.folder / "small.toml"),
        ("report", "--out", custom.results),
        ("report", "--out", custom.image("test0.jpg")),
        ("report", "--out", model),
        ("report", "--out", custom.root),
        ("report", "--out", os.devnull),
    ]
    for case in cases:
        assert f"{case[-1]} " in (message := refused(custom, *case))
        assert "choose another --out" in message


@pytest.mark.parametrize("name", ["test.parquet", "val.parquet"])
def test_an_output_does_not_become_a_splits_labels(custom, name):
    shutil.copy(custom.root / "test.csv", custom.root / "val.csv")
    custom.options()
    assert "would be read as labels" in refused(custom, "export", "--out", custom.root / name)
    for _ in range(2):
        custom("export", "--out", custom.root / "mine.parquet")


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("name", ["anno.mat", "anno_bbox.mat"])
def test_hico_dets_own_files_are_kept(tmp_path, name, exists):
    project = Project(tmp_path, "hicodet")
    project.root.mkdir()
    project.options()
    (project.root / "instances_test2015.json").write_text("{}")
    if exists:
        (project.root / name).write_text("labels")
    out = "--format", "official", "--out", project.root / name
    assert "would be read as labels" in refused(project, "export", *out)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("a.csv", ["export"]),
        ("a.parquet", ["export"]),
        ("a.pkl", ["export", "--format", "official"]),
        ("a.safetensors", ["export", "--format", "model"]),
        ("a.html", ["report"]),
    ],
)
def test_only_an_untouched_earlier_output_is_replaced(trained, name, command):
    out = trained.folder / name
    out.touch()
    trained(*command, "--out", out)
    first = out.read_bytes()
    trained(*command, "--out", out, *sets("regroup.method=none"))
    assert out.read_bytes() != first
    out.write_bytes(out.read_bytes() + b"my own line")
    assert "has been changed" in refused(trained, *command, "--out", out)

    out.write_bytes(first)
    (elsewhere := trained.folder / "elsewhere").mkdir()
    for copy in (elsewhere / name, out.with_stem("kept")):
        shutil.copy(out, copy)
        assert f"{copy} exists, and is not known" in refused(trained, *command, "--out", copy)


def test_compare_keeps_its_inputs_and_other_peoples_tables(custom):
    (out := custom.folder / "tables").mkdir()
    a, b = (
        custom.table(custom.rows("test")),
        custom.table(custom.rows("test")[1:], "tables/table.csv"),
    )
    options = "--dataset", "custom", "--root", custom.root, "--resamples", 10, "--out", out
    before = contents(out)
    assert "command's inputs" in hoipipe("compare", a, b, *options, fails=True).stderr
    assert "not known to be" in hoipipe("compare", a, a, *options, fails=True).stderr
    assert contents(out) == before
    b = b.rename(custom.folder / "b.csv")
    hoipipe("compare", a, a, *options)
    hoipipe("compare", b, a, *options)
    hoipipe("compare", a, b, *options)
    assert json.loads((out / "table.json").read_text())["rows"][1]["difference"] < 0


def test_a_study_is_refused_before_its_work_if_it_would_replace_a_table(untrained):
    (untrained.folder / "table.tex").write_text("my paper's table")
    assert "table.tex exists" in refused(
        untrained, "ablate", "regrouping", "--out", untrained.folder
    )


def test_predict_keeps_a_table_that_it_did_not_write(custom):
    model, out = custom.model(), custom.folder / "found"
    out.mkdir()
    pq.write_table(pa.table({"mine": [1]}), out / "predictions.parquet")
    before = contents(out)
    assert (
        "not known to be"
        in custom.predict([custom.image("test0.jpg")], model, out, fails=True).stderr
    )
    assert contents(out) == before


def test_a_second_predict_leaves_one_result_and_the_users_files(custom):
    model, out = custom.model(), custom.folder / "found"
    first = custom.predict(
        [custom.image(f"test{n}.jpg") for n in range(4)], model, out, "--min-score", 0
    )
    assert "replacing" not in first.stderr
    pictures = out / "pictures"
    (pictures / "test2.jpg").rename(pictures / "favourite.jpg")
    Image.open(pictures / "test3.jpg").rotate(5).save(pictures / "test3.jpg")
    shutil.copy(custom.image("train0.jpg"), pictures / "mine.jpg")

    second = custom.predict(
        [custom.image("test0.jpg"), custom.image("test5.jpg")], model, out, "--min-score", 0
    )
    assert "removing its 1 file" in second.stderr
    assert "edited them: pictures/test3.jpg" in second.stderr
    assert set(pq.read_table(out / "predictions.parquet")["image"].to_pylist()) == {
        "test0.jpg",
        "test5.jpg",
    }
    kept = {"test0.jpg", "test5.jpg", "favourite.jpg", "test3.jpg", "mine.jpg"}
    assert {path.name for path in pictures.glob("*.jpg")} == kept
    before = contents(out)
    assert (
        "test3.jpg has been changed"
        in custom.predict([custom.image("test3.jpg")], model, out, fails=True).stderr
    )
    assert contents(out) == before


def test_pictures_that_were_moved_or_renamed_are_the_users(custom):
    model, out = custom.model(), custom.folder / "found"
    (custom.root / "images/park").mkdir()
    shutil.copy(custom.image("test0.jpg"), custom.image("park/test0.jpg"))
    custom.write_results([*custom.entries(), custom.entries()[0] | {"file_name": "park/test0.jpg"}])
    custom.predict([custom.root / "images"], model, out)
    pictures = out / "pictures"
    (pictures / "best").mkdir()
    (pictures / "test1.jpg").rename(pictures / "best/test1.jpg")
    shutil.copytree(pictures / "park", pictures / "garden")
    with Image.open(pictures / "test2.jpg") as picture:
        picture.rotate(5).save(pictures / "edited.jpg", comment=picture.info.get("comment", b""))
    custom.predict([custom.image("test0.jpg")], model, out)
    left = {str(path.relative_to(pictures)) for path in pictures.rglob("[!.]*")}
    assert left == {
        "test0.jpg",
        "best",
        "best/test1.jpg",
        "garden",
        "garden/test0.jpg",
        "edited.jpg",
    }


def test_a_picture_that_the_user_puts_back_is_not_deleted_again(custom):
    model, out = custom.model(), custom.folder / "found"
    custom.predict([custom.image("test0.jpg")], model, out)
    saved = (out / "pictures/test0.jpg").read_bytes()
    custom.predict([custom.image("test1.jpg")], model, out)
    (out / "pictures/test0.jpg").write_bytes(saved)
    custom.predict([custom.image("test1.jpg")], model, out)
    assert (out / "pictures/test0.jpg").read_bytes() == saved


def test_a_filtered_export_is_not_taken_for_predicts_table(custom):
    out = custom.folder / "found"
    custom("export", "--out", out / "all.parquet")
    table = pq.read_table(out / "all.parquet")[:2]
    pq.write_table(table, out / "predictions.parquet", compression="zstd")
    refusal = custom.predict([custom.image("test0.jpg")], custom.model(), out, fails=True).stderr
    assert "predictions.parquet exists" in refusal
    assert pq.read_table(out / "predictions.parquet") == table


def test_an_earlier_results_other_files_go_unless_they_were_edited(custom):
    model, out = custom.model(), custom.folder / "found"
    labels = "--labels", "table", "--labels", "label-studio"
    custom.predict([custom.image("test0.jpg")], model, out, *labels)
    custom("export", "--out", out / "predictions.jsonl")
    (out / "label-studio.xml").write_text("<View/>")
    second = custom.predict([custom.image("test1.jpg")], model, out, "--format", "csv")
    left = {path.name for path in out.glob("[!.]*")}
    assert left == {
        "predictions.csv",
        "index.html",
        "pictures",
        "label-studio.xml",
        "predictions.jsonl",
    }
    assert "edited them: label-studio.xml" in second.stderr


def test_a_second_writer_waits_and_then_knows_the_firsts_files(tmp_path, monkeypatch):
    first, second = Outputs(tmp_path), Outputs(tmp_path)
    is_waiting = threading.Event()
    monkeypatch.setattr(files.log, "info", lambda *_: is_waiting.set())

    def write(writer, text):
        for name in ("table", "page"):
            writer.write(name, name, text)

    def write_second():
        with second.locked():
            write(second, "second")

    with ThreadPoolExecutor(1) as pool:
        with first.locked():
            later = pool.submit(write_second)
            assert is_waiting.wait(600)
            write(first, "first")
        later.result()
    assert [(tmp_path / name).read_text() for name in ("table", "page")] == ["second"] * 2


def test_a_write_that_fails_leaves_the_earlier_output_replaceable(tmp_path):
    folder = Outputs(tmp_path)
    with folder.locked():
        folder.write("a.html", "report", "whole")
        with pytest.raises(KeyboardInterrupt), folder.replacing("a.html", "report") as path:
            path.write_text("ha")
            raise KeyboardInterrupt
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["a.html"]
    assert Outputs(tmp_path).made_from("a.html", "report") == ""
