"""Whole `evaluate` and `compare` processes."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import HOIPIPE, Row, alternately, faster, process, real_data, sets, slower
from benchmarks.scale import GEOMETRY

LOAD = """
import json, sys, numpy, pyarrow.parquet
table = pyarrow.parquet.ParquetFile(sys.argv[1]).read()
labels = [json.load(open(path, "rb")) for path in sys.argv[2:]]
"""
REPEAT = """
import sys, pyarrow, pyarrow.parquet as pq
pq.write_table(pyarrow.concat_tables([pq.read_table(sys.argv[1])] * 10), sys.argv[2])
"""
EVALUATE = """
import sys
from hoipipe.pipeline.cli.main import main
from hoipipe.pipeline.run import Run
from hoipipe.stages.copies import Pictures
from hoipipe.stages.train.training_set import TrainingImages, TrainingSet
if sys.argv.pop(1) == "unchecked":
    Run.check = lambda run, stage: None
    TrainingImages.test_rows = []
    TrainingSet.near_identical = lambda training_set, test: []
    Pictures.links_between_copies = lambda pictures: []
    Run.notes = lambda run: []
main()
"""
TABLES = {
    "vcoco-val": (
        "vcoco",
        "vcoco-boxes",
        "val",
        ["data/vcoco/vcoco_val.json", "data/instances_vcoco_all_2014.json"],
    ),
    "hicodet-test": ("hicodet", "hicodet", "test", ["instances_test2015.json"]),
}


def from_files(scratch: Path) -> Iterator[Row]:
    for name, (dataset, folder, split, files) in TABLES.items():
        root, table = (
            real_data() / "datasets" / folder,
            real_data() / "reference" / f"{name}.parquet",
        )
        options = "--dataset", dataset, "--root", root, "--split", split
        command = HOIPIPE, "evaluate", *options, "--cache", scratch / "empty", "--predictions"
        loading = process(
            sys.executable, "-c", LOAD, table, *(root / file for file in files), repeats=5
        )
        once = process(*command, table, repeats=5)
        yield slower(f"evaluate {name}, to loading its files", once, loading, 3)
        process(sys.executable, "-c", REPEAT, table, scratch / "large.parquet")
        yield slower(
            f"evaluate {name}, 10 times the rows",
            process(*command, scratch / "large.parquet"),
            once,
            12,
        )
    yield slower(
        "compare, 1,000 resamples, to evaluate",
        process(HOIPIPE, "compare", table, table, *options),
        once,
        30,
    )


def cached(scratch: Path) -> Iterator[Row]:
    command = (
        HOIPIPE,
        "evaluate",
        "--root",
        scratch / "demo",
        "--cache",
        scratch / "cache",
        *sets("train.epochs=1"),
    )
    process(*command)
    torch = process(sys.executable, "-c", "import torch", repeats=3)
    yield faster(
        "a fully cached evaluate, to importing torch", process(*command, repeats=3), torch, 1
    )


def checks(scratch: Path) -> Iterator[Row]:
    """A fully cached `evaluate`, against the same without the checks of inputs and leaks."""
    datasets = real_data() / "datasets"
    photos = datasets / "vcoco-photos"
    runs = {
        "the demo": ["--root", scratch / "demo"],
        "vcoco-photos with its results file": [
            *("--dataset", "vcoco", "--root", photos, *GEOMETRY),
            *sets(f"detect.boxes={photos}/detections.json", "extract.backbone=colours"),
        ],
        "HICO-DET's labels": ["--dataset", "hicodet", "--root", datasets / "hicodet", *GEOMETRY],
    }
    for name, options in runs.items():
        arguments = "evaluate", *options, "--cache", scratch / "cache", *sets("train.steps=20")
        process(HOIPIPE, *arguments, repeats=2)
        checked, unchecked = (
            partial(process, sys.executable, "-c", EVALUATE, mode, *arguments)
            for mode in ("checked", "unchecked")
        )
        yield slower(
            f"cached evaluate on {name}, to no checks", *alternately(checked, unchecked, 15), 1.1
        )
