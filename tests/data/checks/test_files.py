"""Slips in how a file is written or whom it covers: quotes, repeats, class tables, ids."""

import json

import pytest

from tests.helpers.project import Project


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
def test_a_quote_left_open_is_refused_with_its_line(custom, notes):
    with_notes(custom, notes)
    assert "train.csv, line 6: a quote" in custom.refusal()


def test_a_quote_left_open_above_a_long_file_or_its_last_line(custom):
    with_notes(custom, {17: '"blurred'})
    assert "line 19: a quote" in custom.refusal()
    with (custom.root / "train.csv").open("a") as file:
        file.write("more.jpg\n" * 30_000)
    assert "line 19: a quote" in custom.refusal()


def test_honest_quotes_are_read(custom):
    with_notes(custom, {1: '"two, or\nthree lines\n"', 4: 'wheel of 26"', 6: '"big" dog'})
    assert json.loads(custom("check", "--json").stdout)["splits"]["train"]["triplets"] == 18


def test_a_table_pasted_twice_holds_each_label_once(custom):
    expected = custom.scores()["summary"]
    for path in custom.root.glob("*.csv"):
        path.write_text(path.read_text() * 2)
    assert custom.scores()["summary"] == expected
    assert custom.rebuilt() == set()


def test_repeated_predictions_count_as_they_do_officially_and_are_named(custom):
    result = custom.scores("--predictions", custom.table(custom.rows("test") * 2))
    assert result["summary"]["default_full"] < 100
    assert "repeat another exactly" in result["notes"][-1]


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


def test_a_results_file_in_which_nobody_passes_the_threshold_is_refused(custom):
    custom.write_results([e | {"score": 0.009} for e in custom.entries()])
    assert "lower detect.human_score" in custom.refusal()


def test_an_id_that_fits_two_images_is_refused(custom):
    custom.write("test", [*custom.rows("test"), custom.rows("test")[0] | {"image": "test0.png"}])
    custom.draw(custom.rows("test")[-1], "white")
    custom.write_results([e | {"file_name": e["file_name"][:-4]} for e in custom.entries()])
    assert "'test0' may be test0.jpg and test0.png" in custom.refusal()
