"""What a run has in the cache, what it lacks and why. Nothing is computed or downloaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hoipipe.cache.inventory import any_manifest, size_of
from hoipipe.pipeline.execution.build import Build
from hoipipe.pipeline.execution.forecast import Forecast, forecast
from hoipipe.pipeline.housekeeping.differences import why_new
from hoipipe.pipeline.run import Run
from hoipipe.pipeline.training_run import TrainingRun
from hoipipe.stages.evaluate import MetricsNode
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import FileNode, ImageNode, Step
from hoipipe.stages.graph.sources import ResultsSource


@dataclass(frozen=True)
class ArtifactStatus:
    """How much of one node is in the cache, in which `files`, and `why` the rest is not."""

    stage: str
    kind: str  # the node's name
    key: str = ""  # empty while it cannot be known
    signature: str = ""  # tells nodes apart even then
    done: int = 0
    total: int = 1
    files: list[Path] = field(default_factory=list)
    why: str = ""

    @property
    def state(self) -> str:
        """The word for how much is done: `built`, `partial` or `missing`."""
        if self.key and self.done == self.total:
            return "built"
        return "partial" if self.files else "missing"

    @property
    def size(self) -> int:
        """The size of the files, in bytes."""
        return size_of(self.files)

    def shown(self) -> dict[str, Any]:
        """Return the fields that `status` shows to users."""
        names = ("stage", "kind", "key", "state", "done", "total", "size", "why")
        return {name: getattr(self, name) for name in names}


def _why_images_are_lacking(node: ImageNode, count: int) -> str:
    if not any_manifest(node.artifact.folder):
        return why_new(node)
    inputs = "their inputs"
    if isinstance(node.source, ResultsSource):
        inputs = node.source.results.pattern
    return f"{count:,} images are new or unfinished, or they, their labels or {inputs} changed"


def _image_node_status(
    status: ArtifactStatus, node: ImageNode, subsets: Sequence[Subset]
) -> ArtifactStatus:
    files = set()
    done = 0
    for subset in subsets:
        stored = node.locate(subset)
        shards = stored.shard[stored.shard >= 0]
        files |= {stored.shards[number].path for number in set(shards.tolist())}
        done += len(shards)
    why = _why_images_are_lacking(node, status.total - done) if done < status.total else ""
    return replace(status, done=done, files=sorted(files), why=why)


def _file_node_status(status: ArtifactStatus, node: FileNode) -> ArtifactStatus:
    if stored := node.artifact.single():
        return replace(status, done=1, files=[stored.path])
    if checkpoint := node.checkpoint():
        return replace(status, files=[checkpoint.path], why="resumes from a checkpoint")
    return replace(status, why=why_new(node))


def _step_status(step: Step) -> ArtifactStatus:
    node = step.node
    total = sum(map(len, step.subsets)) if isinstance(node, ImageNode) else 1
    status = ArtifactStatus(node.stage, node.name, signature=node.signature(), total=total)
    if cause := node.waits_for():
        return replace(status, why=cause)
    status = replace(status, key=node.artifact.key)
    if isinstance(node, ImageNode):
        return _image_node_status(status, node, step.subsets)
    assert isinstance(node, FileNode)
    return _file_node_status(status, node)


def _steps(run: Run) -> list[Step]:
    """Return the plan of all that the run can build."""
    if isinstance(run, TrainingRun) and not run.graph.metrics:
        return run.plan_fitting()
    return run.plan("evaluate")


def forecast_run(run: Run) -> Forecast:
    """Estimate the time and disk space that the rest of the run needs."""
    return forecast(run.executor, Build(run.executor, _steps(run)).lacking())


def survey(run: Run) -> list[ArtifactStatus]:
    """Return the status of each artifact that the run stores, parents first."""
    graph = run.graph
    statuses = [_step_status(step) for step in _steps(run)]
    if graph.metrics:
        return statuses
    return statuses + [
        ArtifactStatus(node.stage, node.kind, why="there is no test split")
        for node in (graph.predictions, MetricsNode)
    ]
