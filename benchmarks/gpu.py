"""Each stage's speed on this machine's GPU, and the time that it implies for HICO-DET.

The networks are full-size with seeded weights, and the images are drawn, so nothing is downloaded.
`IMAGES` sets their number, and `DEVICE=cpu` tries this script without a GPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

import hoipipe
from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.data.formats.triplet_table import HUMAN, OBJECT
from hoipipe.models.training.trainer import Trainer
from hoipipe.pipeline.execution import build
from hoipipe.pipeline.output.printing import align_columns
from references.seeded_networks import BUILDERS, save_full_size

IMAGES = int(os.environ.get("IMAGES", 640))
DEVICE = os.environ.get("DEVICE", "cuda")
PRECISIONS = ("float32", "bfloat16") if DEVICE == "cuda" else ("float32",)
SIZES = [(640, 480), (640, 427), (480, 640), (640, 426)]  # HICO-DET's commonest
PEOPLE, OBJECTS = 3, 5  # an image
EPOCHS = 30 if DEVICE == "cuda" else 2
HICODET = {"all": 47_291, "trained on": 35_633, "scored": 11_658}
HICODET_EPOCHS = {"spatial": 12, "context": 18}
SPATIAL_ONLY = ("masks", "object_parts", "body_parts")


def _write_dataset(root: Path) -> None:
    """Images that cost a photograph's decoding, with labels of HICO-DET's classes and a results file."""
    random = np.random.default_rng(0)
    vocabulary = hico_vocabulary()
    entries = []
    for split, count in (("train", IMAGES - IMAGES // 4), ("test", IMAGES // 4)):
        rows = [["image", "verb", "object", *HUMAN, *OBJECT]]
        for number in range(count):
            name, size = f"{split}{number}.jpg", SIZES[number % len(SIZES)]
            coarse = Image.fromarray(random.integers(0, 256, (120, 160, 3), np.uint8))
            coarse.resize(size, Image.Resampling.BICUBIC).save(root / name, quality=90)
            corners = random.uniform(0, 250, (PEOPLE + OBJECTS, 2))
            boxes = np.hstack([corners, corners + random.uniform(60, 170, corners.shape)]).tolist()
            classes = random.choice(vocabulary.combinations, OBJECTS)
            names = ["person"] * PEOPLE + [vocabulary.objects[category] for _, category in classes]
            for category, (left, top, right, bottom) in zip(names, boxes, strict=True):
                bbox = [left, top, right - left, bottom - top]
                entries.append(
                    {"file_name": name, "category": category, "bbox": bbox, "score": 0.9}
                )
            for pair, (action, _) in enumerate(classes[:PEOPLE]):
                verb, _ = vocabulary.actions[action]
                rows.append([name, verb, names[PEOPLE + pair], *boxes[pair], *boxes[PEOPLE + pair]])
        (root / f"{split}.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    (root / "boxes.json").write_text(json.dumps(entries))


class Stopwatch:
    """Each stage's seconds an image, and the share of them in which the GPU ran a kernel."""

    def __init__(self) -> None:
        self.stages: dict[str, tuple[float, float | None]] = {}

    @contextmanager
    def timing(self, stage: str, images: int) -> Iterator[None]:
        sampler = None
        if DEVICE == "cuda":
            import torch

            gpu = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
            query = "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"
            sampler = subprocess.Popen(
                ["nvidia-smi", gpu, *query], stdout=subprocess.PIPE, text=True
            )
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            samples = []
            if sampler:
                sampler.terminate()
                samples = [
                    int(word) for word in sampler.communicate()[0].split() if word.isdecimal()
                ]
            self.stages[stage] = seconds / images, float(np.mean(samples)) if samples else None

    def attach(self) -> None:
        """Time the stages' work from now on, without their loading."""
        compute, run = build.compute, Trainer.run

        def timed_compute(executor, nodes, pending):
            with self.timing(nodes[0].kind, sum(len(own.subset) for own in pending)):
                compute(executor, nodes, pending)

        def timed_run(trainer):
            with self.timing("training", EPOCHS * len(trainer.loader.corpus)):
                return run(trainer)

        build.compute, Trainer.run = timed_compute, timed_run


def _rows(recipe: str, stages: dict[str, tuple[float, float | None]]) -> list[list[str]]:
    counts = {
        "training": HICODET["trained on"] * HICODET_EPOCHS[recipe],
        "scores": HICODET["scored"],
        "predictions": HICODET["scored"],
    }
    rows = []
    total = 0.0
    for stage, (seconds, busy) in stages.items():
        if recipe == "spatial" or stage not in SPATIAL_ONLY:
            minutes = seconds * counts.get(stage, HICODET["all"]) / 60
            total += minutes
            share = "" if busy is None else f"{busy:.0f}%"
            rows.append([stage, f"{1 / seconds:.1f}", share, f"{minutes:.1f}"])
    return [*rows, ["in all", "", "", f"{total:.1f}"]]


def main() -> None:
    stopwatch = Stopwatch()
    stopwatch.attach()
    with tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch:
        root = Path(scratch)
        _write_dataset(root)
        networks = {setting: str(save_full_size(setting, root / setting)) for setting in BUILDERS}
        for precision in PRECISIONS:
            settings = {"detect.precision": precision, "extract.precision": precision}
            settings |= {
                "detect.unknown_objects": "miss",
                "train.epochs": EPOCHS,
                "train.batch": 32,
            }
            options = {"cache": root / precision, "device": DEVICE, "workers": 1, "progress": False}
            # A seeded detector's boxes mean nothing, so the later stages take the results file's.
            alone = {"detect.boxes": networks["detect.boxes"], "detect.masks": "box"}
            alone |= {"detect.keypoints": "none", "detect.human_score": 0}
            run = hoipipe.Experiment("custom", root, settings=settings | alone, **options)
            print(f"{precision} on {run.forecast()['device']}", file=sys.stderr)
            run.detect()
            detector = stopwatch.stages.pop("boxes")
            settings |= networks | {"detect.boxes": root / "boxes.json"}
            for recipe in HICODET_EPOCHS:
                hoipipe.Experiment("custom", root, recipe, settings, **options).predictions()
                heading = [
                    f"{recipe}, {precision}",
                    "images a second",
                    "GPU busy",
                    "minutes for HICO-DET",
                ]
                print(
                    align_columns([heading, *_rows(recipe, stopwatch.stages | {"boxes": detector})])
                )
                print()


if __name__ == "__main__":
    main()
