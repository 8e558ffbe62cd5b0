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
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.pipeline.execution.build import build
from hoipipe.pipeline.execution.executor import Executor, Resources
from hoipipe.pipeline.experiment import Experiment
from hoipipe.pipeline.stage_graph import PERCEPTION_STAGES, StageGraph
from hoipipe.stages.train.model_file import ModelFile

MEGABYTES_AN_IMAGE = {"spatial": 1.1, "context": 0.6}


def _score_with(experiment: Experiment, changes: dict[str, str]) -> float:
    """The experiment's own trained head and constants, on test inputs that are made another way."""
    experiment.build("regroup")
    model = ModelFile.open(experiment.train().path, experiment.cache, "the model")
    other = replace(experiment, settings=experiment.settings.changed(changes))
    graph = StageGraph.for_model(other.perception, model, experiment.graph.regrouping.fitted())
    build(other.executor, graph.plan({graph.predictions: [other.usable_test]}))
    predictions = graph.predictions.read(other.usable_test, other.data.test.vocabulary)
    return Resampled.of(other.data.test, predictions, resamples=0).score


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
        experiment = Experiment(data, data.settings("spatial", files), executor)
        usual = _score_with(experiment, {})
        yield _loss(
            "8-bit storage, to float16",
            usual,
            _score_with(experiment, {"extract.storage": "float16"}),
        )
        if precision := os.environ.get("PRECISION"):
            lower = _score_with(
                experiment, {"detect.precision": precision, "extract.precision": precision}
            )
            yield _loss(f"{precision}, to float32", lower, usual)
