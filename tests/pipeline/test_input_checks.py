"""Slips in labels, results files and predictions are refused or read right; honest data passes."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from hoipipe.data.facts import coco_categories, hico_vocabulary
from hoipipe.data.table import HUMAN
from hoipipe.models.perception import catalogue
from hoipipe.models.perception.network import Network
from tests.conftest import Project, sets
from tests.own import COCO_IDS, CORNERS, SIZE, Own, entry, label, numbered, scaled

SHARES = 1 / np.array(SIZE)
ANNOTATED = sets("detect.boxes=annotations")
NAMES = ["person", "horse", "bicycle", "tennis racket"]


def with_notes(project, notes):
    rows = project.rows("train")
    project.write("train", [row | {"notes": f"@{n}@"} for n, row in enumerate(rows)])
    text = (project.root / "train.csv").read_text()
    for number in range(len(rows)):
        text = text.replace(f"@{number}@", notes.get(number, ""))
    (project.root / "train.csv").write_text(text)


@pytest.mark.parametrize(
    "notes", [{4: '"blurred'}, {4: '"blurred', 9: '"dark'}, {4: '"blurred', 9: 'wheel of 26"'}]
)
def test_a_quote_left_open_is_refused_with_its_line(own, notes):
    with_notes(own, notes)
    assert "train.csv, line 6: a quote" in own.refusal()


def test_a_quote_left_open_above_a_long_file_or_its_last_line(own):
    with_notes(own, {17: '"blurred'})
    assert "line 19: a quote" in own.refusal()
    with (own.root / "train.csv").open("a") as file:
        file.write("more.jpg\n" * 30_000)
    assert "line 19: a quote" in own.refusal()


def test_honest_quotes_are_read(own):
    with_notes(own, {1: '"two, or\nthree lines\n"', 4: 'wheel of 26"', 6: '"big" dog'})
    assert json.loads(own("check", "--json").stdout)["splits"]["train"]["triplets"] == 18


def test_a_table_pasted_twice_holds_each_label_once(own):
    expected = own.scores()["summary"]
    for path in own.root.glob("*.csv"):
        path.write_text(path.read_text() * 2)
    assert own.scores()["summary"] == expected
    assert own.rebuilt() == set()


def test_repeated_predictions_count_as_they_do_officially_and_are_named(own):
    result = own.scores("--predictions", own.table(own.rows("test") * 2))
    assert result["summary"]["default_full"] < 100
    assert "repeat another exactly" in result["notes"][-1]


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("factors", "cause"),
    [(SHARES, "shares of the image"), (3, "larger copies"), (1.7, "larger copies")],
)
def test_labels_in_other_units_are_refused(own, split, factors, cause):
    own.write(split, scaled(own.rows(split), factors))
    message = own.refusal(*ANNOTATED)
    assert f"{split}.csv: " in message
    assert cause in message


def test_labels_in_percent_are_refused(own):
    rows = own.rows("train")
    rows[0] |= {"object_x2": 399, "object_y2": 299}
    own.write("train", scaled(rows, 100 * SHARES))
    assert "in percent of the image" in own.refusal(*ANNOTATED)


def test_labels_of_smaller_copies_are_refused_beside_a_results_file(own):
    own.write("test", scaled(own.rows("test"), 1 / 2))
    assert "as 2 times the labels' size" in own.refusal()


@dataclass
class Replay:
    """A detector that gives each image's entries in `own`'s results file."""

    project: Own

    def detect(self, images):
        from hoipipe.data.images import load_image
        from hoipipe.stages.detect import from_entries

        entries = json.loads(self.project.results.read_text())
        names = {
            load_image(self.project.image(e["file_name"]), True).tobytes(): e["file_name"]
            for e in entries
        }
        return [
            from_entries([e for e in entries if e["file_name"] == names[image.tobytes()]])
            for image in images
        ]


@pytest.fixture
def detector(own, monkeypatch):
    """Makes `detect.boxes=replay` a network that knows these names."""

    def knowing(names):
        network, find = Network("replay", (), (), categories=tuple(names)), catalogue._find
        monkeypatch.setattr(
            catalogue,
            "_find",
            lambda s, name, *a: network if name == "replay" else find(s, name, *a),
        )
        load = Network.load
        monkeypatch.setattr(
            Network, "load", lambda n, d: Replay(own) if n.loader == "replay" else load(n, d)
        )
        return sets("detect.boxes=replay")

    return knowing


def test_labels_of_smaller_copies_are_refused_once_a_detector_has_run(own, detector):
    own.write("test", scaled(own.rows("test"), 1 / 2))
    options = detector(NAMES)
    for _ in range(2):
        assert "as 2 times the labels' size" in own("evaluate", *options, fails=True).stderr
    assert {name.split("/")[0] for name in own.files()} == {"boxes"}


def times(factors):
    return lambda box: (np.array(box) * np.resize(factors, 4)).tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (times(SHARES), "shares of the image"),
        (times(3), "as 3 times the labels' size"),
        (times(1 / 2), "as 0.5 times the labels' size"),
        (times(640 * SHARES), "each side of the image were 640 long"),
        (lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]], "as x1, y1, x2, y2"),
        (lambda b: [b[0] + b[2] / 2, b[1] + b[3] / 2, b[2], b[3]], "at their centres"),
        (lambda b: [b[1], b[0], b[3], b[2]], "y before x"),
    ],
)
def test_a_results_file_in_other_units_or_order_is_refused(own, change, cause):
    random = np.random.default_rng(0)
    noisy = [e | {"bbox": (e["bbox"] + random.normal(0, 0.1, 4)).tolist()} for e in own.entries()]
    own.write_results([e | {"bbox": change(e["bbox"])} for e in noisy])
    message = own.refusal()
    assert message.startswith(f"{own.results}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (times(SHARES), "shares of the image"),
        (times(3), "larger copies"),
        (lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]], "only as x1, y1, x2, y2"),
    ],
)
def test_predict_checks_a_results_file_with_no_labels_to_go_by(own, change, cause):
    model = own.model()
    own.write_results([e | {"bbox": change(e["bbox"])} for e in own.entries()])
    assert cause in own.predict([own.root / "images"], model, own.folder / "out", fails=True).stderr


@pytest.mark.parametrize(
    ("factors", "cause"),
    [(SHARES, "shares of the image"), (3, "as 3 times"), (1 / 3, "as 0.333 times")],
)
def test_predictions_in_other_units_are_refused(own, factors, cause):
    table = own.table(scaled(own.rows("test"), factors))
    for command in ("evaluate", "diagnose"):
        assert f"{table}: " in (message := own(command, "--predictions", table, fails=True).stderr)
        assert cause in message


@pytest.mark.parametrize("seed", range(5))
def test_a_weak_models_predictions_are_scored(own, seed):
    random, rows = np.random.default_rng(seed), own.rows("test")

    def moved(row, offsets):
        return row | {
            c: float(row[c]) + o for c, o in zip(CORNERS, np.resize(offsets, 8), strict=True)
        }

    def anywhere(row):
        return row | dict(
            zip(HUMAN, np.sort(random.uniform(0, SIZE, (2, 2)), 0).ravel(), strict=True)
        )

    for weak in (
        [moved(row, 15 + 15 * seed) for row in rows],
        [moved(row, random.normal(0, 30, 2)) for row in rows],
        [anywhere(row) for row in rows * (1 + 5 * seed)],
    ):
        assert own.score("--predictions", own.table(weak)) < 100


def test_a_few_boxes_over_the_border_are_normal(own):
    rows = own.rows("train")
    own.write("train", [row | {"object_x2": SIZE[0] + 60} for row in rows[:4]] + rows[4:])
    own.write_results(own.entries())
    found = json.loads(own("check", "--json").stdout)
    assert (found["problems"], len(found["notes"]["boxes over the border in train"])) == ({}, 4)
    assert own.score() == 100


EIGHTY = list(coco_categories().values())


@pytest.mark.parametrize(
    ("names", "first", "listed"),
    [
        (NAMES, 1, f"nc: 4\nnames: {NAMES}"),
        (NAMES, 0, "names:\n" + "".join(f"  {n}: {name}\n" for n, name in enumerate(NAMES))),
        (NAMES[::-1], 1, f"names: {NAMES[::-1]}"),
        (EIGHTY, 1, f"names: {EIGHTY}"),
        (
            NAMES,
            5,
            json.dumps({"categories": [{"id": n, "name": v} for n, v in enumerate(NAMES, 5)]}),
        ),
    ],
)
def test_another_numbering_needs_detect_categories(own, names, first, listed):
    expected = own.predictions()
    own.write_results(numbered(own.entries(), {name: n for n, name in enumerate(names, first)}))
    assert "detect.categories" in own.refusal()
    file = own.folder / ("categories.json" if listed.startswith("{") else "data.yaml")
    file.write_text(listed)
    assert own.predictions(*sets(f"detect.categories={file}")) == expected


def test_a_wrong_list_of_categories_is_refused_and_a_mended_one_is_not_stale(own):
    expected, file = own.predictions(), own.folder / "data.yaml"
    own.write_results(numbered(own.entries(), {name: n for n, name in enumerate(NAMES, 1)}))
    option = sets(f"detect.categories={file}")
    file.write_text(f"names: {[NAMES[n] for n in (0, 2, 1, 3)]}")
    assert "finds the labelled" in own.refusal(*option)
    assert own.score(*option, *sets("detect.unknown_objects=miss")) < 50
    file.write_text(f"names: {NAMES}")
    assert own.predictions(*option) == expected


def test_cocos_ids_and_sahis_names_need_no_setting(own):
    expected, entries = own.predictions(), own.entries()
    wrong_ids = numbered(entries, dict.fromkeys(NAMES, 2))
    sahi = [e | {"category_name": n["category"]} for e, n in zip(wrong_ids, entries, strict=True)]
    for form in (numbered(entries, COCO_IDS), sahi):
        own.write_results(form)
        assert own.predictions() == expected


def renamed(rows, old, new, column="object"):
    return [row | {column: new} if row[column] == old else row for row in rows]


@pytest.mark.parametrize("source", ["names", "numbers", "network"])
def test_objects_that_the_source_cannot_name_are_refused_even_when_cached(own, detector, source):
    options = detector(NAMES) if source == "network" else []
    if source == "numbers":
        own.write_results(numbered(own.entries(), COCO_IDS))
    for split in ("train", "test"):
        own.write(split, renamed(own.rows(split), "bicycle", "bike"))
    result = own.scores(*options, *sets("detect.unknown_objects=miss"))
    assert result["per_class"]["default"]["ride bike"] == 0
    assert "no name for bike" in result["notes"][-1]
    message = own.refusal(*options)
    assert "could never be found: bike" in message
    assert "detect.unknown_objects=miss" in message


def test_check_knows_the_default_detectors_names_without_downloading_it(own, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    own("check", *sets("detect.boxes=detr"))
    own.write("test", renamed(own.rows("test"), "bicycle", "hat"))
    assert "never be found: hat" in own("check", *sets("detect.boxes=detr"), fails=True).stdout
    assert not (tmp_path / "empty").exists()


@pytest.mark.parametrize(("rare", "also_found"), [("toaster", "dog"), ("vest", "helmet")])
def test_a_rare_object_that_was_never_found_is_normal(own, rare, also_found):
    own.write_results([*own.entries(), entry("test0.jpg", also_found, [1, 1, 9, 9])])
    own.write(
        "test", [*own.rows("test"), label("test1.jpg", "hold", rare, [1, 1, 30, 60, 5, 5, 20, 20])]
    )
    own("check")
    assert own.score() == 75


def test_objects_that_the_dataset_lacks_take_no_place_in_the_selection(own):
    cars = [
        entry(row["image"], "car", [20 * n, 0, 20 * n + 15, 9], 0.99)
        for row in own.rows("test")
        for n in range(15)
    ]
    own.write_results(own.entries() + cars)
    assert own.score() == 100


def test_pascal_vocs_names_join_cocos(own, detector):
    for split in ("train", "test"):
        own.write(split, renamed(own.rows(split), "bicycle", "motorcycle"))
    own.write_results(renamed(own.entries(), "motorcycle", "motorbike", "category"))
    assert own.score() == own.score(*detector([*NAMES, "motorbike"])) == 100
    voc = ["aeroplane", "diningtable", "motorbike", "pottedplant", "sofa", "tvmonitor"]
    joined = [hico_vocabulary().objects[row] for row in hico_vocabulary().object_positions(voc)]
    assert joined == ["airplane", "dining_table", "motorcycle", "potted_plant", "couch", "tv"]


def test_a_results_file_in_which_nobody_passes_the_threshold_is_refused(own):
    own.write_results([e | {"score": 0.009} for e in own.entries()])
    assert "lower detect.human_score" in own.refusal()


def test_an_id_that_fits_two_images_is_refused(own):
    own.write("test", [*own.rows("test"), own.rows("test")[0] | {"image": "test0.png"}])
    own.draw(own.rows("test")[-1], "white")
    own.write_results([e | {"file_name": e["file_name"][:-4]} for e in own.entries()])
    assert "'test0' may be test0.jpg and test0.png" in own.refusal()


@pytest.mark.parametrize("with_tables", [False, True])
def test_own_classes_are_refused_as_hicodet(tmp_path, with_tables):
    project = Project(tmp_path, "hicodet")
    note = {
        "boxes_h": [[1, 1, 9, 9]],
        "boxes_o": [[5, 5, 20, 20]],
        "hoi": [1],
        "verb": [1],
        "object": [1],
    }
    stored = {"filenames": ["own_1.jpg"], "size": [[30, 30]], "annotation": [note]}
    if with_tables:
        del note["object"]
        stored |= {"objects": ["person", "horse"], "verbs": ["hold", "ride"]}
    project.root.mkdir()
    for split in ("train", "test"):
        (project.root / f"instances_{split}2015.json").write_text(json.dumps(stored))
    for command in ("check", "evaluate"):
        assert "--dataset custom" in project(command, fails=True).stderr


def test_without_compatibility_every_verb_is_scored_for_every_object(own):
    own.write("test", renamed(own.rows("test"), "ride", "hold", "verb"))
    usual = own.scores()
    assert usual["recall"]["default"]["hold horse"] == 0
    assert "no label in train: hold bicycle, hold horse" in usual["notes"][-1]
    every = sets("train.compatibility=false")
    assert own.scores(*every)["recall"]["default"]["hold horse"] == 100
    out = own.folder / "found"
    printed = own.predict([own.image("test1.jpg")], own.model(*every), out, "--min-score", 0).stdout
    assert [line.split()[2:4] for line in printed.splitlines()].count(["hold", "horse"]) == 1
