"""How an artifact that is not in the cache differs from the most similar one that is."""

import json
from collections.abc import Mapping
from typing import Any

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.inventory import any_manifest, artifact_folders
from hoipipe.errors import listing
from hoipipe.pipeline.experiment import Experiment
from hoipipe.settings.section import show
from hoipipe.stages.graph.feature_names import FeatureNames

Manifest = dict[str, Any]


def _differences(
    artifact: Artifact, about: Manifest, upstream: Mapping[str, Artifact]
) -> list[str]:
    """How an artifact differs from a stored one. Inputs in `upstream` are told by their own settings."""
    wanted, before = json.loads(json.dumps(artifact.settings)), about["settings"]
    if wanted.get("train.head") != before.get("train.head"):  # then no head's setting is shared
        wanted = {name: value for name, value in wanted.items() if name in before}
    changed = [
        f"{name}={show(value)} (was {show(before.get(name, 'unset'))})"
        for name, value in wanted.items()
        if before.get(name, ()) != value
    ]
    for name in sorted({*artifact.inputs, *about["inputs"]}):
        if artifact.inputs.get(name) == about["inputs"].get(name):
            continue
        parent = upstream.get(name)
        stored = parent and any_manifest(artifact.cache / name / about["inputs"].get(name, "none"))
        if parent and stored:
            changed += _differences(parent, stored, upstream)
        else:
            changed.append(f"other weights in {name}" if "." in name else f"other {name}")
    if upstream and about.get("source") != (source := artifact.notes.get("source")):
        setting = (
            "extract.backbone"
            if artifact.kind in FeatureNames._fields
            else f"detect.{artifact.kind}"
        )
        changed = [change for change in changed if setting not in change]
        changed.append(
            f"{setting}={source or 'annotations'} (was {about.get('source', 'annotations')})"
        )
    if not changed and about["version"] != artifact.version:
        return ["a new version of hoipipe"]
    return list(dict.fromkeys(changed))


def _nearest(artifact: Artifact, upstream: Mapping[str, Artifact]) -> list[str]:
    """How it differs from the most similar artifact of its kind in the cache."""
    stored = [
        holding.about
        for holding in artifact_folders(artifact.cache, artifact.kind)
        if holding.about
    ]
    return min((_differences(artifact, about, upstream) for about in stored), key=len, default=[])


def why_new(artifact: Artifact) -> str:
    """The settings and inputs that make it run again."""
    return listing(_nearest(artifact, {}), 4) or "not run yet"


def nearest_model(run: Experiment) -> str:
    """A sentence on how a run's model differs from the most similar one that is trained."""
    upstream = {node.kind: node.artifact for node in run.graph.upto("extract")}
    if not (changes := _nearest(run.model_artifact(), upstream)):
        return f"{run.cache} holds none at all."
    changes = [change for change in changes if change != "other images"] or changes
    return f"It differs from the nearest trained one in: {listing(changes, 12)}."
