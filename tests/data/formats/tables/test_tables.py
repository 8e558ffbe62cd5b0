import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from scipy.io import savemat

from hoipipe.data.benchmarks import HICODET, coco_categories, hico_vocabulary
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.predictions.prediction_files import read_predictions, write_official
from hoipipe.data.formats.tables.spreadsheet import parse_numbers
from hoipipe.data.formats.tables.table_files import read_table, write_table
from hoipipe.data.formats.triplet_table import COLUMNS
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, Split, link_pairs
from hoipipe.errors import HoipipeError
from hoipipe.metrics.protocols import protocol_for
from references import random_inputs
from tests.helpers.strategies import generators

HEADER = ",".join(COLUMNS)
ROWS = ["0.jpg,hold,obj,cup,0.5,1.5,2,30,40,5,6,7,8", "1.jpg,run,obj,,0.25,1,2,3,4,,,,"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture
def split():
    return random_inputs.pair_split(np.random.default_rng(0), ImageFolder(Path()))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1.5", "1,5").replace("0.25", "0,25"),
        "My predictions\n\n" + CLEAN.replace(",", ", ") + ",,,\n\n",
        CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
        CLEAN.replace("role,", "").replace("obj,", ""),
        CLEAN.replace(",,,,", ",NA,NA,NA,NA"),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(text.encode())
    clean, saved = (
        read_table(tmp_path / name, scored=True).arrow() for name in ("clean.csv", "saved.csv")
    )
    assert saved.equals(clean)
    assert clean["human_x1"].to_pylist() == [1.5, 1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9.jpg,hold,obj,cup,1,1,2,3,4,5,6,7,8", "is no image of test"),
        ("0.jpg,hold,obj,cup,inf,1,2,3,4,5,6,7,8", "not a finite number"),
        ("0.jpg,hold,obj,cup,1,3,2,1,4,5,6,7,8", "reversed"),
        ("0.jpg,hold,obj,cup,1,1,2,3,4,5,6,7,", "four finite numbers"),
        ('0.jpg,hold,obj,cup,1,1,2,"2,5",4,5,6,7,8', "decimals or thousands"),
    ],
)
def test_a_bad_row_is_refused_with_its_file_line_and_cause(tmp_path, split, row, cause):
    (tmp_path / "p.csv").write_text(CLEAN + row)
    with pytest.raises(HoipipeError, match=rf"p\.csv, line 4: .*{cause}"):
        read_predictions(tmp_path / "p.csv", split)


@pytest.mark.parametrize(
    "cells",
    [["1,300.5", "1,400"], ["1.300,5", "1.400"], ["1\u00a0300,5", "1 400"], ["1300.5", "1400"]],
)
def test_thousands_are_read_where_the_decimal_mark_is_plain(cells):
    assert parse_numbers({"x": pa.chunked_array([cells])})["x"].tolist() == [1300.5, 1400]
    with pytest.raises(ValueError, match="decimals or thousands"):
        parse_numbers({"x": pa.chunked_array([["1,400", "7"]])})


def test_formulas_stay_text_in_csv(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN.replace("0.jpg", "=1+1"))
    write_table(read_table(tmp_path / "a.csv", True).arrow(), tmp_path / "b.csv")
    assert "\n'=1+1," in (tmp_path / "b.csv").read_text()
    assert read_table(tmp_path / "b.csv", True).image[0] == "=1+1"


def test_custom_labels(tmp_path):
    labels = [row.replace(",0.5,", ",").replace(",0.25,", ",") for row in ROWS]
    (tmp_path / "train.csv").write_text(
        "\n".join([HEADER.replace("score,", ""), *labels, "empty.jpg"])
    )
    split = DATASETS["custom"].load(tmp_path, ["train"])
    assert split.images.name.tolist() == ["0.jpg", "1.jpg", "empty.jpg"]
    assert split.vocabulary.class_names == ["hold cup", "run"]
    assert split.triplets.image.tolist() == [0, 1]
    (tmp_path / "train.csv").write_text((tmp_path / "train.csv").read_text() + "\nTotal")
    with pytest.raises(HoipipeError, match=r"line 5: 'Total' .* image"):
        DATASETS["custom"].load(tmp_path, ["train"])
    (tmp_path / "train.parquet").touch()
    with pytest.raises(HoipipeError, match="both label train"):
        DATASETS["custom"].load(tmp_path, ["train"])


