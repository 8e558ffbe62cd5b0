"""The trained models in a cache, and what tells them apart."""

from datetime import datetime
from pathlib import Path
from typing import Any

from hoipipe.cache.inventory import any_manifest, artifact_folders
from hoipipe.errors import HoipipeError
from hoipipe.settings.own_parts import HEAD
from hoipipe.stages.train.model_file import read_card
from hoipipe.stages.train.model_node import ModelNode

SOURCES = {
    "boxes": "detect.boxes",
    "masks": "detect.masks",
    "keypoints": "detect.keypoints",
    "maps": "extract.backbone",
    "close_ups": "text.model",
}
# The inputs of a model that no setting shows, by what a user calls them.
HASHED = {
    HEAD: "head's code",
    "train.init": "train.init",
    "labels": "labels",
    "data": "further datasets",
}
SHORT_HASH = 8
PERCEPTION = ("detect.", "parts.", "extract.", "features.")


def _upstream_settings(cache: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """The settings of all that an artifact was made from, as far as that is still in the cache."""
    settings: dict[str, Any] = {}
    for name, key in manifest["inputs"].items():
        kind, _, feature_set = name.partition(":")
        if not (parent := any_manifest(cache / kind / key)) or kind.endswith("crops"):
            continue
        own = dict(parent["settings"])
        if "source" in parent:
            own.setdefault(SOURCES[kind], parent["source"])
        if feature_set:
            own = {name.replace("extract.", f"features.{feature_set}."): own[name] for name in own}
        settings |= _upstream_settings(cache, parent) | own
    return settings


def _described(cache: Path, path: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    history = read_card(path).history
    inputs = manifest["inputs"]
    settings = _upstream_settings(cache, manifest) | manifest["settings"]
    settings |= {
        name: path for name, path in manifest.get("results_files", {}).items() if name in settings
    }
    for name, label in HASHED.items():
        settings[label] = inputs.get(name, "none")[:SHORT_HASH]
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


def _tells_apart(name: str, model: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether a setting of one model does. One that only follows from its head or a source does not."""
    if name in other["settings"] and name not in (HEAD, HASHED[HEAD]):
        return bool(model["settings"][name] != other["settings"][name])
    follows = name.startswith(PERCEPTION) and not name.endswith((*SOURCES.values(), ".backbone"))
    if follows or model["head"] != other["head"]:
        return False
    return bool(model["settings"][name] != other["settings"].get(name))


def _differing(model: dict[str, Any], models: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        name: value
        for name, value in model["settings"].items()
        if any(_tells_apart(name, model, other) for other in models)
    }


def list_models(cache: Path) -> list[dict[str, Any]]:
    """The finished models, oldest first. `differs` has the `settings` that not all of them share."""
    if not cache.is_dir():
        raise HoipipeError(f"--cache {cache} is not a folder")
    stored = [
        item
        for folder in artifact_folders(cache, ModelNode.kind)
        for item in folder.finished.items()
    ]
    stored.sort(key=lambda item: item[1]["written"])
    models = [_described(cache, path, manifest) for path, manifest in stored if path.is_file()]
    return [model | {"differs": _differing(model, models)} for model in models]
