"""No test data in training, by any route."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw

import hoipipe
from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.stages.model import Model
from hoipipe.stages.model_card import ModelCard
from hoipipe.stages.train.leaks import check_zero_shot
from tests.helpers.custom_project import CustomProject, boxes_of, entry, label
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
    """Save an image rotated, with an EXIF tag as a phone writes it, so that its labels still fit."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(source).transpose(Image.Transpose.ROTATE_90).save(target, exif=exif)


def enlarged(source, target):
    Image.open(source).resize((500, 375)).save(target)


@pytest.mark.parametrize(
    "copy", [shutil.copy, with_a_comment, as_png, saved_again, turned, enlarged]
)
def test_copies_of_test_images_are_left_out_and_counted(custom, copy):
    clean, model = custom.predictions(), custom("train").stdout
    copies = [row | {"image": f"copy-{row['image']}"} for row in custom.rows("test")]
    for row in custom.rows("test"):
        copy(custom.image(row["image"]), custom.image(f"copy-{row['image']}"))
    custom.write("train", custom.rows("train") + copies)
    custom.write_results(custom.entries())
    result = custom.scores()
    assert result["copies_left_out"] == 9
    assert "copies of test images: 9 images" in custom("evaluate").stdout
    assert custom.predictions() == clean
    weights = [description(Path(p.strip()))["weights"] for p in (model, custom("train").stdout)]
    assert weights[0] == weights[1]
    assert {
        line["state"] for line in json.loads(custom("status", "--json").stdout)["artifacts"]
    } == {"built"}


def test_copies_are_left_out_of_a_benchmark_and_with_no_backbone(untrained):
    tested, trained = (
        next((untrained.root / "images" / f).iterdir()) for f in ("val2014", "train2014")
    )
    shutil.copy(tested, trained)
    assert untrained.scores(*NO_PIXELS)["copies_left_out"] == 1
    about = description(Path(untrained("train", *NO_PIXELS).stdout.strip()))
    assert len(about["learned"]) + len(about["held_out"]) == 23


def test_a_training_split_of_nothing_but_copies_is_refused(custom):
    for row in custom.rows("train"):
        shutil.copy(custom.image("test0.jpg"), custom.image(row["image"]))
    assert "train is a copy" in custom.refusal()


def rename(project, prefix):
    for split in ("train", "test"):
        for row in (rows := project.rows(split)):
            project.image(row["image"]).rename(project.image(prefix + row["image"]))
        project.write(split, [row | {"image": prefix + row["image"]} for row in rows])
    project.write_results(project.entries())


@pytest.mark.parametrize("exported", [False, True])
def test_a_starting_model_that_learned_the_test_images_is_refused_under_any_name(custom, exported):
    start = custom.model(*SWAPPED) if exported else custom("train", *SWAPPED).stdout.strip()
    rename(custom, "new-")
    assert f"{start}: has learned from 8 images of test" in custom.refusal(
        *sets(f"train.init={start}")
    )


def test_what_a_starting_model_learned_is_handed_on(custom, tmp_path):
    first, between = custom.model(*SWAPPED), CustomProject.create(tmp_path / "between", seed=1)
    second = between.model(*sets(f"train.init={first}"))
    assert "has learned from 8 images" in custom.refusal(*sets(f"train.init={second}"))


def test_unrelated_sets_may_share_names(custom, tmp_path):
    start = CustomProject.create(tmp_path / "other", seed=1).model(*SWAPPED)
    assert "loaded from" in custom("evaluate", *sets(f"train.init={start}")).stderr


def test_images_with_no_files_are_known_by_their_labels(custom, tmp_path):
    with_files = custom.model(*SWAPPED, *NO_PIXELS, name="with.safetensors")
    custom.remove_images()
    for start in (with_files, custom.model(*SWAPPED, *NO_PIXELS)):
        result = custom("evaluate", *NO_PIXELS, *sets(f"train.init={start}"), fails=True)
        assert "has learned from 8 images" in result.stderr


def test_a_benchmarks_images_are_known_by_name(untrained):
    start = untrained("train", *SWAPPED, *NO_PIXELS).stdout.strip()
    for path in (untrained.root / "images/val2014").iterdir():
        Image.open(path).point(lambda value: value ^ 1).save(path)
    assert (
        "has learned from 7 images"
        in untrained("train", *sets(f"train.init={start}"), fails=True).stderr
    )


def test_a_released_model_whose_names_match_must_be_exported_again(custom, tmp_path):
    other = CustomProject.create(tmp_path / "other", seed=1)
    start = sets(f"train.init={as_released(other.model(*SWAPPED))}")
    assert "export --format model` again" in custom.refusal(*start)
    (other.folder / "model.safetensors").unlink()
    other.model(*SWAPPED)
    assert "loaded from" in custom("evaluate", *start).stderr


