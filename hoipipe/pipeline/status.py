"""What a run has in the cache, what it lacks and why. Nothing is computed or downloaded."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.inventory import holdings, size_of
from hoipipe.errors import listing
from hoipipe.pipeline.build import lacking, places
from hoipipe.pipeline.run import Run
from hoipipe.settings.section import show
from hoipipe.stages.imageset import ImageSet
from hoipipe.stages.step import Node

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


def _why_new(artifact: Artifact) -> str:
    """How it differs from the most similar artifact of its kind in the cache."""
    wanted, differences = json.loads(json.dumps(artifact.about())), []
    for about in filter(
        None, (holding.about for holding in holdings(artifact.cache, artifact.kind))
    ):
        changed = [
            f"{name}={show(value)} (was {show(about['settings'].get(name, 'unset'))})"
            for name, value in wanted["settings"].items()
            if about["settings"].get(name, ()) != value
        ]
        for name in sorted({*wanted["inputs"], *about["inputs"]}):
            if wanted["inputs"].get(name) != about["inputs"].get(name):
                changed.append(f"other weights in {name}" if "." in name else f"other {name}")
        differences.append(
            changed or ["a new version of hoipipe"] * (about["version"] != artifact.version)
        )
    fewest = min(differences, key=len) if differences else []
    return listing(fewest, 4) or "not run yet"


def _of_node(node: Node, sets: Sequence[ImageSet]) -> Line:
    files = set()
    for images in sets:
        found = places(node, images)
        files |= {found.shards[number].path for number in set(found.shard.tolist()) - {-1}}
    absent, total = sum(int(lacking(node, s).sum()) for s in sets), sum(len(s.good) for s in sets)
    why = ""
    if absent and node.artifact.manifests():
        source = node.artifact.notes.get("source", "") if "name" in node.facets else ""
        changed = f"they, their labels or {source or 'their inputs'} changed"
        why = f"{absent:,} images are new or unfinished, or {changed}"
    elif absent:
        why = _why_new(node.artifact)
    return Line(node.kind, node.artifact.key, total - absent, total, sorted(files), why)


def _of_single(artifact: Artifact) -> Line:
    if stored := artifact.single():
        return Line(artifact.kind, artifact.key, 1, 1, [stored.path])
    return Line(artifact.kind, artifact.key, why=_why_new(artifact))


def _known(run: Run) -> Iterator[Line]:
    """The lines, as far as their keys can be known: those after training hash the model itself."""
    for node in run.graph.upto("extract"):
        yield _of_node(node, run.both)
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


def survey(run: Run) -> list[Line]:
    lines = list(_known(run))
    why = f"waits for {STAGE_OF[lines[-1].kind]}" if run.data.has_test else "there is no test split"
    return lines + [
        Line(kind, why=why) for kind in LATER if all(line.kind != kind for line in lines)
    ]
