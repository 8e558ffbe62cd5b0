"""Many images: the time of each stage, and the memory of every process."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import HOIPIPE, Row, peak, process, sets, slower
from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.data.datasets.demo import generate
from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.tables.table_files import write_table
from hoipipe.data.split import ScoredTriplets

STAGES = ("detect", "parts", "extract", "train", "score", "regroup", "evaluate")
GEOMETRY = sets(
    "detect.boxes=annotations", "detect.masks=box", "detect.keypoints=none", "extract.backbone=none"
)


def _write_labels(root: Path, images: int) -> None:
    """Run in a process of its own. Three pairs an image; a tenth of the images are for testing."""
    random, vocabulary = np.random.default_rng(0), hico_vocabulary()
    for split, count in (("train", images - images // 10), ("test", images // 10)):
        image = np.repeat(np.arange(count), 3)
        action, category = np.array(vocabulary.combinations)[
            random.integers(600, size=len(image))
        ].T
        corners = random.uniform(0, 300, (2, len(image), 2))
        humans, objects = np.concatenate(
            [corners, corners + random.uniform(20, 200, corners.shape)], 2
        )
        humans[1::3] = humans[::3]
        labels = ScoredTriplets(image, action, category, np.ones(len(image)), humans, objects)
        write_table(
            to_table(labels, [f"{split}/{n}.jpg" for n in range(count)], vocabulary).arrow(),
            root / f"{split}.parquet",
        )


def ten_times(scratch: Path) -> Iterator[Row]:
    costs = []
    for images in (200, 2000):
        generate(root := scratch / str(images), {"train": images * 3 // 4, "test": images // 4})
        options = (
            "--root",
            root,
            "--cache",
            root / "cache",
            *sets("train.epochs=1", "extract.side=128"),
        )
        costs.append([process(HOIPIPE, stage, *options, "--workers", 1) for stage in STAGES])
    for stage, few, many in zip(STAGES, *costs, strict=True):
        yield slower(f"{stage} on 2,000 images, to 200", many, few, 12)


def half_a_million(scratch: Path) -> Iterator[Row]:
    process(sys.executable, "-m", __name__, scratch, 500_000)
    options = "--dataset", "custom", "--root", scratch, "--cache", scratch / "cache", *GEOMETRY
    for stage in ("parts", "train", "evaluate"):
        cost = process(HOIPIPE, stage, *options, *sets("train.steps=20"))
        yield peak(f"up to {stage} on 500,000 images", cost, 2)


if __name__ == "__main__":
    _write_labels(Path(sys.argv[1]), int(sys.argv[2]))
