"""No test data in training, by any route."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw

import hoipipe
from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.stages.train.leaks import check_zero_shot
from hoipipe.stages.train.model_card import ModelCard
from hoipipe.stages.train.model_file import ModelFile
from tests.helpers.own import Own, boxes_of, entry, label
from tests.helpers.project import as_released, description, results_file, sets

NO_PIXELS = sets("extract.backbone=none")
SWAPPED = "--train-split", "test", "--split", "train"


def with_a_comment(source, target):
    content = source.read_bytes()
    target.write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])


def as_png(source, target):
    Image.open(source).save(target, "PNG")


def saved_again(source, target):
    Image.open(source).save(target, quality=60)


def turned(source, target):
    """As a phone stores it, so that its labels still fit."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(source).transpose(Image.Transpose.ROTATE_90).save(target, exif=exif)


def enlarged(source, target):
    Image.open(source).resize((500, 375)).save(target)


@pytest.mark.parametrize(
    "copy", [shutil.copy, with_a_comment, as_png, saved_again, turned, enlarged]
)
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
    (other.folder / "model.safetensors").unlink()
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
    table = out / "predictions.parquet"
    for split in ("test", "train"):
        photos = [own.image(row["image"]) for row in own.rows(split)]
        own.predict(photos, model, out, "--min-score", 0)
        own("evaluate", "--split", split, "--predictions", table, fails=split == "train")
    own("export", "--split", "train", "--predictions", table, "--out", out / "converted.csv")
    for given in (table, out / "converted.csv", pq.read_table(table).to_pandas()):
        with pytest.raises(HoipipeError, match="was trained on 'train"):
            own.experiment(split="train").evaluate(given)


def test_triplets_from_python_are_not_scored_on_them_either(own):
    model = own.model()
    photos = [own.image(row["image"]) for row in own.rows("train")]
    for path in photos:
        saved_again(path, path)
    settings = {"detect.boxes": str(own.results), "detect.masks": "box"}
    predictor = hoipipe.Predictor(model, settings=settings | {"detect.boxes": "none"})

    def boxes(row):
        return [(box, name) for name, box in boxes_of(row)]

    results = [predictor(own.image(row["image"]), 0, boxes(row)) for row in own.rows("train")]
    for given in (
        hoipipe.predict(photos, model, 0, settings=settings),
        [triplet._replace(score=1) for result in results for triplet in result.triplets],
        [row for result in results for row in result.to_dicts()],
    ):
        with pytest.raises(HoipipeError, match="was trained on 'train"):
            own.experiment(split="train").evaluate(given)
    new = predictor(own.image("test0.jpg"), 0, boxes(own.rows("test")[0]))
    assert own.experiment().evaluate(new.triplets)["predictions"] == len(new.triplets) > 0


def with_copy(own, source, name, **changes):
    """Add to the training split a copy of an image, with its label so changed."""
    (row,) = (row for row in own.rows("train") + own.rows("test") if row["image"] == source)
    saved_again(own.image(source), own.image(name))
    own.write("train", [*own.rows("train"), row | {"image": name} | changes])
    own.write_results(own.entries())


def test_a_copys_labels_make_no_class_and_count_for_nothing(own):
    own.write("test", [own.rows("test")[0] | {"verb": "wash"}, *own.rows("test")[1:]])
    clean = own.scores()
    with_copy(own, "test0.jpg", "wash.jpg")
    for number in range(10):
        with_copy(own, "test1.jpg", f"common{number}.jpg")
    result = own.scores()
    assert result["copies_left_out"] == 11
    own("export", "--out", table := own.folder / "table.csv")
    for scored in (result, own.scores("--predictions", table)):
        assert (scored["summary"], scored["classes"]) == (clean["summary"], clean["classes"])
        assert "no label in train: wash bicycle" in " ".join(scored["notes"])


