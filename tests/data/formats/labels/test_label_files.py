"""Users' own labels from Label Studio, in fredzzhang's and PPDM's layouts, and as they were drawn."""

import json

import numpy as np
import pytest
from hypothesis import given

from hoipipe.data.checks.units import are_drawn_corners
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.joining import labels_table
from hoipipe.errors import HoipipeError
from references.tool_files import labels as tools
from references.tool_files.rows import dump
from tests.helpers.custom_project import SIZE, scaled
from tests.helpers.strategies import generators

WRITERS = tools.LABEL_WRITERS
A, B = [10, 20, 110, 220], [200, 20, 300, 220]


def labels(root, split="train"):
    loaded = DATASETS["custom"].load(root, [split])
    return sorted(
        (tuple(row.values()) for row in labels_table(loaded).arrow().to_pylist()), key=str
    )


def rewritten(custom, tool):
    """The training labels in a tool's layout, in place of both tables."""
    for split in ("test", "train"):
        path = WRITERS[tool](custom.root, split, custom.rows(split), SIZE)
        (custom.root / f"{split}.csv").unlink()
    return path


@pytest.mark.parametrize("tool", WRITERS)
def test_each_layout_holds_the_tables_labels(custom, tool):
    expected, score = labels(custom.root), custom.score()
    rewritten(custom, tool)
    assert labels(custom.root) == expected
    assert custom.score() == score


@pytest.mark.parametrize("tool", WRITERS)
def test_a_file_that_is_cut_off_or_has_a_rival_is_refused(custom, tool):
    rows = custom.rows("train")
    path = rewritten(custom, tool)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(HoipipeError, match=f"{path.name}: .* cut off"):
        labels(custom.root)
    custom.write("train", rows)
    with pytest.raises(HoipipeError, match="both label train"):
        labels(custom.root)


def test_detections_beside_the_labels_are_no_labels(custom):
    dump(custom.root / "train.json", custom.entries())
    assert len(labels(custom.root)) == 18


def first_result(stored, place):
    return stored[2]["annotations"][0]["result"][place]


FAULTS = [
    (
        "Label Studio",
        lambda s: first_result(s, 2).update(labels=[]),
        r"task 3 .*result 3: .*no label",
    ),
    ("Label Studio", lambda s: first_result(s, 2).update(to_id="x"), "task 3 .*missing rectangle"),
    (
        "Label Studio",
        lambda s: first_result(s, 0)["value"].update(rectanglelabels=["man"]),
        "'man'",
    ),
    (
        "Label Studio",
        lambda s: first_result(s, 0)["value"].update(rectanglelabels=[]),
        "needs one label",
    ),
    (
        "Label Studio",
        lambda s: s[2]["annotations"].append({"result": []}),
        "task 3: has 2 annotations",
    ),
    ("Label Studio", lambda s: s.append(s[0]), "task 19: train0.jpg .* task 1"),
    ("Label Studio", lambda s: s.append({"annotations": [{"bbox": A}]}), "task 19: lacks 'data'"),
    (
        "Label Studio",
        lambda s: [task.update(predictions=task.pop("annotations")) for task in s],
        "Submit",
    ),
    ("fredzzhang", lambda s: s["annotation"][2].update(hoi=[3]), "entry 3 .*3, is not in `corr"),
    ("fredzzhang", lambda s: s["annotation"][2].update(boxes_o=[]), "entry 3 .*0 in `boxes_o`"),
    ("fredzzhang", lambda s: s["objects"].pop(), "entry 3 .*3 is not in `objects`"),
    ("fredzzhang", lambda s: s["filenames"].pop(), "an entry per image"),
    (
        "PPDM",
        lambda s: s[2]["annotations"][0].update(category_id=0),
        "entry 3 .*box 1: 0 is not in",
    ),
    (
        "PPDM",
        lambda s: s[2]["hoi_annotation"][0].update(category_id=0),
        "pair 1: 0 .* the verbs",
    ),
    ("PPDM", lambda s: s.append({"data": {}}), "entry 19: lacks file_name"),
]


@pytest.mark.parametrize(("tool", "damage", "message"), FAULTS)
def test_a_faulty_entry_is_named(custom, tool, damage, message):
    path = rewritten(custom, tool)
    stored = json.loads(path.read_text())
    damage(stored)
    with pytest.raises(HoipipeError, match=f"{dump(path, stored).name}.*{message}"):
        labels(custom.root)


