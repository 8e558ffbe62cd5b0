"""How a node that is not in the cache differs from the most similar artifact that is."""

import json
from typing import Any

from hoipipe.cache.inventory import any_manifest, artifact_folders
from hoipipe.errors import listing
from hoipipe.pipeline.runs.stage_graph import StageGraph
from hoipipe.settings.own_parts import HEAD
from hoipipe.settings.section import show
from hoipipe.stages.graph.node import Node
from hoipipe.stages.graph.sourced_node import SourcedNode

Manifest = dict[str, Any]


def _other_settings(node: Node, manifest: Manifest) -> list[str]:
    wanted = json.loads(json.dumps(node.artifact.settings))
    before = manifest["settings"]
    if wanted.get("train.head") != before.get("train.head"):  # then no head's setting is shared
        wanted = {name: value for name, value in wanted.items() if name in before}
    return [
        f"{name}={show(value)} (was {show(before.get(name, 'unset'))})"
        for name, value in wanted.items()
        if name not in before or before[name] != value
    ]


def _other_inputs(node: Node, manifest: Manifest, to_the_roots: bool) -> list[str]:
    wanted = node.artifact.inputs
    before = manifest["inputs"]
    parents = {parent.name: parent for parent in node.image_parents}
    changes = []
    for name in sorted({*wanted, *before}):
        parent = parents.get(name)
        if wanted.get(name) == before.get(name):
            continue
        if parent and not parent.stored and name in before:
            continue  # it differs only as those that it is cut from do
        earlier = None
        if parent and to_the_roots and name in before:
            earlier = any_manifest(node.cache / parent.kind / before[name])
        if parent and earlier:
            changes += _differences(parent, earlier, to_the_roots)
        elif name == HEAD:
            changes.append(f"other code in {HEAD}")
        else:
            changes.append(f"other weights in {name}" if "." in name else f"other {name}")
    return changes


def _differences(node: Node, manifest: Manifest, to_the_roots: bool) -> list[str]:
    """How a node differs from a stored artifact. `to_the_roots`, parents are told by their settings."""
    changes = _other_settings(node, manifest) + _other_inputs(node, manifest, to_the_roots)
    if to_the_roots and isinstance(node, SourcedNode):
        source = node.notes().get("source", "annotations")
        earlier = manifest.get("source", "annotations")
        if source != earlier:
            setting = node.source.setting
            changes = [change for change in changes if setting not in change]
            changes.append(f"{setting}={source} (was {earlier})")
    if not changes and manifest["version"] != node.artifact.version:
        return ["a new version of hoipipe"]
    return list(dict.fromkeys(changes))


def _from_nearest(node: Node, to_the_roots: bool) -> list[str]:
    """How it differs from the most similar artifact of its kind in the cache."""
    manifests = [folder.about for folder in artifact_folders(node.cache, node.kind) if folder.about]
    return min(
        (_differences(node, manifest, to_the_roots) for manifest in manifests), key=len, default=[]
    )


def why_new(node: Node) -> str:
    """The settings and inputs that make a node run again."""
    return listing(_from_nearest(node, to_the_roots=False), 4) or "not run yet"


def nearest_model(graph: StageGraph) -> str:
    """A sentence on how a run's model differs from the most similar one that is trained."""
    changes = _from_nearest(graph.model, to_the_roots=True)
    if not changes:
        return f"{graph.model.cache} holds none at all."
    # "other images" follows from any other change.
    causes = [change for change in changes if change != "other images"]
    return f"It differs from the nearest trained one in: {listing(causes or changes, 12)}."
