import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import hoipipe as api
from hoipipe.cache.file_formats import serialise
from hoipipe.data.boxes import iou
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.triplet_table import COLUMNS
from hoipipe.stages.learned_images import name_hashes
from hoipipe.stages.model import model_path
from tests.helpers.project import Project, contents, description, hoipipe, results_file, sets
from tests.helpers.tiny_networks import save_backbone, save_detector

RIDER = "datasets/hicodet/hico_20160224_det/images/test2015/HICO_test2015_00000002.jpg"


def test_a_real_photo_folder(shared, tmp_path):
    album, out = tmp_path / "my photos", tmp_path / "my photos" / "found"
    for folder in ("été 2020", "other", ".thumbnails"):
        (album / folder).mkdir(parents=True)
    shutil.copy(shared / RIDER, album / "été 2020" / "IMG 1.JPG")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(shared / RIDER).transpose(Image.Transpose.ROTATE_90).save(
        album / "other/IMG 1.JPG", exif=exif, quality=95
    )
    Image.new("RGB", (300, 200), "skyblue").save(album / "sky.png")
    for stray in ("notes.txt", "._sky.png", ".thumbnails/a.jpg"):
        (album / stray).write_text("no picture")
    inputs, project = contents(album), Project(tmp_path)
    command = "predict", album, "--out", out, "--cache", project.cache, "--workers", 1

    assert "sky.png\n  nothing found" in hoipipe(*command).stdout
    rows = pq.read_table(out / "predictions.parquet").to_pylist()
    upright, turned = (
        next(
            row for row in rows if (row["image"], row["object"]) == (f"{folder}/IMG 1.JPG", "horse")
        )
        for folder in ("été 2020", "other")
    )
    assert (
        iou(
            *(
                np.array([row[f"human_{k}"] for k in ("x1", "y1", "x2", "y2")])
                for row in (upright, turned)
            )
        )
        > 0.9
    )
    pictures = {str(path.relative_to(out / "pictures")) for path in out.rglob("*.jpg")}
    assert pictures == {"été 2020/IMG 1.jpg", "other/IMG 1.jpg", "sky.jpg"}
    assert inputs.items() <= contents(album).items()

    cached, drawn = project.files(), contents(out / "pictures")
    (album / "broken.jpg").write_text("no picture")
    shutil.copy(shared / RIDER, album / "copy.jpg")
    assert "broken.jpg: not an image" in hoipipe(*command, fails=True).stderr
    assert project.files() == cached
    assert drawn.items() < contents(out / "pictures").items()

    found = api.predict(
        [shared / RIDER, photo := Image.open(shared / RIDER), np.asarray(photo)],
        cache=project.cache,
    )
    by_image = [
        [t[1:] for t in found if t.image == name] for name in (os.path.basename(RIDER), "1", "2")
    ]
    assert by_image[0] == by_image[1] == by_image[2] != []
    assert [t[0] for t in by_image[0]] == [
        row["verb"] for row in rows if row["image"] == upright["image"]
    ]


def test_pictures_never_replace_other_files(tmp_path):
    (tmp_path / "pictures").mkdir()
    for name in ("a.png", "pictures/a.jpg"):
        Image.new("RGB", (9, 9)).save(tmp_path / name)
    before = contents(tmp_path)
    for given in (tmp_path, tmp_path / "a.png"):
        assert (
            "choose another --out"
            in hoipipe("predict", given, "--out", tmp_path, fails=True).stderr
        )
    assert contents(tmp_path) == before


def test_arrays_of_unknown_range_are_refused():
    with pytest.raises(api.HoipipeError, match="give uint8"):
        api.predict(np.zeros((9, 9, 3)))


def test_an_exported_model_gives_the_runs_own_predictions(untrained, tmp_path):
    def by_name(entries):
        names = {int(path.stem[-4:]): path.name for path in untrained.root.rglob("*.png")}
        return [entry | {"file_name": names[entry["image_id"]]} for entry in entries]

    sources = sets(
        *(
            f"detect.{name}={results_file(untrained, by_name)}"
            for name in ("boxes", "masks", "keypoints")
        )
    )
    backbone, model = (
        sets(f"extract.backbone={save_backbone(tmp_path / 'backbone')}"),
        tmp_path / "model.safetensors",
    )
    untrained("export", *sources, *backbone, "--out", tmp_path / "run.parquet")
    assert (
        "boxes will come from detr"
        in untrained("export", *sources, *backbone, "--format", "model", "--out", model).stderr
    )
    command = [
        "predict",
        untrained.root / "images/val2014",
        "--model",
        model,
        "--out",
        tmp_path / "found",
        *sources,
    ]
    command += ["--min-score", 0, "--cache", tmp_path / "other", "--workers", 1]
    hoipipe(*command)
    ours, expected = (
        pq.read_table(tmp_path / name, columns=list(COLUMNS)).to_pylist()
        for name in ("found/predictions.parquet", "run.parquet")
    )
    assert sorted(map(str, ours)) == sorted(map(str, expected)) != []

    other = sets(f"extract.backbone={save_backbone(tmp_path / 'retrained', seed=1)}")
    assert "other weights" in hoipipe(*command, *other, fails=True).stderr
    content = model.read_bytes()
    model.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert f"{model}: is damaged" in hoipipe(*command, fails=True).stderr
    model.write_bytes(serialise({}, {}).replace(b'format\\": 1', b'format\\": 3'))
    assert "format version 3" in hoipipe(*command, fails=True).stderr


def test_the_shipped_models_are_small_and_learned_only_from_official_training_images(shared):
    vcoco = DATASETS["vcoco"].load(shared / "datasets/vcoco-boxes", ["train", "val"])
    hicodet = DATASETS["hicodet"].load(shared / "datasets/hicodet", ["train"])
    official = name_hashes([*vcoco.images.name, *hicodet.images.name])
    assert sum(path.stat().st_size for path in model_path("default").parent.iterdir()) <= 16e6
    for name in ("default", "fast"):
        card = description(model_path(name))
        assert len(card["learned"]) > 42_000
        assert np.isin(card["learned"] + card["fitted_on"]["learned"], official).all()
        assert not np.isin(card["fitted_on"]["learned"], card["learned"]).any()


def test_an_image_in_memory_is_never_written_and_gives_what_its_file_does(custom, monkeypatch):
    detector = {"detect.boxes": save_detector(custom.folder / "detector"), "detect.nms": 0.9}
    custom.write("train", [row | {"object": "person"} for row in custom.rows("train")])
    model, path = custom.model(*sets("detect.boxes=annotations")), custom.image("test0.jpg")
    monkeypatch.setattr(Image.Image, "save", pytest.fail)
    found = api.predict(
        [path, Image.open(path), np.asarray(Image.open(path))], model, 0, settings=detector
    )
    by_image = [
        [triplet[1:] for triplet in found if triplet.image == name]
        for name in ("test0.jpg", "1", "2")
    ]
    assert by_image[0] == by_image[1] == by_image[2] != []
