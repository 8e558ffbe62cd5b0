"""Costs that must grow only with the job: a huge table, an old cache, a crowded image."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import hoipipe
from benchmarks.measure import (
    HOIPIPE,
    Cost,
    Row,
    alternately,
    call,
    peak,
    process,
    real_data,
    sets,
    slower,
)
from benchmarks.scale import GEOMETRY
from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.data.files import SETTLED_NS
from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.tables.table_files import write_table
from hoipipe.data.formats.triplet_table import NAMES
from hoipipe.data.images.thumbnails import ThumbnailIndex, decode_thumbnails, thumbnail_of
from hoipipe.data.split import ScoredTriplets

ROWS, EARLIER_CALLS, ROUNDS, CROWD = 10_000_000, 10_000, 9, 1000


def _write_large_table(path: Path) -> None:
    """The reference table again and again, in float64, with each score and box moved a little."""
    table, random = (
        pq.read_table(real_data() / "reference/hicodet-test.parquet"),
        np.random.default_rng(0),
    )

    def moved() -> pa.Table:
        columns = {name: table[name] for name in NAMES}
        for name in table.column_names[len(NAMES) :]:
            reach = 0.01 if name == "score" else 5 if name.endswith("2") else -5
            columns[name] = table[name].to_numpy() + reach * random.random(len(table))
        return pa.table(columns)

    with pq.ParquetWriter(path, moved().schema) as writer:
        for _ in range(ROWS // len(table) + 1):
            writer.write_table(moved())


def ten_million_rows(scratch: Path) -> Iterator[Row]:
    _write_large_table(table := scratch / "large.parquet")
    options = "--dataset", "hicodet", "--root", real_data() / "datasets/hicodet", "--cache", scratch
    for command in (["diagnose"], ["report", "--out", scratch / "report.html"]):
        cost = process(HOIPIPE, *command, *options, "--predictions", table)
        yield peak(f"{command[0]} on 10 million HICO-DET rows", cost, 3)


def old_cache(scratch: Path) -> Iterator[Row]:
    """With a results file and the `colours` backbone, so that no network hides the cache's own cost."""
    model, results, album = scratch / "model.safetensors", scratch / "boxes.json", scratch / "album"
    training = sets("train.head=context", "train.epochs=1", "detect.keypoints=none")
    where = "--root", scratch / "demo", "--cache", scratch / "training"
    process(HOIPIPE, "export", *where, *training, "--format", "model", "--out", model)

    album.mkdir()
    random, entries = np.random.default_rng(0), []
    photos = [album / f"photo{number}.png" for number in range(EARLIER_CALLS + 6 * ROUNDS)]
    for path in photos:
        Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(path)
        for name, box in (("person", [5, 5, 20, 35]), ("cup", [22, 15, 8, 8])):
            entries.append({"file_name": path.name, "category": name, "bbox": box, "score": 0.9})
    results.write_text(json.dumps(entries))
    time.sleep(SETTLED_NS / 1e9)
    unseen, settings = iter(photos), {"detect.boxes": str(results)}

    def from_python(cache: Path) -> None:
        hoipipe.predict(next(unseen), model, cache=cache, settings=settings)

    def as_command(cache: Path) -> Cost:
        options = "--model", model, "--out", scratch / "found", *sets(f"detect.boxes={results}")
        return process(HOIPIPE, "predict", next(unseen), *options, "--cache", cache)

    old, new = scratch / "old", scratch / "new"
    for _ in range(EARLIER_CALLS):
        from_python(old)
    timers = {
        "hoipipe.predict": lambda cache: call(partial(from_python, cache), repeats=1),
        "the predict command": as_command,
    }
    for name, timer in timers.items():
        costs = alternately(partial(timer, old), partial(timer, new), ROUNDS)
        yield slower(f"{name}, after 10,000 calls, to a new cache", *costs, 2)


def crowd(scratch: Path) -> Iterator[Row]:
    """The worst that the limit allows: 1,000 people, so a million pairs, with HICO-DET's classes."""
    random, vocabulary = np.random.default_rng(0), hico_vocabulary()
    classes = np.array(vocabulary.combinations)
    hug = vocabulary.actions.index(("hug", "obj")), vocabulary.objects.index("person")
    action, category = np.concatenate([classes, [hug] * CROWD]).T
    image = np.append(np.arange(len(classes)) % 20, [20] * CROWD)
    for split in ("train", "test"):
        corners = random.uniform(0, 1900, (2, len(image), 2))
        humans, objects = np.concatenate(
            [corners, corners + random.uniform(20, 100, corners.shape)], 2
        )
        objects[-CROWD:] = np.roll(humans[-CROWD:], 1, 0)
        names = [f"{split}{number}.png" for number in range(21)]
        for name in names:
            Image.new("RGB", (2000, 2000), tuple(random.integers(256, size=3).tolist())).save(
                scratch / name
            )
        labels = ScoredTriplets(image, action, category, np.ones(len(image)), humans, objects)
        write_table(to_table(labels, names, vocabulary).arrow(), scratch / f"{split}.parquet")
    options = "--dataset", "custom", "--root", scratch, "--cache", scratch / "cache", "--workers", 1
    changes = *GEOMETRY, *sets("extract.backbone=colours", "train.epochs=2")
    for stage in ("train", "score", "regroup"):
        cost = process(HOIPIPE, stage, *options, "--recipe", "context", *changes)
        yield peak(f"context's {stage} on an image of 1,000 people", cost, 4)


def copies(_scratch: Path) -> Iterator[Row]:
    """Random crops of real photographs stand in for a large dataset, with many near misses."""
    random = np.random.default_rng(0)
    paths = sorted((real_data() / "datasets/stanford40").rglob("*.jpg"))
    photos = [Image.open(path).convert("RGB").resize((96, 96)) for path in paths]
    corners = np.tile([0, 0, 60, 60], (100_000, 1)) + random.integers(0, 37, (100_000, 4))
    crops = (photos[row % len(photos)].crop(box) for row, box in enumerate(corners.tolist()))
    thumbnails = decode_thumbnails("".join(map(thumbnail_of, crops)))

    def search(count: int) -> None:
        ThumbnailIndex(thumbnails[:count]).copies(thumbnails[:count])

    many, few = (call(partial(search, count), repeats=1) for count in (100_000, 10_000))
    yield slower("copies among 100,000 images, to 10,000", many, few, 15)
