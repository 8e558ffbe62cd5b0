"""What is computed again after a change, and what is not."""

import json
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from hoipipe.cache import memo
from hoipipe.cache.keys import is_among
from tests.helpers.project import FEATURES, TRAINED


def test_a_changed_image_costs_only_itself(trained, monkeypatch):
    monkeypatch.setattr(memo, "SETTLED_NS", 0)
    assert trained.rebuilt() == set()
    path = next((trained.root / "images/val2014").iterdir())
    before, status = set(trained.cache.glob("crops/*/*.h5")), path.stat()
    Image.open(path).point(lambda value: 255 - value).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert trained.rebuilt() == FEATURES | {"scores", "predictions", "metrics"}
    (new,) = set(trained.cache.glob("crops/*/*.h5")) - before
    with h5py.File(new) as file:
        assert file["image"][:].tolist() == [path.name.encode()]


@pytest.mark.parametrize(("split", "expected"), [("test", {"metrics"}), ("train", TRAINED)])
def test_changed_labels_give_no_stale_result(trained, split, expected):
    path = trained.root / f"data/vcoco/vcoco_{split}.json"
    records, before = json.loads(path.read_text()), trained.scores()["summary"]
    records[0]["label"] = [0] * len(records[0]["label"])
    path.write_text(json.dumps(records))
    assert trained.rebuilt() == expected
    assert trained.scores()["summary"] != before


def test_shard_size_and_place_change_neither_keys_nor_results(finished, untrained):
    assert untrained.predictions("--shard-size", 3) == finished.expected
    untrained("evaluate")
    assert {os.path.dirname(name) for name in untrained.files()} == {
        os.path.dirname(name) for name in finished.files()
    }


def test_a_moved_cache_and_dataset_compute_nothing(trained, tmp_path):
    trained.folder = shutil.move(trained.folder, tmp_path / "elsewhere")
    assert trained.rebuilt() == set()


def test_artifacts_open_with_plain_libraries(finished):
    table = pq.read_table(next(finished.cache.glob("selection/*/*.parquet")))
    assert {"image", "instance", "box", "score", "category"} <= set(table.column_names)
    assert json.loads(table.schema.metadata[b"hoipipe"])["format"] == 1
    with h5py.File(next(finished.cache.glob("scores/*/*.h5"))) as file:
        assert file["action"].shape == file["verb_score"].shape < (51 * len(file["human"]),)
        assert len(json.loads(file.attrs["hoipipe"])["vocabulary"]["actions"]) == 51


def test_light_commands_do_not_import_torch(trained):
    table = trained.folder / "out.csv"
    program = "import sys; from hoipipe.pipeline.cli.main import main; main(standalone_mode=False)"
    program += "; assert 'torch' not in sys.modules"
    for command in (
        ["evaluate", "--help"],
        ["status"],
        ["evaluate"],
        ["evaluate", "--predictions", table],
    ):
        done = subprocess.run(
            [sys.executable, "-c", program, *map(str, command + trained.options(0))],
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("count", [0, 1, 500])
def test_keys_are_found_as_in_a_set(count):
    random = np.random.default_rng(count)
    highest = np.uint64(2**64 - 1) - np.arange(50, dtype=np.uint64)  # alike as floats
    pool = np.append(random.integers(2**64, size=200, dtype=np.uint64), highest)
    keys, others = random.choice(pool, 300), random.choice(pool, count)
    assert is_among(keys, others).tolist() == [key in set(others.tolist()) for key in keys.tolist()]
