"""The evaluate stage: the scores of a run's predictions, stored as JSON."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.keys import digest
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node
from hoipipe.versions import version_of


def metrics_artifact(cache: Path, predictions: Node, images: ImageSet, rules: Protocol) -> Artifact:
    truth, groups = rules.split, rules.class_groups
    protocol = (
        truth.name,
        truth.benchmark.name,
        truth.lacks,
        truth.present,
        truth.vocabulary.class_names,
        groups,
    )
    inputs = {
        "predictions": predictions.artifact.key,
        "images": digest(images.items(predictions), images.good),
        "labels": digest(images.triplets, images.name, *protocol),
    }
    return Artifact(cache, "metrics", ".json", version_of("metrics"), {}, inputs, {})


def cached_scores(
    artifact: Artifact,
    rules: Protocol,
    detections: Callable[[], ScoredTriplets],
) -> dict[str, Any]:
    if not (stored := artifact.single()):
        stored = artifact.write_json({"scores": rules.evaluate(detections())})
    return dict(stored.read_json()["scores"])
