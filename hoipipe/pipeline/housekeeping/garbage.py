"""Freeing space in a cache."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hoipipe.cache import index
from hoipipe.cache.artifact import manifest_of
from hoipipe.cache.inventory import ArtifactFolder, artifact_folders
from hoipipe.cache.locks import LEASES, LOCK, exclusive, require_locks, running_jobs
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.pipeline.housekeeping.status import survey
from hoipipe.pipeline.run import Run
from hoipipe.stages.detect import BoxesNode
from hoipipe.stages.train.node import ModelNode
from hoipipe.stages.train.spec import CHECKPOINTS

TRAINED = (ModelNode.kind, CHECKPOINTS)
DAY = 86_400


@dataclass(frozen=True)
class Garbage:
    """Files of one artifact's folder that may be deleted, and why."""

    folder: Path
    files: list[Path]  # each manifest comes before its data, so no half-deleted file is served
    why: Literal["unfinished", "named", "unused"]

    @property
    def is_detections(self) -> bool:
        """Whether these are finished raw boxes."""
        return self.why == "unused" and self.folder.parent.name == BoxesNode.kind


def files_in_use(run: Run) -> set[Path]:
    """Return a run's files in the cache. Raise if it has none, as its options are then likely wrong."""
    data = run.data
    files = set()
    if data.dataset.labels(data.home) or not data.dataset.generate:  # no demo is made just for this
        for source in run.perception.sources.values():
            if cause := source.not_downloaded():
                raise HoipipeError(f"the run's files cannot be told from the others: {cause}")
        files = {path for status in survey(run) for path in status.files}
    if not files:
        raise HoipipeError(
            f"the run with these options (--dataset {data.name} --root {data.home}) has "
            f"nothing in {run.cache}, so --unused would take everything. Give the options of the "
            "run to keep; `--older-than 0` alone takes everything."
        )
    return files


def trained_models(cache: Path) -> list[ArtifactFolder]:
    """Return the folders that hold a model or a checkpoint."""
    return [
        folder for kind in TRAINED for folder in artifact_folders(cache, kind) if folder.finished
    ]


def _with_manifests(paths: Collection[Path]) -> list[Path]:
    return [file for path in paths for file in (manifest_of(path), path)]


def find_garbage(
    cache: Path, kept: Collection[Path] | None, models: Collection[str], days: float
) -> Iterator[Garbage]:
    """Yield leftovers, the named `models`, and finished files older than `days` that are not in `kept`.

    If `kept` is None, the only finished files yielded are the named models'.
    """
    artifacts = list(artifact_folders(cache))
    known_models = {artifact.folder.name for artifact in artifacts if artifact.kind in TRAINED}
    if unknown := set(models) - known_models:
        raise HoipipeError(
            f"{cache} has no model {listing(sorted(unknown))}; `hoipipe gc` lists their keys"
        )
    cutoff = time.time() - days * DAY
    for artifact in artifacts:
        if artifact.leftovers:
            yield Garbage(artifact.folder, artifact.leftovers, "unfinished")
        if artifact.kind in TRAINED:
            if artifact.finished and artifact.folder.name in models:
                yield Garbage(artifact.folder, _with_manifests(artifact.finished), "named")
        elif kept is not None:
            old = [
                path
                for path, manifest in artifact.finished.items()
                if manifest["written"] <= cutoff
            ]
            if unused := [path for path in old if path not in kept]:
                yield Garbage(artifact.folder, _with_manifests(unused), "unused")


def delete_garbage(cache: Path, garbage: list[Garbage]) -> None:
    """Delete the files, keeping new jobs from starting meanwhile. Raise if a job is running."""
    require_locks(cache)
    with exclusive(cache / LEASES, "waiting for another gc"):
        if jobs := running_jobs(cache):
            raise HoipipeError(
                f"{cache} is in use by {counted(jobs, 'running job')}, so nothing was deleted"
            )
        for entry in garbage:
            for path in entry.files:
                # A job may have finished this very file since it was listed.
                if entry.why != "unfinished" or not manifest_of(path).exists():
                    path.unlink(missing_ok=True)
            index.remove(entry.folder)
            if [path.name for path in entry.folder.iterdir()] == [LOCK]:
                (entry.folder / LOCK).unlink()
            with suppress(OSError):
                entry.folder.rmdir()