class Sneaky:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_that_names_a_function_is_refused(tmp_path):
    (tmp_path / "p.pkl").write_bytes(pickle.dumps([Sneaky(tmp_path / "ran")]))
    with pytest.raises(HoipipeError, match=r"p\.pkl.*names posix\.mkdir"):
        read_predictions(
            tmp_path / "p.pkl",
            random_inputs.role_split(np.random.default_rng(0), ImageFolder(Path())),
        )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickles_may_hold_numpy_values(tmp_path, protocol):
    entry = {
        "image_id": np.int64(2),
        "person_box": np.float32([1, 2, 3, 4]),
        "hold_agent": np.float32(0.5),
    }
    entry |= {"hold_obj": np.array([5, 6, 7, 8, 0.25]), "sit_instr": np.full(5, np.nan)}
    (tmp_path / "p.pkl").write_bytes(pickle.dumps([entry], protocol))
    found = read_predictions(
        tmp_path / "p.pkl", random_inputs.role_split(np.random.default_rng(0), ImageFolder(Path()))
    ).triplets
    assert (found.image.tolist(), found.score.tolist()) == ([1, 1], [0.5, 0.25])
    assert (found.human_box[1].tolist(), found.object_box[1].tolist()) == (
        [1, 2, 4, 5],
        [5, 6, 8, 9],
    )


@given(generators)
def test_the_official_pickle_keeps_every_score_even_with_ties(tmp_path_factory, random):
    split, path = (
        random_inputs.role_split(random, ImageFolder(Path())),
        tmp_path_factory.getbasetemp() / "results.pkl",
    )
    detections = random_inputs.random_detections(random, split)
    write_official(path, detections, split)
    assert (
        protocol_for(split).evaluate(read_predictions(path, split).triplets)["per_class"]
        == protocol_for(split).evaluate(detections)["per_class"]
    )
    assert {len(entry) for entry in pickle.loads(path.read_bytes())} == {2 + 26 + 25}


def test_a_folder_of_mat_files_is_numbered_in_coco_order(tmp_path):
    vocabulary, none, nowhere = hico_vocabulary(), np.zeros(0, int), np.zeros((0, 4))
    images = Images.listed("test", ["a.jpg", "b.jpg"], ImageFolder(Path()))
    split = Split(
        "test", HICODET, vocabulary, images, *link_pairs(none, none, none, nowhere, nowhere, 0)
    )
    for number, category in enumerate(vocabulary.object_positions(coco_categories().values()), 1):
        cells = np.empty((vocabulary.declared[category].sum(), 2), object)
        cells.fill(np.zeros((0, 0)))
        if number == 2:
            cells[1, 1] = np.array([[0, 0, 9, 9, 5, 5, 7, 7, 0.5]])
        savemat(tmp_path / f"detections_{number:02d}.mat", {"all_boxes": cells})
    (row,) = (
        to_table(read_predictions(tmp_path, split).triplets, images.name, vocabulary)
        .arrow()
        .to_pylist()
    )
    assert (row["image"], row["verb"], row["object"], row["human_x2"]) == (
        "b.jpg",
        "hold",
        "bicycle",
        10,
    )


@pytest.mark.parametrize("chunk", [1, 2, 100])
def test_numbers_read_alike_whatever_the_chunks(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr("hoipipe.data.formats.tables.spreadsheet.CHUNK_ROWS", chunk)

    def scores(*cells):
        rows = [f"{n}.jpg;run;obj;;{cell};1;2;3;4;;;;" for n, cell in enumerate(cells)]
        (tmp_path / "p.csv").write_text("\n".join([HEADER.replace(",", ";"), *rows]))
        return read_table(tmp_path / "p.csv", scored=True).score.tolist()

    assert scores("1.400", "7", "0,5", "2.500") == [1400, 7, 0.5, 2500]
    assert scores("1.400", "7", "0.5", "2,500") == [1.4, 7, 0.5, 2500]
    assert scores() == []
    with pytest.raises(HoipipeError, match="line 5: score is 'x'"):
        scores("1", "0.5", "2", "x")
    for mixed in (("0,5", "1", "0.5"), ("0.5", "1", "0,5")):
        with pytest.raises(HoipipeError, match=r"score is '0[.,]5'"):
            scores(*mixed)


def test_labels_with_two_score_columns_are_refused(tmp_path):
    (tmp_path / "train.csv").write_text(",".join([*COLUMNS, "score"]))
    with pytest.raises(HoipipeError, match="two columns named score"):
        read_table(tmp_path / "train.csv", scored=False)


def test_json_lines_hold_the_table_and_a_fault_is_named_by_its_line(tmp_path):
    (tmp_path / "p.csv").write_text(CLEAN)
    table, path = read_table(tmp_path / "p.csv", True).arrow(), tmp_path / "p.jsonl"
    write_table(table, path)
    text = path.read_text()
    path.write_text(f"\ufeff{text}\n", newline="\r\n")
    assert read_table(path, True).arrow() == table
    for damaged, cause in (
        (text[:-9], "it is cut off"),
        (text.replace("0.25", "[1]"), r"score is \[1\]"),
        (text.replace('"run"', "null"), "the verb is missing"),
    ):
        path.write_text(damaged)
        with pytest.raises(HoipipeError, match=f"p.jsonl, line 2: {cause}"):
            read_table(path, True)
