"""The cache's size, and what 8-bit storage costs one trained head.

`BENCH_CACHE` names a cache to reuse. `PRECISION=bfloat16` also measures that arithmetic, which
takes hours on a processor without it.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import HOIPIPE, Row, process, real_data, sets
from hoipipe.metrics.intervals import Resampled
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.pipeline.execution.build import build
from hoipipe.pipeline.execution.executor import Executor, Resources
from hoipipe.pipeline.experiment import Experiment
from hoipipe.stages.regroup.predictions import predictions_node
from hoipipe.stages.score.scoring import scores_node


def _score_with(run: Experiment, changes: dict[str, str]) -> float:
    """The run's own trained head and constants, on test inputs that are made another way."""
    model, scores, _ = run.score()
    graph = replace(run.graph, settings=run.settings.changed(changes))
    other = scores_node(run.cache, run.settings, model, graph.head_inputs)
    predictions = predictions_node(run.cache, run.fitted(model, scores), other)
    build(run.runner, [*graph.upto("extract"), other, predictions], [run.test])
    return Resampled.of(run.data.test, run.detections(predictions), resamples=0).score


def sizes(scratch: Path) -> Iterator[Row]:
    root, cache = (
        real_data() / "datasets/vcoco-mini",
        Path(os.environ.get("BENCH_CACHE", scratch)).resolve(),
    )
    files = {
        "detect.masks": f"{root}/detections.json",
        "detect.keypoints": f"{root}/keypoints.json",
    }
    options = (
        "--dataset",
        "vcoco",
        "--root",
        root,
        "--cache",
        cache,
        *sets(*map("=".join, files.items())),
    )
    cost = process(HOIPIPE, "evaluate", *options)
    lines = json.loads(subprocess.check_output([HOIPIPE, "status", "--json", *options]))[
        "artifacts"
    ]
    size = (
        sum(line["size"] for line in lines if line["stage"] in ("detect", "parts", "extract")) / 1e6
    )
    yield Row(
        "cache after extract: MB an image",
        size / lines[0]["total"],
        2.5,
        True,
        f"{size:.0f} MB",
        cost.megabytes,
    )

    data = ChosenSplits("vcoco", root)
    with Executor(Resources(), cache) as runner:
        run = Experiment(data, data.settings("spatial", files), cache, runner)
        usual, finer = _score_with(run, {}), _score_with(run, {"extract.storage": "float16"})
        yield Row(
            "8-bit storage, to float16: mAP lost",
            finer - usual,
            0.3,
            True,
            f"{usual:.2f} against {finer:.2f}",
            cost.megabytes,
        )
        if precision := os.environ.get("PRECISION"):
            lower = _score_with(
                run, {"detect.precision": precision, "extract.precision": precision}
            )
            yield Row(
                f"{precision}, to float32: mAP lost",
                usual - lower,
                0.3,
                True,
                f"{lower:.2f} against {usual:.2f}",
                cost.megabytes,
            )
