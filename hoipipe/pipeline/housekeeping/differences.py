"""How artifacts differ from each other: why one must be computed anew, and what tells models apart."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hoipipe.cache.inventory import any_manifest, artifact_folders
from hoipipe.errors import HoipipeError, listing
from hoipipe.settings.networks import TEXT_MODEL
from hoipipe.settings.plugin_settings import HEAD
from hoipipe.settings.section import show
from hoipipe.stages.graph.node import Node
from hoipipe.stages.model_card import read_card
from hoipipe.stages.train.node import ModelNode

Manifest = dict[str, Any]
# The setting that names the source of each kind of artifact.
SOURCES = {
    "boxes": "detect.boxes",
    "masks": "detect.masks",
    "keypoints": "detect.keypoints",
    "maps": "extract.backbone",
    "close_ups": TEXT_MODEL,
}
PERCEPTION = ("detect.", "parts.", "extract.", "features.")
# The inputs of a model that no setting shows, by what a user calls them.
HASHED = {
    HEAD: "head's code",
    "train.init": "train.init",
    "labels": "labels",
    "data": "further datasets",
}
SHORT_HASH = 8


class Provenance(NamedTuple):
    """What an artifact was made from: its settings, and the hashes of its other inputs, by name."""

    settings: dict[str, Any]
    hashes: dict[str, str]

    @classmethod
    def of(cls, manifest: Manifest, parent: Callable[[str, str], Manifest | None]) -> "Provenance":
        """Read a manifest, and those of its ancestors, which `parent` finds by input name and key."""
        settings: dict[str, Any] = {}
        hashes: dict[str, str] = {}
        for name, key in manifest["inputs"].items():
            kind, _, feature_set = name.partition(":")
            if kind.endswith("crops"):  # they differ only as what they are cut from does
                continue
            if not (found := parent(name, key)):
                hashes[name] = key
                continue
            inherited = cls.of(found, parent)
            if "source" in found:
                inherited.settings.setdefault(SOURCES[kind], found["source"])
            prefix = f"features.{feature_set}." if feature_set else "extract."
            for ours, theirs in zip((settings, hashes), inherited, strict=True):
                ours |= {name.replace("extract.", prefix): value for name, value in theirs.items()}
        settings |= manifest["settings"] | {
            name: path
            for name, path in manifest.get("results_files", {}).items()
            if name in settings
        }
        return cls(json.loads(json.dumps(settings)), hashes)

    def differing_settings(self, other: "Provenance") -> list[str]:
        """Return the settings that differ, except those that only follow from another head or source."""
        same_head = self.settings.get(HEAD) == other.settings.get(HEAD)
        names = []
        for name, value in self.settings.items():
            if name in other.settings:
                differs = other.settings[name] != value
            else:
                is_source = name.endswith((*SOURCES.values(), ".backbone"))
                differs = same_head and (is_source or not name.startswith(PERCEPTION))
            if differs:
                names.append(name)
        return names

    def describe_changes(self, before: "Provenance") -> list[str]:
        """Return a phrase for each setting or input that has changed since `before`."""
        names = self.differing_settings(before)
        changes = [
            f"{name}={show(self.settings[name])} (was {show(before.settings.get(name, 'unset'))})"
            for name in names
        ]
        for name in sorted({*self.hashes, *before.hashes} - set(names)):
            if self.hashes.get(name) == before.hashes.get(name):
                continue
            if name == HEAD:
                changes.append(f"other code in {HEAD}")
            else:
                changes.append(f"other weights in {name}" if "." in name else f"other {name}")
        return changes


def _in_cache(cache: Path, name: str, key: str) -> Manifest | None:
    return any_manifest(cache / name.partition(":")[0] / key)


def _changes_from_nearest(node: Node, upstream: Sequence[Node] = ()) -> list[str]:
    """Describe how a node differs from the most similar artifact of its kind in the cache.

    A change in one of the `upstream` nodes is described by its settings, not just by the node's name.
    """
    artifact = node.artifact
    planned = {ancestor.artifact.key: ancestor.artifact.about() for ancestor in upstream}

    def parent(name: str, key: str) -> Manifest | None:
        return (planned.get(key) or _in_cache(artifact.cache, name, key)) if upstream else None

    wanted = Provenance.of(artifact.about(), parent)
    candidates = []
    for folder in artifact_folders(artifact.cache, node.kind):
        if manifest := folder.about:
            changes = wanted.describe_changes(Provenance.of(manifest, parent))
            is_older = manifest["version"] != artifact.version
            candidates.append(changes or (["a new version of hoipipe"] if is_older else []))
    return min(candidates, key=len, default=[])


def why_new(node: Node) -> str:
    """Say which settings and inputs make a node run again."""
    return listing(_changes_from_nearest(node), 4) or "not run yet"


def nearest_model(node: ModelNode) -> str:
    """Say in a sentence how a run's model differs from the most similar one that is trained."""
    changes = _changes_from_nearest(node, upstream=node.perception.nodes)
    if not changes:
        return f"{node.cache} holds none at all."
    # "other images" follows from any other change.
    causes = [change for change in changes if change != "other images"]
    return f"It differs from the nearest trained one in: {listing(causes or changes, 12)}."


def _describe_model(cache: Path, path: Path, manifest: Manifest) -> dict[str, Any]:
    history = read_card(path).history
    settings = Provenance.of(manifest, partial(_in_cache, cache)).settings
    for name, label in HASHED.items():
        settings[label] = manifest["inputs"].get(name, "none")[:SHORT_HASH]
    return {
        "key": manifest["key"],
        "path": str(path),
        "head": manifest["settings"][HEAD],
        "trained_on": manifest["trained_on"],
        "written": datetime.fromtimestamp(manifest["written"]).isoformat(" ", "seconds"),
        "epochs": len(history),
        "held_out_map": history[-1].held_out_map if history else None,
        "settings": settings,
    }


def list_models(cache: Path) -> list[dict[str, Any]]:
    """List the finished models, oldest first. `differs` has the `settings` that not all of them share."""
    if not cache.is_dir():
        raise HoipipeError(f"--cache {cache} is not a folder")
    folders = artifact_folders(cache, ModelNode.kind)
    stored = [item for folder in folders for item in folder.finished.items()]
    stored.sort(key=lambda item: item[1]["written"])
    models = [_describe_model(cache, path, manifest) for path, manifest in stored if path.is_file()]
    for model in models:
        ours = Provenance(model["settings"], {})
        differing = set()
        for other in models:
            # The head has a column of its own, and so other heads need not differ in their code.
            in_column = {HEAD} if model["head"] == other["head"] else {HEAD, HASHED[HEAD]}
            differing |= set(ours.differing_settings(Provenance(other["settings"], {}))) - in_column
        model["differs"] = {
            name: ours.settings[name] for name in ours.settings if name in differing
        }
    return models
