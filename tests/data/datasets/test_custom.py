"""A user's labels as they really come: a few bad entries, other box formats, files that are not read."""

import json

import numpy as np
import pytest
from PIL import Image

from references.tool_files import labels as tools
from references.tool_files.rows import dump
from tests.helpers.custom_project import CORNERS, SIZE, entry, label, scaled
from tests.helpers.project import sets

LABELLED = sets("detect.boxes=annotations")
TRUSTED = sets("labels.trusted=true")


def checked(custom, *arguments, fails=True):
    return json.loads(custom("check", "--json", *arguments, fails=fails).stdout)


def in_layout(custom, write, damage):
    """Put the test labels in a tool's layout, damaged."""
    path = write(custom.root, "test", custom.rows("test"), SIZE)
    (custom.root / "test.csv").unlink()
    stored = json.loads(path.read_text())
    damage(stored)
    return dump(path, stored)


def swap_ends(entry):
    entry["hoi_annotation"][0].update(subject_id=1, object_id=0)


def list_again(stored):
    for key in ("filenames", "size", "annotation"):
        stored[key].append(stored[key][2])


@pytest.mark.parametrize(
    ("write", "damage", "cause", "left"),
    [
        (tools.write_own_ppdm, lambda s: swap_ends(s[2]), "subject that is no person", 8),
        (
            tools.write_own_ppdm,
            lambda s: s[2]["hoi_annotation"][0].update(object_id=7),
            "names no box",
            8,
        ),
        (tools.write_own_ppdm, lambda s: s.append(s[2]), "an earlier entry", 9),
        (tools.write_own_instances, list_again, "an earlier entry", 9),
        (tools.write_own_instances, lambda s: s["annotation"][2].update(object=[2]), "`object`", 8),
    ],
)
def test_a_few_entries_that_cannot_be_labels_are_set_aside_and_counted(
    custom, write, damage, cause, left
):
    table = custom.table(custom.rows("test"))
    path = in_layout(custom, write, damage)
    for result in (custom.scores(), custom.scores("--predictions", table)):
        (note,) = (
            note for note in result["notes"] if note.startswith("Set aside from test: 1 pair")
        )
        assert cause in note
    inspection = checked(custom)
    assert inspection["splits"]["test"]["triplets"] == left
    ((case,),) = inspection["problems"].values()
    assert path.name in case and "test2.jpg" in case


def test_many_such_entries_are_refused_with_their_count(custom):
    path = in_layout(custom, tools.write_own_ppdm, lambda stored: list(map(swap_ends, stored[:4])))
    message = custom.refusal()
    assert path.name in message and "4 rows" in message


def test_check_lists_every_problem_in_one_run(custom):
    rows = custom.rows("train")
    rows[1] |= {"verb": ""}
    rows[2] |= {"verb": ""}
    rows[3] |= {"object": ""}
    rows[4] |= {"human_x2": ""}
    custom.write("train", rows)
    custom.image("test1.jpg").unlink()
    custom.write("test", scaled(custom.rows("test"), 1 / 2))
    printed = custom("check", fails=True).stdout
    for part in ("line 3: the verb", "2 rows", "line 5", "line 6", "test1.jpg", "smaller copies"):
        assert part in printed


def as_sizes(rows):
    for row in rows:
        for box in ("human", "object"):
            for axis in "xy":
                row[f"{box}_{axis}2"] = float(row[f"{box}_{axis}2"]) - float(row[f"{box}_{axis}1"])
    return rows


@pytest.mark.parametrize("layout", ["table", "PPDM"])
def test_a_setting_says_that_boxes_are_x_y_width_height(custom, layout):
    expected = custom.experiment().labels("train")
    for split in ("train", "test"):
        custom.write(split, as_sizes(custom.rows(split)))
        if layout == "PPDM":
            tools.write_own_ppdm(custom.root, split, custom.rows(split), SIZE)
            (custom.root / f"{split}.csv").unlink()
    assert "labels.box_format=xywh" in custom("evaluate", fails=True).stderr
    assert custom.experiment({"labels.box_format": "xywh"}).labels("train") == expected