def test_a_saved_again_test_image_is_known_to_a_starting_model_and_a_finished_one(own):
    model = own.model(*SWAPPED)
    for row in own.rows("test"):
        enlarged(own.image(row["image"]), own.image(row["image"]))
    assert "has learned from 8 images" in own.refusal(*sets(f"train.init={model}"))
    source = sets(f"detect.boxes={own.results}", "detect.masks=box")
    assert "has learned from 9" in own.finished_model("evaluate", model, *source, fails=True).stderr


def held_out(own):
    return set(own.experiment({"train.holdout": 0.4}).labels("holdout")["image"].to_pylist())


def test_copies_stay_on_one_side_of_the_holdout(own):
    for row in own.rows("train"):
        with_copy(own, row["image"], f"copy of {row['image']}")
    names = held_out(own)
    assert len(names) == 16
    assert len({name.removeprefix("copy of ") for name in names}) == 8


def with_groups(own, split, first):
    rows = own.rows(split)
    own.write(split, [row | {"group": f"clip{first + n // 3}"} for n, row in enumerate(rows)])


def test_a_group_stays_on_one_side_and_is_refused_in_both_splits(own):
    before = own("train").stdout
    with_groups(own, "train", 0)
    numbers = [int(name[5:-4]) for name in held_out(own)]
    assert len(numbers) == 3 * len({number // 3 for number in numbers}) == 9
    assert own("train").stdout != before
    with_groups(own, "test", 5)
    assert "share 1 group, such as clip5" in own.refusal()
    own.write("test", [*own.rows("test"), own.rows("test")[0] | {"group": "other"}])
    assert "test.csv, line 2: test0.jpg is in the group 'clip5'" in own.refusal()


def test_frames_of_a_fixed_camera_are_counted_and_kept(own):
    assert own.scores()["near_identical"] == 0
    with_copy(own, "test0.jpg", "next frame.jpg")
    frame = Image.open(own.image("test0.jpg"))
    ImageDraw.Draw(frame).rectangle([380, 5, 392, 17], "black")
    frame.save(own.image("next frame.jpg"))
    result = own.scores()
    assert (result["copies_left_out"], result["near_identical"]) == (0, 1)
    assert "1 test image (test0.jpg)" in " ".join(result["notes"])
    given = sets(f"detect.boxes={own.results}", "detect.masks=box")
    assert "(test0.jpg)" in own.finished_model("evaluate", own.model(), *given).stdout
    assert "test0.jpg (like next frame.jpg)" in own("check").stdout


def test_other_pictures_may_have_one_name_in_each_split(own):
    expected = own.scores(*sets("detect.boxes=annotations", "train.holdout=0"))["classes"]
    for split in ("train", "test"):
        (own.root / "images" / split).mkdir()
        rows = own.rows(split)
        for number, row in enumerate(rows):
            own.image(row["image"]).rename(own.image(f"{split}/frame{number:02}.jpg"))
        own.write(split, [row | {"image": f"frame{n:02}.jpg"} for n, row in enumerate(rows)])
    labelled = sets("detect.boxes=annotations")
    own("check", *labelled)
    result = own.scores(*labelled)
    assert (result["classes"], result["copies_left_out"]) == (expected, 0)
    own.write_results(own.entries())
    assert "use a file per split" in own.refusal()

    together = {"train_split": "train,test", "split": "holdout"}
    run = own.experiment({"detect.boxes": "annotations", "train.holdout": 0.5}, **together)
    names = set(run.labels("train")["image"].to_pylist())
    assert len(names) == 27 and {"train/frame00.jpg", "test/frame00.jpg"} <= names

    own.image("test/frame03.jpg").unlink()
    assert "1 of the 9 images of test are missing" in own("evaluate", *labelled, fails=True).stderr


def test_one_file_in_both_splits_is_refused(own):
    own.write("train", own.rows("train") + own.rows("test")[:1])
    assert "1 images are in both train and test, such as test0.jpg" in own.refusal()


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