def test_ppdms_numbers_need_names(custom):
    rewritten(custom, "PPDM")
    dump(custom.root / "classes.json", {"objects": ["person"], "verbs": ["ride"]})
    assert "classes.json: must name" in custom("check", fails=True).output
    (custom.root / "classes.json").unlink()
    assert "Give them in" in custom("check", fails=True).output


def one_task(root, *results, **more):
    task = {
        "data": {"image": "a.jpg"},
        "annotations": [{"result": results, "was_cancelled": False}],
    }
    dump(root / "train.json", [task, *more.get("others", ())])
    return [(verb, role, name, x1, x2) for _, verb, role, name, _, x1, _, x2, *_ in labels(root)]


@pytest.mark.parametrize(("direction", "subjects"), [("right", [A]), ("left", [B]), ("bi", [A, B])])
def test_between_two_people_the_arrow_decides(tmp_path, direction, subjects):
    people = tools.rectangle("a", "person", A, SIZE), tools.rectangle("b", "Person", B, SIZE)
    found = one_task(tmp_path, *people, tools.relation("a", "b", "hug", direction=direction))
    assert found == [("hug", "obj", "person", box[0], box[2]) for box in subjects]


def test_choices_roles_turned_rectangles_and_skipped_tasks(tmp_path):
    person, knife = tools.rectangle("a", "person", B, SIZE), tools.rectangle("b", "knife", A, SIZE)
    person["value"]["rotation"] = 90
    choice = {"id": "a", "type": "choices", "from_name": "verbs", "value": {"choices": ["smile"]}}
    attribute = choice | {"from_name": "quality", "value": {"choices": ["blurred"]}}
    others = [
        {"data": {"image": "skipped.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
        {"data": {"image": "unseen.jpg"}, "annotations": []},
        {"data": {"image": "empty.jpg"}, "annotations": [{"result": []}]},
    ]
    cut = tools.relation("a", "b", "hold", "cut-instr")
    assert one_task(tmp_path, person, knife, choice, attribute, cut, others=others) == [
        ("cut", "instr", "knife", 0, 200),
        ("hold", "obj", "knife", 0, 200),
        ("smile", "obj", None, 0, 200),
    ]
    assert DATASETS["custom"].load(tmp_path, ["train"]).images.name.tolist() == [
        "a.jpg",
        "empty.jpg",
    ]


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/0a1b2c3d-{}",
        "s3://bucket/2024/{}",
        "/data/local-files/?d=my%20set/images/{}",
    ],
)
def test_a_task_finds_its_image(custom, address):
    expected, rows = labels(custom.root), custom.rows("train")
    (custom.root / "train.csv").unlink()
    dump(custom.root / "train.json", tools.label_studio_tasks(rows, SIZE, address))
    assert labels(custom.root) == expected


def test_labels_that_were_made_on_another_size_are_refused(custom):
    rows = custom.rows("train")
    (custom.root / "train.csv").unlink()
    tools.write_label_studio(custom.root, "train", scaled(rows, 2), (800, 600))
    refusal = custom("evaluate", "--set", "detect.boxes=annotations", fails=True).stderr
    assert "for 800x600" in refusal


def test_corners_in_the_order_drawn_are_put_in_order(custom):
    expected, rows = labels(custom.root), custom.rows("train")
    for row in rows[::4]:
        row["object_x1"], row["object_x2"] = row["object_x2"], row["object_x1"]
        row["human_y1"], row["human_y2"] = row["human_y2"], row["human_y1"]
    custom.write("train", rows)
    assert labels(custom.root) == expected


@given(generators)
def test_positions_and_sizes_are_never_taken_for_drawn_corners(random):
    count, largest = random.integers(10, 200), random.uniform(0.1, 1, (2, 1, 1))
    sizes = random.uniform(0.3, 1, (2, count, 2)) * largest
    boxes = 640 * np.concatenate([random.random(sizes.shape) * (1 - sizes), sizes], 2)
    assert not are_drawn_corners(*boxes)


@pytest.mark.parametrize(
    "form", ["label-studio", "instances-json", "ppdm-json", "corners-as-drawn"]
)
def test_the_real_samples(shared, form):
    cases = shared / "cases/own"
    for split, count in (("train", 75), ("test", 37)):
        assert labels(cases / form, split) == labels(cases / "table", split)
        assert len(labels(cases / form, split)) == count
