"""`hoipipe.evaluate`."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hoipipe as api
from hoipipe.data.datasets.registry import Dataset
from tests.helpers.project import hoipipe

FORMS = {
    "an Arrow table": lambda table: table,
    "a DataFrame": lambda table: table.to_pandas().assign(other=[object()] * len(table)),
    "categories": lambda table: table.to_pandas(strings_to_categorical=True),
    "columns": lambda table: table.to_pydict(),
    "dicts": lambda table: table.to_pylist(),
    "triplets": lambda table: [
        api.Triplet(*row[:5], row[5:9], row[9:] if row[3] else None)
        for row in zip(*table.to_pydict().values(), strict=True)
    ],
}


@pytest.mark.parametrize(
    ("table", "dataset", "folder", "split"),
    [("vcoco-val", "vcoco", "vcoco-boxes", "val"), ("hicodet-test", "hicodet", "hicodet", "test")],
)
def test_it_equals_the_command_on_the_reference_tables(shared, table, dataset, folder, split):
    path, root = shared / "reference" / f"{table}.parquet", shared / "datasets" / folder
    where = "--dataset", dataset, "--root", root, "--split", split
    expected = json.loads(hoipipe("evaluate", "--json", "--predictions", path, *where).stdout)
    assert api.evaluate(str(path), dataset, root, split) == expected
    frame = pq.read_table(path).to_pandas()
    assert api.evaluate(frame, dataset, root, split) == expected | {"boxes": "as in the table"}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_scores_alike(trained, form):
    table = trained.experiment().predictions()
    result = api.evaluate(FORMS[form](table), "demo", trained.root)
    assert result["per_class"] == trained.scores()["per_class"]


def test_labels_are_parsed_once_and_again_when_they_change(custom, monkeypatch):
    monkeypatch.setattr("hoipipe.data.files.SETTLED_NS", 10**18)
    load, loaded = Dataset.load, []
    monkeypatch.setattr(Dataset, "load", lambda *given: loaded.append(given) or load(*given))
    rows = custom.rows("test")

    def score():
        scores = api.evaluate([row | {"score": 1} for row in rows], "custom", custom.root)
        return scores["summary"]["default_full"]

    assert (score(), score(), len(loaded)) == (100, 100, 2)
    custom.write("test", [row | {"verb": "ride"} for row in rows])
    assert score() == pytest.approx(200 / 3)


def test_it_imports_no_torch_and_writes_nothing(finished, tmp_path):
    program = (
        "import sys, hoipipe\n"
        f"hoipipe.evaluate({str(finished.folder / 'out.csv')!r}, root={str(finished.root)!r})\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


ROW = {"image": "test0.jpg", "verb": "ride", "object": "horse", "score": 1}
ROW |= {"human_box": [5, 5, 60, 90], "object_box": [5, 5, 80, 70]}


@pytest.mark.parametrize(
    ("predictions", "arguments", "message"),
    [
        (None, {}, "not None"),
        (3, {}, "Arrow table"),
        ([1], {}, "rows.*dicts"),
        ("nowhere.csv", {}, "nowhere.csv: no such file"),
        (pa.table({"image": ["a"]}), {}, "lacks.*verb"),
        ({"image": ["a"], "verb": []}, {}, "cannot be read as a table"),
        ([ROW | {"verb": "rides"}], {}, "row 1: unknown verb 'rides'"),
        ([ROW, ROW | {"score": float("nan")}], {}, "row 2: the score nan"),
        ([ROW | {"score": "high"}], {}, "row 1: .*'high'"),
        ([ROW | {"human_box": [1, 2, 3]}], {}, "human_box.*four numbers"),
        ([ROW], {"dataset": "costum"}, "unknown dataset 'costum'"),
        ([ROW], {"dataset": 3}, "dataset must be a name"),
        ([ROW], {"root": 3}, "root must be a path"),
        ([ROW], {"split": "val"}, "has no split 'val'"),
        ([ROW], {"split": ["test"]}, "split must be text"),
    ],
)
def test_a_wrong_argument_names_its_cause(custom, predictions, arguments, message):
    with pytest.raises(api.HoipipeError, match=message):
        api.evaluate(predictions, **({"dataset": "custom", "root": custom.root} | arguments))
