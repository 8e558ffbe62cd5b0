"""Studies' results in the cache, where the report finds them."""

from pathlib import Path
from typing import Any

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.inventory import artifact_folders
from hoipipe.cache.keys import digest
from hoipipe.data.split import Split
from hoipipe.stages.graph.image_set import LabelFingerprints
from hoipipe.versions import version_of

KIND = "studies"


def _inputs(truth: Split) -> dict[str, str]:
    labels = LabelFingerprints(truth)
    return {"labels": digest(labels.triplets, labels.name)}


def _artifact(cache: Path, version: int, name: str, inputs: dict[str, str]) -> Artifact:
    return Artifact(
        cache, KIND, ".json", version, settings={"study": name}, inputs=inputs, notes={}
    )


def store_study(cache: Path, truth: Split, result: dict[str, Any]) -> None:
    """Store a study's result on these labels, in place of its previous one."""
    artifact = _artifact(cache, version_of(KIND), result["name"], _inputs(truth))
    artifact.clear(keep=artifact.write_json({"result": result}))


def _without_intervals(result: dict[str, Any]) -> dict[str, Any]:
    """Drop the intervals from an earlier version's result, as those were computed another way."""
    rows = [{name: value for name, value in row.items() if name != "low"} for row in result["rows"]]
    note = "An earlier hoipipe made this table. Run the study again for its intervals."
    return result | {"rows": rows, "notes": [note]}


def stored_studies(cache: Path, truth: Split) -> list[dict[str, Any]]:
    """Return the latest result of each study that was scored on these labels, sorted by name."""
    manifests = [folder.about for folder in artifact_folders(cache, KIND) if folder.finished]
    inputs = _inputs(truth) if manifests else {}
    latest = {}
    for manifest in sorted(manifests, key=lambda manifest: manifest["written"]):
        name = manifest["settings"]["study"]
        stored = _artifact(cache, manifest["version"], name, inputs).single()
        if stored and manifest["inputs"] == inputs:
            result = stored.read_json()["result"]
            is_current = manifest["version"] == version_of(KIND)
            latest[name] = result if is_current else _without_intervals(result)
    return [latest[name] for name in sorted(latest)]
