"""Speed and size, each as a ratio to a baseline in the same run. `make bench` runs them all."""

import tempfile
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.measure import Row

BENCHMARKS = {
    "evaluate": "evaluation:from_files",
    "prediction-files": "file_formats:predictions",
    "detection-files": "file_formats:detections",
    "label-files": "file_formats:labels",
    "evaluate-again": "python_api:evaluation",
    "predictor": "python_api:predictor",
    "shipped": "shipped_models:speed",
    "default": "shipped_models:accuracy",
    "fast": "shipped_models:fast_accuracy",
    "paraphrases": "shipped_models:paraphrases",
    "no-vcoco": "zero_shot:vcoco_from_hicodet",
    "unseen-verbs": "zero_shot:unseen_verbs",
    "cached": "evaluation:cached",
    "spatial": "heads:spatial",
    "regroup": "heads:regrouping",
    "feed": "feed:from_disk",
    "scale": "scale:ten_times",
    "memory": "scale:half_a_million",
    "checks": "evaluation:checks",
    "diagnose": "growth:ten_million_rows",
    "old-cache": "growth:old_cache",
    "copies": "growth:copies",
    "crowd": "growth:crowd",
    "detect": "perception:detect",
    "extract": "perception:extract",
    "int8": "perception:against_the_release",
    "batches": "feeding:batch_sizes",
    "busy": "feeding:busy_share",
    "training-feed": "feeding:training_feed",
    "storage": "storage:sizes",
}


def run(name: str) -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch:
        return list(resolve_name(f"benchmarks.{BENCHMARKS[name]}")(Path(scratch)))
