"""The cache's size, the cost of other boxes, and what 8-bit storage costs one trained head.

`BENCH_CACHE` names a cache to reuse; if it has maps, extract is not timed. `PRECISION=bfloat16` also
measures that arithmetic, which takes hours on a processor without it.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import HOIPIPE, Row, faster, process, real_data, sets
from hoipipe.metrics.intervals import Resampled
from hoipipe.pipeline.execution.build import build
from hoipipe.pipeline.execution.executor import Executor, Resources
from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.pipeline.training_run import TrainingRun
from hoipipe.stages.perception import PERCEPTION_STAGES
from hoipipe.stages.regroup import PredictionsNode
from hoipipe.stages.score.node import ScoresNode
from hoipipe.stages.stage_graph import StageGraph

MEGABYTES_AN_IMAGE = {"spatial": 1.1, "context": 0.6}


def _score_with(run: TrainingRun, changes: dict[str, str]) -> float:
    """The run's own trained head and constants, on test inputs that are made another way."""
    run.build("regroup")
    other = replace(run, settings=run.settings.changed(changes))
    scores = ScoresNode(other.perception, run.train(), run.vocabulary)
    graph = StageGraph(other.perception, PredictionsNode(scores, run.graph.predictions.fitted))
    build(other.executor, graph.plan({graph.predictions: [other.predicted]}))
    predictions = graph.predictions.read(other.predicted, other.scored.truth.vocabulary)
    return Resampled.of(other.protocol, predictions, resamples=0).score


def _extract(cache: Path, options: list[object]) -> Iterator[Row]:
    had_maps = (cache / "maps").exists()
    process(HOIPIPE, "parts", *options)
    first = process(HOIPIPE, "extract", *options)
    again = process(HOIPIPE, "extract", *options, *sets("detect.object_score=0.6"))
    if not had_maps:
        yield faster("extract after another detect.object_score, to the first", again, first, 8)
    for recipe, target in MEGABYTES_AN_IMAGE.items():
        status = subprocess.check_output(
            [HOIPIPE, "status", "--json", "--recipe", recipe, *options]
        )
        artifacts = json.loads(status)["artifacts"]
        size = (
            sum(entry["size"] for entry in artifacts if entry["stage"] in PERCEPTION_STAGES) / 1e6
        )
        measure = f"{recipe}'s cache after extract: MB an image"
        yield Row(
            measure, size / artifacts[0]["total"], target, True, f"{size:.0f} MB", first.megabytes
        )


def _loss(measure: str, coarser: float, finer: float) -> Row:
    return Row(
        f"{measure}: mAP lost", finer - coarser, 0.3, True, f"{coarser:.2f} against {finer:.2f}", 0
    )


def sizes(scratch: Path) -> Iterator[Row]:
    root = real_data() / "datasets/vcoco-mini"
    cache = Path(os.environ.get("BENCH_CACHE", scratch)).resolve()
    files = {
        "detect.masks": f"{root}/detections.json",
        "detect.keypoints": f"{root}/keypoints.json",
    }
    changes = sets(*map("=".join, files.items()))
    yield from _extract(cache, ["--dataset", "vcoco", "--root", root, "--cache", cache, *changes])

    data = ChosenSplits("vcoco", root)
    with Executor(Resources(), cache) as executor:
        run = TrainingRun(data, layered_settings(data, "spatial", files), executor)
        usual = _score_with(run, {})
        yield _loss(
            "8-bit storage, to float16",
            usual,
            _score_with(run, {"extract.storage": "float16"}),
        )
        if precision := os.environ.get("PRECISION"):
            lower = _score_with(
                run, {"detect.precision": precision, "extract.precision": precision}
            )
            yield _loss(f"{precision}, to float32", lower, usual)
