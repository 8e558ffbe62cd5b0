"""Freeing space in a cache."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hoipipe.cache import index
from hoipipe.cache.artifact import manifest_of
from hoipipe.cache.inventory import artifact_folders
from hoipipe.cache.locks import LEASES, LOCK, exclusive, require_locks, running_jobs
from hoipipe.errors import HoipipeError, listing
from hoipipe.pipeline.experiment import Experiment
from hoipipe.pipeline.housekeeping.status import survey

TRAINED = ("models", "checkpoints")
DAY = 86_400


@dataclass(frozen=True)
class Garbage:
    folder: Path
    files: list[Path]  # each manifest comes before its data, so no half-deleted file is served
    why: str


def files_in_use(run: Experiment) -> set[Path]:
    """The files of a run. One that has none is refused: its options are most likely not those meant."""
    data, files = run.data, set()
    if data.dataset.labels(data.home) or not data.dataset.generate:  # no demo is made just for this
        for network in run.graph.networks.values():
            if network.absent:
                raise HoipipeError(
                    f"the run's files cannot be told from the others: {network.absent}"
                )
        files = {path for line in survey(run) for path in line.files}
    if not files:
        raise HoipipeError(
            f"the run with these options (--dataset {run.data.name} --root {run.data.home}) has "
            f"nothing in {run.cache}, so --unused would take everything. Give the options of the "
            "run to keep; `--older-than 0` alone takes everything."
        )
    return files


def find_garbage(
    cache: Path, kept: Collection[Path] | None, models: Collection[str], days: float
) -> Iterator[Garbage]:
    """Leftovers, the named models, and finished files older than `days` that are not in `kept`.

    With `kept` None, no finished file but the named models' is garbage.
    """
    everything = list(artifact_folders(cache))
    if unknown := set(models) - {h.folder.name for h in everything if h.kind in TRAINED}:
        raise HoipipeError(
            f"{cache} has no model {listing(sorted(unknown))}; `hoipipe gc` lists their keys"
        )
    for holding in everything:
        if holding.leftovers:
            yield Garbage(holding.folder, holding.leftovers, "unfinished")
        if holding.kind in TRAINED:
            unused, why = list(holding.finished) * (holding.folder.name in models), "named"
        else:
            old = [
                p for p, m in holding.finished.items() if time.time() - m["written"] >= days * DAY
            ]
            unused, why = [path for path in old if kept is not None and path not in kept], "unused"
        if unused:
            yield Garbage(
                holding.folder, [f for path in unused for f in (manifest_of(path), path)], why
            )


def collect(cache: Path, garbage: list[Garbage]) -> None:
    """While this runs, no job starts. While any job runs, nothing is deleted."""
    require_locks(cache)
    with exclusive(cache / LEASES, "waiting for another gc"):
        if jobs := running_jobs(cache):
            raise HoipipeError(
                f"{jobs} running job{'s use' if jobs > 1 else ' uses'} {cache}, so nothing was deleted"
            )
        for heap in garbage:
            for path in heap.files:
                # A job may have finished this very file since it was listed.
                if heap.why != "unfinished" or not manifest_of(path).exists():
                    path.unlink(missing_ok=True)
            index.remove(heap.folder)
            if [path.name for path in heap.folder.iterdir()] == [LOCK]:
                (heap.folder / LOCK).unlink()
            with suppress(OSError):
                heap.folder.rmdir()
