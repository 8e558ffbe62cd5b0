"""Detect and extract on real photographs, as whole processes.

`PHOTOS` sets their number, and `PRECISION` our backbone's arithmetic.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import HOIPIPE, Cost, Row, faster, process, real_data, sets
from hoipipe.data.formats.triplet_table import COLUMNS
from hoipipe.settings.stage_settings import ExtractSettings

PHOTOS = int(os.environ.get("PHOTOS", 200))
PRECISION = os.environ.get("PRECISION", "float32")
RELEASE = "8984a9e"
START_UP_PHOTOS = 4
PLAIN = sys.executable, "-m", "benchmarks.plain_loops"


def photo_dataset(folder: Path, count: int | None = PHOTOS) -> list[object]:
    """Make the folder a dataset of photographs with no labels. Gives the options that name it."""
    images = real_data() / "datasets/vcoco-mini/coco/images"
    photos = sorted(images.glob("*/*.jpg"), key=lambda path: ("val" not in path.name, path))[:count]
    for photo in photos:
        (folder / photo.name).symlink_to(photo)
    (folder / "train.csv").write_text(
        "\n".join([",".join(COLUMNS), *(photo.name for photo in photos)])
    )
    return [
        "--dataset",
        "custom",
        "--root",
        folder,
        *sets("detect.masks=box", "detect.keypoints=none"),
    ]


def _options(scratch: Path) -> list[object]:
    return [*photo_dataset(scratch), *sets(f"extract.precision={PRECISION}")]


def against_the_release(scratch: Path) -> Iterator[Row]:
    """`extract` from nothing on two workers. The time of the same on four photographs is taken off."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "hoipipe"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "release", filter="data")
    options = {}
    for count in (START_UP_PHOTOS, PHOTOS + START_UP_PHOTOS):
        (scratch / str(count)).mkdir()
        options[count] = photo_dataset(scratch / str(count), count)

    def cost(*command: object) -> Cost:
        costs = []
        for count in (START_UP_PHOTOS, *options):  # the first one converts the networks
            with tempfile.TemporaryDirectory(dir=scratch) as cache:
                costs.append(process(*command, *options[count], "--cache", cache, "--workers", 2))
        _, start_up, whole = costs
        print(f"start-up takes {start_up.seconds:.1f} s of {whole.seconds:.1f} s", file=sys.stderr)
        return Cost(whole.seconds - start_up.seconds, whole.megabytes)

    released = cost("env", "-C", scratch / "release", sys.executable, "-m", "hoipipe", "extract")
    for precision, target in (("int8", 2), ("float32", 1)):
        changes = sets(f"detect.precision={precision}", f"extract.precision={precision}")
        ours = cost(HOIPIPE, "extract", *changes)
        yield faster(f"detect and extract in {precision}, to 0.1.0", ours, released, target)


def detect(scratch: Path) -> Iterator[Row]:
    options = _options(scratch)
    process(HOIPIPE, "download", *options)
    plain = process(*PLAIN, "detect", "facebook/detr-resnet-50", scratch)
    ours = process(HOIPIPE, "detect", *options, "--cache", scratch / "cache", "--workers", 2)
    yield faster(f"detect on {PHOTOS} photographs, to a plain loop", ours, plain, 1.5)


def extract(scratch: Path) -> Iterator[Row]:
    entries = json.loads((real_data() / "datasets/vcoco-mini/detections.json").read_bytes())
    named = [
        entry | {"file_name": f"COCO_val2014_{entry['image_id']:012d}.jpg"} for entry in entries
    ]
    (scratch / "boxes.json").write_text(json.dumps(named))
    options = [*_options(scratch), *sets(f"detect.boxes={scratch / 'boxes.json'}")]
    process(HOIPIPE, "download", *options)
    process(HOIPIPE, "parts", *options, "--cache", scratch / "cache")
    plain = process(*PLAIN, "extract", ExtractSettings().backbone, scratch, ExtractSettings().side)
    ours = process(HOIPIPE, "extract", *options, "--cache", scratch / "cache", "--workers", 2)
    yield faster(f"extract on {PHOTOS} photographs, to a plain loop", ours, plain, 1.5)
