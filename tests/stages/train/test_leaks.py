"""No test data in training, by any route."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from hoipipe.data.published_lists import hico_vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.stages.train.leaks import check_zero_shot
from hoipipe.stages.train.model_card import ModelCard
from hoipipe.stages.train.model_file import ModelFile
from tests.helpers.own import Own, entry, label
from tests.helpers.project import as_released, description, results_file, sets

NO_PIXELS = sets("extract.backbone=none")
SWAPPED = "--train-split", "test", "--split", "train"


def with_a_comment(source, target):
    content = source.read_bytes()
    target.write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])


def as_png(source, target):
    Image.open(source).save(target, "PNG")


@pytest.mark.parametrize("copy", [shutil.copy, with_a_comment, as_png])
def test_copies_of_test_images_are_left_out_and_counted(own, copy):
    clean, model = own.predictions(), own("train").stdout
    copies = [row | {"image": f"copy-{row['image']}"} for row in own.rows("test")]
    for row in own.rows("test"):
        copy(own.image(row["image"]), own.image(f"copy-{row['image']}"))
    own.write("train", own.rows("train") + copies)
    own.write_results(own.entries())
    result = own.scores()
    assert result["copies_left_out"] == 9
    assert "copies of test images: 9 images" in own("evaluate").stdout
    assert own.predictions() == clean
    weights = [description(Path(p.strip()))["weights"] for p in (model, own("train").stdout)]
    assert weights[0] == weights[1]
    assert {line["state"] for line in json.loads(own("status", "--json").stdout)["artifacts"]} == {
        "built"
    }


def test_copies_are_left_out_of_a_benchmark_and_with_no_backbone(fresh):
    tested, trained = (
        next((fresh.root / "images" / f).iterdir()) for f in ("val2014", "train2014")
    )
    shutil.copy(tested, trained)
    assert fresh.scores(*NO_PIXELS)["copies_left_out"] == 1
    about = description(Path(fresh("train", *NO_PIXELS).stdout.strip()))
    assert len(about["learned"]) + len(about["held_out"]) == 23


def test_a_training_split_of_nothing_but_copies_is_refused(own):
    for row in own.rows("train"):
        shutil.copy(own.image("test0.jpg"), own.image(row["image"]))
    assert "every image of train is a copy" in own.refusal()


def rename(project, prefix):
    for split in ("train", "test"):
        for row in (rows := project.rows(split)):
            project.image(row["image"]).rename(project.image(prefix + row["image"]))
        project.write(split, [row | {"image": prefix + row["image"]} for row in rows])
    project.write_results(project.entries())


@pytest.mark.parametrize("exported", [False, True])
def test_a_starting_model_that_learned_the_test_images_is_refused_under_any_name(own, exported):
    start = own.model(*SWAPPED) if exported else own("train", *SWAPPED).stdout.strip()
    rename(own, "new-")
    assert f"{start}: has learned from 8 images of test" in own.refusal(
        *sets(f"train.init={start}")
    )


def test_what_a_starting_model_learned_is_handed_on(own, tmp_path):
    first, between = own.model(*SWAPPED), Own.create(tmp_path / "between", seed=1)
    second = between.model(*sets(f"train.init={first}"))
    assert "has learned from 8 images" in own.refusal(*sets(f"train.init={second}"))


def test_unrelated_sets_may_share_names(own, tmp_path):
    start = Own.create(tmp_path / "other", seed=1).model(*SWAPPED)
    assert "loaded from" in own("evaluate", *sets(f"train.init={start}")).stderr


def test_images_with_no_files_are_known_by_their_labels(own, tmp_path):
    with_files = own.model(*SWAPPED, *NO_PIXELS, name="with.safetensors")
    own.remove_images()
    for start in (with_files, own.model(*SWAPPED, *NO_PIXELS)):
        result = own("evaluate", *NO_PIXELS, *sets(f"train.init={start}"), fails=True)
        assert "has learned from 8 images" in result.stderr


def test_a_benchmarks_images_are_known_by_name(fresh):
    start = fresh("train", *SWAPPED, *NO_PIXELS).stdout.strip()
    for path in (fresh.root / "images/val2014").iterdir():
        Image.open(path).point(lambda value: value ^ 1).save(path)
    assert (
        "has learned from 7 images"
        in fresh("train", *sets(f"train.init={start}"), fails=True).stderr
    )


def test_a_released_model_whose_names_match_must_be_exported_again(own, tmp_path):
    other = Own.create(tmp_path / "other", seed=1)
    start = sets(f"train.init={as_released(other.model(*SWAPPED))}")
    assert "export --format model` again" in own.refusal(*start)
    other.model(*SWAPPED)
    assert "loaded from" in own("evaluate", *start).stderr


def test_a_starting_model_may_not_know_the_unseen_classes(tmp_path):
    card = ModelCard.model_construct(
        vocabulary=hico_vocabulary(), settings={"train.zero_shot": "UV"}
    )
    start = ModelFile(tmp_path / "model", "", card)
    for allowed in ("none", "UV"):
        check_zero_shot(start, allowed)
    with pytest.raises(HoipipeError, match=r"has learned classes that train\.zero_shot=UO holds"):
        check_zero_shot(start, "UO")


def test_predicts_table_is_not_scored_on_images_that_its_model_learned(own):
    out, model = own.folder / "found", own.model()
    table = "--predictions", out / "predictions.parquet"
    for split in ("test", "train"):
        own.predict(
            [own.image(row["image"]) for row in own.rows(split)], model, out, "--min-score", 0
        )
        result = own("evaluate", "--split", split, *table, fails=split == "train")
    assert "was trained on 'train" in result.stderr
    own("export", "--split", "train", *table, "--out", own.folder / "converted.csv")


def test_an_unknown_size_does_not_come_from_the_test_labels(own):
    person, near, far = [10, 10, 50, 90], [20, 60, 70, 120], [300, 200, 350, 260]
    own.write("test", [label("test0.jpg", "ride", "bicycle", person + near)])
    found = [("person", person, 0.9), ("bicycle", near, 0.4), ("bicycle", far, 1.0)]
    entries = [e for e in own.entries() if e["file_name"] != "test0.jpg"]
    own.write_results(entries + [entry("test0.jpg", *boxed) for boxed in found])
    untrained = *NO_PIXELS, *sets("train.epochs=0", "regroup.power=8")
    assert own.score(*untrained) == pytest.approx(50)
    own.remove_images()
    assert own.score(*untrained) == pytest.approx(50)
    before = own.predictions(*untrained)
    own.write("test", [label("test0.jpg", "ride", "bicycle", [*person, 20, 60, 900, 900])])
    assert own.predictions(*untrained) == before


@pytest.mark.parametrize(
    ("changes", "boxes", "seen"),
    [
        ([], "detected, with annotated masks and keypoints", ["masks", "keypoints"]),
        (["train.head=context"], "detected, with annotated keypoints", ["keypoints"]),
        (["detect.masks=box", "detect.keypoints=none"], "detected", []),
        (["detect.boxes=annotations"], "annotated", ["boxes", "masks", "keypoints"]),
    ],
)
def test_the_result_names_every_annotation_that_the_head_saw(fresh, changes, boxes, seen):
    options = *sets(f"detect.boxes={results_file(fresh)}", *changes), *NO_PIXELS
    result = fresh.scores(*options)
    assert (result["boxes"], result["annotations"]) == (boxes, seen)
    assert ("annotated " + ", ".join(seen) in fresh("evaluate", *options).stdout) == bool(seen)
