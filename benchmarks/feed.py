"""Training from HDF5 against the same features in memory. The files are in the page cache."""

import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.measure import HOIPIPE, Cost, Row, faster, process, sets
from hoipipe.data.datasets.demo import generate

# Features of the default backbone's size, from a backbone that takes little time.
WIDE = {"hidden_size": 768, "num_hidden_layers": 0, "num_attention_heads": 12}
FEW, MANY = 150, 600


def _train_timed(in_memory: bool, arguments: list[str]) -> None:
    """Run in a process of its own. Writes the seconds spent in the training loop."""
    from hoipipe.cache.shard_reader import ShardReader
    from hoipipe.models.training.trainer import Trainer
    from hoipipe.pipeline.cli.main import main

    run = Trainer.run

    def timed(trainer):
        for feed in (trainer.loader, trainer.held_out):
            for image in range(len(feed.corpus)):
                feed.corpus.sample(image)
        began = time.perf_counter()
        history = run(trainer)
        Path(arguments[0]).write_text(str(time.perf_counter() - began))
        return history

    Trainer.run, ShardReader.read = (
        timed,
        cache(ShardReader.read) if in_memory else ShardReader.read,
    )
    main(arguments[1:])


def from_disk(scratch: Path) -> Iterator[Row]:
    backbone, costs = scratch / "backbone", {}
    process(sys.executable, "-m", __name__, "backbone", backbone)
    for images, place in [(FEW, "disk"), (MANY, "disk"), (MANY, "memory")]:
        if not (root := scratch / str(images)).exists():
            generate(root, {"train": images})
        options = (
            "--root",
            root,
            "--cache",
            scratch / "cache",
            *sets(f"extract.backbone={backbone}"),
        )
        process(HOIPIPE, "extract", *options)
        changes = sets("train.steps=270", "train.batch=4")
        whole = process(
            sys.executable, "-m", __name__, place, scratch / "seconds", "train", *options, *changes
        )
        costs[images, place] = Cost(float((scratch / "seconds").read_text()), whole.megabytes)
        (scratch / "cache" / "models").rename(scratch / f"models-{images}-{place}")
    yield faster(
        "training from HDF5, to features in memory", costs[MANY, "disk"], costs[MANY, "memory"], 0.9
    )
    few, many = (costs[images, "disk"].megabytes for images in (FEW, MANY))
    yield Row(
        "training on 4 times the images: memory ratio",
        many / few,
        1.1,
        True,
        f"{many:.0f} MB against {few:.0f} MB",
        many,
    )


if __name__ == "__main__":
    if sys.argv[1] == "backbone":
        import transformers

        transformers.Dinov2Model(transformers.Dinov2Config(**WIDE)).save_pretrained(sys.argv[2])
        transformers.BitImageProcessor().save_pretrained(sys.argv[2])
    else:
        _train_timed(sys.argv[1] == "memory", sys.argv[2:])