def test_a_starting_model_may_not_know_the_unseen_classes(tmp_path):
    card = ModelCard.model_construct(
        vocabulary=hico_vocabulary(), settings={"train.zero_shot": "UV"}
    )
    start = Model(tmp_path / "model", "", card)
    for allowed in ("none", "UV"):
        check_zero_shot(start, allowed)
    with pytest.raises(HoipipeError, match=r"learned.*train\.zero_shot=UO"):
        check_zero_shot(start, "UO")


def test_predicts_table_is_not_scored_on_images_that_its_model_learned(custom):
    out, model = custom.folder / "found", custom.model()
    table = out / "predictions.parquet"
    for split in ("test", "train"):
        photos = [custom.image(row["image"]) for row in custom.rows(split)]
        custom.predict(photos, model, out, "--min-score", 0)
        custom("evaluate", "--split", split, "--predictions", table, fails=split == "train")
    custom("export", "--split", "train", "--predictions", table, "--out", out / "converted.csv")
    for given in (table, out / "converted.csv", pq.read_table(table).to_pandas()):
        with pytest.raises(HoipipeError, match="was trained on 'train"):
            custom.experiment(split="train").evaluate(given)


def test_triplets_from_python_are_not_scored_on_them_either(custom):
    model = custom.model()
    photos = [custom.image(row["image"]) for row in custom.rows("train")]
    for path in photos:
        saved_again(path, path)
    settings = {"detect.boxes": str(custom.results), "detect.masks": "box"}
    predictor = hoipipe.Predictor(model, settings=settings | {"detect.boxes": "none"})

    def boxes(row):
        return [(box, name) for name, box in boxes_of(row)]

    results = [predictor(custom.image(row["image"]), 0, boxes(row)) for row in custom.rows("train")]
    for given in (
        hoipipe.predict(photos, model, 0, settings=settings),
        [triplet._replace(score=1) for result in results for triplet in result.triplets],
        [row for result in results for row in result.to_dicts()],
    ):
        with pytest.raises(HoipipeError, match="was trained on 'train"):
            custom.experiment(split="train").evaluate(given)
    new = predictor(custom.image("test0.jpg"), 0, boxes(custom.rows("test")[0]))
    assert custom.experiment().evaluate(new.triplets)["predictions"] == len(new.triplets) > 0


def with_copy(custom, source, name, **changes):
    """Add to the training split a copy of an image, with its label so changed."""
    (row,) = (row for row in custom.rows("train") + custom.rows("test") if row["image"] == source)
    saved_again(custom.image(source), custom.image(name))
    custom.write("train", [*custom.rows("train"), row | {"image": name} | changes])
    custom.write_results(custom.entries())


def test_a_copys_labels_make_no_class_and_count_for_nothing(custom):
    custom.write("test", [custom.rows("test")[0] | {"verb": "wash"}, *custom.rows("test")[1:]])
    clean = custom.scores()
    with_copy(custom, "test0.jpg", "wash.jpg")
    for number in range(10):
        with_copy(custom, "test1.jpg", f"common{number}.jpg")
    result = custom.scores()
    assert result["copies_left_out"] == 11
    custom("export", "--out", table := custom.folder / "table.csv")
    for scored in (result, custom.scores("--predictions", table)):
        assert (scored["summary"], scored["classes"]) == (clean["summary"], clean["classes"])
        assert "no label in train: wash bicycle" in " ".join(scored["notes"])


def test_a_saved_again_test_image_is_known_to_a_starting_model_and_a_finished_one(custom):
    model = custom.model(*SWAPPED)
    for row in custom.rows("test"):
        enlarged(custom.image(row["image"]), custom.image(row["image"]))
    assert "has learned from 8 images" in custom.refusal(*sets(f"train.init={model}"))
    source = sets(f"detect.boxes={custom.results}", "detect.masks=box")
    assert (
        "has learned from 9" in custom.finished_model("evaluate", model, *source, fails=True).stderr
    )


def held_out(custom):
    return set(custom.experiment({"train.holdout": 0.4}).labels("holdout")["image"].to_pylist())


def test_copies_stay_on_one_side_of_the_holdout(custom):
    for row in custom.rows("train"):
        with_copy(custom, row["image"], f"copy of {row['image']}")
    names = held_out(custom)
    assert len(names) == 16
    assert len({name.removeprefix("copy of ") for name in names}) == 8


def with_groups(custom, split, first):
    rows = custom.rows(split)
    custom.write(split, [row | {"group": f"clip{first + n // 3}"} for n, row in enumerate(rows)])


