"""What a run has in the cache, what it lacks and why. Nothing is computed or downloaded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.inventory import any_manifest, size_of
from hoipipe.pipeline.execution.build import lacking, places
from hoipipe.pipeline.experiment import Experiment
from hoipipe.pipeline.housekeeping.differences import why_new
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node

STAGES = {
    "detect": ("boxes", "selection", "masks", "keypoints"),
    "parts": ("object_parts", "body_parts"),
    "extract": ("maps", "crops", "part_crops"),
    "train": ("models", "checkpoints"),
    "score": ("scores",),
    "regroup": ("regrouping", "predictions"),
    "evaluate": ("metrics",),
}
STAGE_OF = {kind: stage for stage, kinds in STAGES.items() for kind in kinds}
LATER = ("scores", "regrouping", "predictions", "metrics")


@dataclass(frozen=True)
class Line:
    kind: str
    key: str = ""
    done: int = 0
    total: int = 1
    files: list[Path] = field(default_factory=list)
    why: str = ""

    @property
    def state(self) -> str:
        return "built" if self.done == self.total else "partial" if self.files else "missing"

    @property
    def size(self) -> int:
        return size_of(self.files)


def _of_node(node: Node, sets: Sequence[ImageSet]) -> Line:
    files = set()
    for images in sets:
        found = places(node, images)
        files |= {found.shards[number].path for number in set(found.shard.tolist()) - {-1}}
    absent, total = sum(int(lacking(node, s).sum()) for s in sets), sum(len(s.good) for s in sets)
    why = ""
    if absent and any_manifest(node.artifact.folder):
        source = node.artifact.notes.get("source", "") if "name" in node.facets else ""
        changed = f"they, their labels or {source or 'their inputs'} changed"
        why = f"{absent:,} images are new or unfinished, or {changed}"
    elif absent:
        why = why_new(node.artifact)
    return Line(node.kind, node.artifact.key, total - absent, total, sorted(files), why)


def _of_single(artifact: Artifact) -> Line:
    if stored := artifact.single():
        return Line(artifact.kind, artifact.key, 1, 1, [stored.path])
    return Line(artifact.kind, artifact.key, why=why_new(artifact))


def not_downloaded(node: Node) -> str:
    """Why a node has no key yet: it, or one before it, runs a network that is not here. Or empty."""
    own = node.work.network.absent if node.work.network else ""
    return own or next(filter(None, map(not_downloaded, node.parents)), "")


def _known(run: Experiment) -> Iterator[Line]:
    """The lines, as far as their keys can be known: those after training hash the model itself."""
    nodes, images = run.graph.upto("extract"), sum(map(len, run.both))
    if any("pixels" in node.facets and not not_downloaded(node) for node in nodes):
        for own in run.both:
            own.find_unusable()  # a run builds nothing for those, not even what needs no pixels
    for node in nodes:
        why = not_downloaded(node)
        yield Line(node.kind, total=images, why=why) if why else _of_node(node, run.both)
    if any(map(not_downloaded, nodes)):
        yield Line("models", why=f"waits for {STAGE_OF[nodes[-1].kind]}")
        return
    artifact = run.model_artifact()
    if not (model := artifact.single()):
        checkpoint = replace(artifact, kind="checkpoints").single()
        resumes = (
            {"files": [checkpoint.path], "why": "resumes from a checkpoint"} if checkpoint else {}
        )
        yield replace(_of_single(artifact), **resumes)  # type: ignore[arg-type]
        return
    yield _of_single(artifact)
    scores, test = run.scores_node(model), run.both[1:]
    yield _of_node(scores, [run.held_out(model), *test])
    yield (fit := _of_single(run.fit_artifact(scores)))
    if fit.done and test:
        yield _of_node(predictions := run.predictions_node(model, scores), test)
        yield _of_single(run.metrics_artifact(predictions))


def survey(run: Experiment) -> list[Line]:
    lines = list(_known(run))
    why = f"waits for {STAGE_OF[lines[-1].kind]}" if run.data.has_test else "there is no test split"
    return lines + [
        Line(kind, why=why) for kind in LATER if all(line.kind != kind for line in lines)
    ]
