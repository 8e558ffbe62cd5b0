"""Detect and extract on real photographs, as whole processes.

`PHOTOS` sets their number, and `PRECISION` our backbone's arithmetic.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import HOIPIPE, Row, faster, process, real_data, sets
from hoipipe.data.formats.triplet_table import COLUMNS
from hoipipe.settings.stage_settings import ExtractSettings

PHOTOS = int(os.environ.get("PHOTOS", 200))
PRECISION = os.environ.get("PRECISION", "float32")
PLAIN = sys.executable, "-m", "benchmarks.plain_loops"


def _options(scratch: Path) -> list[object]:
    photos = sorted((real_data() / "datasets/vcoco-mini/coco/images/val2014").glob("*.jpg"))[
        :PHOTOS
    ]
    for photo in photos:
        (scratch / photo.name).symlink_to(photo)
    (scratch / "train.csv").write_text(
        "\n".join([",".join(COLUMNS), *(photo.name for photo in photos)])
    )
    return [
        "--dataset",
        "custom",
        "--root",
        scratch,
        *sets("detect.masks=box", "detect.keypoints=none", f"extract.precision={PRECISION}"),
    ]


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
