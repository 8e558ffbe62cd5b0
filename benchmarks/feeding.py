"""How well a device would be fed: its batches, its busy share, and the cost of a training batch."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.measure import Cost, Row, process, real_data, sets, slower
from benchmarks.perception import photo_dataset
from hoipipe import Experiment
from hoipipe.pipeline.execution.build import LONG_TASK
from hoipipe.pipeline.execution.tasks import by_aspect
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.feeding import batches_by_shape
from hoipipe.stages.graph.networks import NetworkSpec

STAND_INS = "benchmarks.stand_ins:StandIn"
BATCH = 16
DEVICE_SECONDS = 0.02
FEW, MANY = 2000, 37_633
TIMED_IMAGES = 6000
OPEN_FILES = 1024


def batch_sizes(_scratch: Path) -> Iterator[Row]:
    """The default networks' batches on HICO-DET's 47,291 image sizes, cut into tasks as for one GPU."""
    files = sorted((real_data() / "datasets/hicodet").glob("instances_*2015.json"))
    sizes = np.concatenate([json.loads(path.read_bytes())["size"] for path in files])
    images = [SimpleNamespace(size=tuple(size)) for size in sizes[by_aspect(sizes)].tolist()]
    tasks = [images[first : first + LONG_TASK] for first in range(0, len(images), LONG_TASK)]
    settings = Settings.of({})
    for setting in ("detect.boxes", "extract.backbone"):
        name = settings.flat()[setting]
        network = NetworkSpec.of(None, setting, settings, download=True).open("cpu")
        count = sum(len(batches_by_shape(network, task, BATCH)) for task in tasks)
        yield Row(
            f"{name} on HICO-DET: mean batch", len(images) / count, 12, False, f"{count} batches", 0
        )


def busy_share(scratch: Path) -> Iterator[Row]:
    """From a stand-in's first batch to its last, on 656 photographs."""
    options = [*photo_dataset(scratch, count=None), "--cache", scratch / "cache", "--workers", 1]
    changes = [f"detect.boxes={STAND_INS}Detector", f"extract.backbone={STAND_INS}Backbone"]
    for role in ("detector", "backbone"):
        changes += [f"{role}.seconds={DEVICE_SECONDS}", f"{role}.report={scratch / role}"]
    command = sys.executable, "-m", "hoipipe", "extract"
    cost = process(*command, *options, *sets(*changes), "--batch-size", BATCH)
    for role in ("detector", "backbone"):
        share = 100 * float((scratch / f"{role}.share").read_text())
        yield Row(f"a {role} of 20 ms an image: % busy", share, 90, False, "", cost.megabytes)


def _write_dataset(root: Path, count: int) -> None:
    """The first of HICO-DET's training images, with its labels and shapes at an eighth of the size."""
    run = Experiment("hicodet", real_data() / "datasets/hicodet")
    images = run._data().training.labels.images
    root.mkdir()
    for number, (name, size) in enumerate(zip(images.name[:count], images.size, strict=False)):
        colour = tuple(number.to_bytes(3))
        Image.new("RGB", tuple((size // 8 + 1).tolist()), colour).save(root / name, "PNG")
    labels = run.labels("train").to_pandas()
    labels = labels[labels["image"].isin(images.name[:count])]
    labels[labels.select_dtypes("float").columns] /= 8
    pq.write_table(pa.Table.from_pandas(labels, preserve_index=False), root / "train.parquet")


def _time_feed(seconds: Path, arguments: list[str]) -> None:
    """Run in a process of its own. Writes the seconds that the last phase's batches take an image."""
    from hoipipe.cache.shard_reader import ShardReader
    from hoipipe.models.training.schedule import plan_phases
    from hoipipe.models.training.trainer import Trainer
    from hoipipe.pipeline.cli.main import main

    def timed(trainer):
        loader = trainer.loader
        schedule = plan_phases(loader)[-1]
        loader.curriculum.begin(schedule.name)
        began = time.perf_counter()
        ShardReader(loader.corpus.reader.places).open_all()
        opening = (time.perf_counter() - began) / len(loader.corpus)  # as if for one epoch alone
        requests = list(islice(schedule.requests(schedule.first), TIMED_IMAGES // schedule.batch))
        began = time.perf_counter()
        for request in requests:
            loader.batch(*request)
        images = sum(len(own) for own, _ in requests)
        seconds.write_text(str(opening + (time.perf_counter() - began) / images))
        sys.exit()

    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    Trainer.run = timed
    main(arguments)


def training_feed(scratch: Path) -> Iterator[Row]:
    """With stand-ins' boxes, poses and maps. The maps have 64 channels, so the page cache holds them."""
    changes = sets(
        f"detect.boxes={STAND_INS}Detector",
        f"detect.keypoints={STAND_INS}Poses",
        f"extract.backbone={STAND_INS}Backbone",
        *("backbone.channels=64", "detect.masks=box", "detect.unknown_objects=miss"),
        *("train.batch=32", "train.epochs=30"),
    )
    costs = {}
    for count in (FEW, MANY):
        _write_dataset(root := scratch / str(count), count)
        options = ["--dataset", "custom", "--root", root, "--cache", root / "cache", *changes]
        process(sys.executable, "-m", "hoipipe", "extract", *options)
        costs[count] = options
    for head in ("spatial", "idn", "context"):
        each = []
        for options in costs.values():
            command = sys.executable, "-m", __name__, scratch / "seconds", "train", "--recipe", head
            whole = process(*command, *options)
            each.append(Cost(float((scratch / "seconds").read_text()), whole.megabytes))
        yield slower(
            f"{head}'s feed an image on {MANY:,} images, to {FEW:,}", each[1], each[0], 1.3
        )


if __name__ == "__main__":
    _time_feed(Path(sys.argv[1]), sys.argv[2:])