@pytest.mark.parametrize("start", ["", "1"])
def test_columns_named_w_and_h_say_so_too(custom, start):
    expected = custom.experiment().labels("train")
    endings = {"x1": f"x{start}", "y1": f"y{start}", "x2": "w", "y2": "h"}
    names = {name: name[:-2] + endings[name[-2:]] for name in CORNERS}
    rows = as_sizes(custom.rows("train"))
    custom.write(
        "train", [{names.get(key, key): value for key, value in row.items()} for row in rows]
    )
    assert custom.experiment().labels("train") == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train.xml", "<annotations/>", "Label Studio's JSON"),
        ("train.json", '{"images": [], "rel_annotations": []}', "Label Studio's JSON"),
        ("annotations/instances_train.json", '{"images": []}', "Label Studio's JSON"),
        ("train/_annotations.coco.json", '{"images": []}', "Label Studio's JSON"),
        ("train.json", '[{"data": {}, "annotations": [], "drafts": []}]', "Submit"),
        ("train.xlsx", "", "workbook"),
    ],
)
def test_a_file_that_is_named_for_a_split_is_read_or_refused(custom, name, content, cause):
    (custom.root / "train.csv").unlink()
    (custom.root / name).parent.mkdir(exist_ok=True)
    (custom.root / name).write_text(content)
    message = custom.refusal()
    assert name in message and cause in message


def test_check_lists_a_class_once_however_it_is_spelled(custom):
    custom.write("train", [row | {"verb": row["verb"].title()} for row in custom.rows("train")])
    splits = checked(custom, fails=False)["splits"]
    assert splits["train"]["classes"].keys() == splits["test"]["classes"].keys()


def test_the_first_image_may_be_the_one_that_is_missing(custom):
    (custom.root / "images/test").mkdir()
    for row in custom.rows("test")[1:]:
        custom.image(row["image"]).rename(custom.image(f"test/{row['image']}"))
    custom.image("test0.jpg").unlink()
    assert "1 of the 9 images" in custom("evaluate", fails=True).stderr
    assert "1 images were skipped" in custom("evaluate", "--skip-bad-images").stdout


def test_labels_of_half_size_copies_are_refused_with_no_detector(custom):
    custom.write("test", scaled(custom.rows("test"), 1 / 2))
    message = custom.refusal(*LABELLED)
    assert "test.csv: " in message and "smaller copies" in message
    table = custom.table(custom.rows("test"))
    assert "smaller copies" in custom("evaluate", "--predictions", table, fails=True).stderr
    assert custom.score("--predictions", table, *TRUSTED) == 100


def test_one_setting_vouches_for_people_who_run_below_the_frame(custom):
    custom.write("test", [row | {"human_y2": 1.15 * SIZE[1]} for row in custom.rows("test")])
    assert "labels.trusted=true" in custom.refusal(*LABELLED)
    assert custom.scores(*LABELLED, *TRUSTED)["images"] == 9


def test_a_fixed_cameras_frames_count_once_against_the_units(custom):
    """The detector misses the labelled person, and finds another of twice the size."""
    boxes = np.array([40, 30, 80, 110, 60, 70, 120, 130])
    rows = [label(f"test{n}.jpg", "ride", "horse", boxes + n) for n in range(5)]
    entries = [found for found in custom.entries() if found["file_name"].startswith("train")]
    entries += [entry(row["image"], "person", [84, 64, 164, 224]) for row in rows]
    custom.write("test", rows)
    custom.write_results(entries)
    assert custom.score() == 0


def test_a_file_of_several_pages_is_named(custom):
    pages = [Image.open(custom.image(f"test{number}.jpg")) for number in range(2)]
    pages[0].save(custom.image("test0.jpg"), "TIFF", save_all=True, append_images=pages[1:])
    warning = custom("evaluate").stderr
    assert "first frame" in warning and str(custom.image("test0.jpg")) in warning
    assert "test0.jpg" in custom("check").stdout


def test_a_file_that_only_mentions_a_split_is_not_taken_for_its_labels(custom):
    (custom.root / "train.csv").unlink()
    for name in ("train_config.yaml", "how to train.txt"):
        (custom.root / name).write_text("notes")
    assert custom.score("--predictions", custom.table(custom.rows("test"))) == 100