def test_a_group_stays_on_one_side_and_is_refused_in_both_splits(custom):
    before = custom("train").stdout
    with_groups(custom, "train", 0)
    numbers = [int(name[5:-4]) for name in held_out(custom)]
    assert len(numbers) == 3 * len({number // 3 for number in numbers}) == 9
    assert custom("train").stdout != before
    with_groups(custom, "test", 5)
    assert re.search(r"test\.csv.* group.*clip5", custom.refusal())
    custom.write("test", [*custom.rows("test"), custom.rows("test")[0] | {"group": "other"}])
    assert re.search(r"test\.csv, line 2.*test0\.jpg.* group", custom.refusal())


def test_frames_of_a_fixed_camera_are_counted_and_kept(custom):
    assert custom.scores()["near_identical"] == 0
    with_copy(custom, "test0.jpg", "next frame.jpg")
    frame = Image.open(custom.image("test0.jpg"))
    ImageDraw.Draw(frame).rectangle([380, 5, 392, 17], "black")
    frame.save(custom.image("next frame.jpg"))
    result = custom.scores()
    assert (result["copies_left_out"], result["near_identical"]) == (0, 1)
    assert "1 test image (test0.jpg)" in " ".join(result["notes"])
    given = sets(f"detect.boxes={custom.results}", "detect.masks=box")
    assert "(test0.jpg)" in custom.finished_model("evaluate", custom.model(), *given).stdout
    assert "test0.jpg (like next frame.jpg)" in custom("check").stdout


def test_other_pictures_may_have_one_name_in_each_split(custom):
    expected = custom.scores(*sets("detect.boxes=annotations", "train.holdout=0"))["classes"]
    for split in ("train", "test"):
        (custom.root / "images" / split).mkdir()
        rows = custom.rows(split)
        for number, row in enumerate(rows):
            custom.image(row["image"]).rename(custom.image(f"{split}/frame{number:02}.jpg"))
        custom.write(split, [row | {"image": f"frame{n:02}.jpg"} for n, row in enumerate(rows)])
    labelled = sets("detect.boxes=annotations")
    custom("check", *labelled)
    result = custom.scores(*labelled)
    assert (result["classes"], result["copies_left_out"]) == (expected, 0)
    custom.write_results(custom.entries())
    assert "use a file per split" in custom.refusal()

    together = {"train_split": "train,test", "split": "holdout"}
    run = custom.experiment({"detect.boxes": "annotations", "train.holdout": 0.5}, **together)
    names = set(run.labels("train")["image"].to_pylist())
    assert len(names) == 27 and {"train/frame00.jpg", "test/frame00.jpg"} <= names

    custom.image("test/frame03.jpg").unlink()
    assert (
        "1 of the 9 images of test are missing" in custom("evaluate", *labelled, fails=True).stderr
    )


def test_one_file_in_both_splits_is_refused(custom):
    custom.write("train", custom.rows("train") + custom.rows("test")[:1])
    assert re.search(r"in both.*test0\.jpg", custom.refusal())


def test_an_unknown_size_does_not_come_from_the_test_labels(custom):
    person, near, far = [10, 10, 50, 90], [20, 60, 70, 120], [300, 200, 350, 260]
    custom.write("test", [label("test0.jpg", "ride", "bicycle", person + near)])
    found = [("person", person, 0.9), ("bicycle", near, 0.4), ("bicycle", far, 1.0)]
    entries = [e for e in custom.entries() if e["file_name"] != "test0.jpg"]
    custom.write_results(entries + [entry("test0.jpg", *boxed) for boxed in found])
    untrained = *NO_PIXELS, *sets("train.epochs=0", "regroup.power=8")
    assert custom.score(*untrained) == pytest.approx(50)
    custom.remove_images()
    assert custom.score(*untrained) == pytest.approx(50)
    before = custom.predictions(*untrained)
    custom.write("test", [label("test0.jpg", "ride", "bicycle", [*person, 20, 60, 900, 900])])
    assert custom.predictions(*untrained) == before


@pytest.mark.parametrize(
    ("changes", "boxes", "seen"),
    [
        ([], "detected, with annotated masks and keypoints", ["masks", "keypoints"]),
        (["train.head=context"], "detected, with annotated keypoints", ["keypoints"]),
        (["detect.masks=box", "detect.keypoints=none"], "detected", []),
        (["detect.boxes=annotations"], "annotated", ["boxes", "masks", "keypoints"]),
    ],
)
def test_the_result_names_every_annotation_that_the_head_saw(untrained, changes, boxes, seen):
    options = *sets(f"detect.boxes={results_file(untrained)}", *changes), *NO_PIXELS
    result = untrained.scores(*options)
    assert (result["boxes"], result["annotations"]) == (boxes, seen)
    assert ("annotated " + ", ".join(seen) in untrained("evaluate", *options).stdout) == bool(seen)
