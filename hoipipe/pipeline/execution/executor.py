"""Running tasks: in this process, or on a cluster that is started when first needed."""

import logging
import os
import random
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError
from hoipipe.models.devices import count_gpus
from hoipipe.pipeline.execution.resources import Resources
from hoipipe.stages.graph.task import LocalTask, Task

WORKER_BYTES = 4 * 2**30  # SAM is the hungriest of the default networks
log = logging.getLogger(__name__)


def attempt(task: Task) -> Any:
    """A user's mistake comes back as a value, so that no worker prints a traceback for it."""
    try:
        return task()
    except HoipipeError as error:
        # A traceback does not survive the way back from a worker, but a note does.
        error.add_note(f"In its task:\n{traceback.format_exc()}")
        return error


def _on_device(tasks: Iterable[Task], device: str) -> Iterator[tuple[int, Task]]:
    for number, task in enumerate(tasks):
        task.device = device
        yield number, task


def _local_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(min(cores or 1, memory // WORKER_BYTES), 1)


class Executor(ExitStack):
    """Runs tasks. As a context manager, it stops at its end any cluster that it started."""

    def __init__(self, resources: Resources, cache: Path) -> None:
        super().__init__()
        self.resources = resources
        self.cache = cache
        self.remote = bool(resources.scheduler or resources.slurm)
        self._client: Any = None
        self._client_gpus = 0
        self.has_worked = False

    def _scheduler_workers(self) -> list[dict[str, Any]]:
        return list(self._connect(0).scheduler_info(n_workers=-1)["workers"].values())

    @cached_property
    def workers(self) -> int:
        """How many tasks run at once on CPUs."""
        if self.resources.scheduler and not self.resources.workers:
            return max(len(self._scheduler_workers()), 1)
        return self.resources.workers or _local_workers()

    @cached_property
    def gpus(self) -> int:
        """How many workers have a GPU that may be used."""
        device = self.resources.device
        if device == "cpu" or self.resources.slurm:
            return self.workers if device == "cuda" else 0
        if self.resources.scheduler:
            count = sum("GPU" in worker["resources"] for worker in self._scheduler_workers())
            lack = "no worker of the scheduler was started with --resources GPU=1"
        else:
            count = count_gpus()
            lack = "torch finds no GPU on this machine"
            count = min(count, self.resources.workers or count)
        if device == "cuda" and not count:
            raise HoipipeError(f"--device cuda, but {lack}")
        return count

    def _connect(self, gpus: int) -> Any:
        if self._client and gpus > self._client_gpus and not self.remote:
            self.close()  # it was started for work that did not ask about GPUs
            self._client = None
        if not self._client:
            self.callback(random.setstate, random.getstate())  # Dask draws from the caller's
            from hoipipe.pipeline.execution import cluster

            if self.resources.scheduler:
                started = cluster.existing(self.resources.scheduler)
            elif self.resources.slurm:
                log.info("submitting %d SLURM jobs, and waiting for the first", self.workers)
                started = cluster.slurm(
                    self.resources.slurm, self.workers, self.gpus > 0, self.cache
                )
            else:
                started = cluster.local(max(self.workers, gpus), gpus)
            self._client = self.enter_context(started)
            self._client_gpus = gpus
        return self._client

    def run(self, task: Task, accelerated: bool) -> None:
        """Run one task, and raise its error."""
        if isinstance(task, LocalTask):
            self.has_worked = True
            task()
            return
        for _, result in self.map([task], side_by_side=False, accelerated=accelerated):
            if isinstance(result, HoipipeError):
                raise result

    def map(
        self, tasks: Iterable[Task], side_by_side: bool, accelerated: bool
    ) -> Iterator[tuple[int, Any]]:
        """Each task's position and its result or `HoipipeError`, as they finish.

        Tasks are drawn only as workers come free, so their data is never all in memory. Without
        `side_by_side` they start no local cluster. `accelerated` ones take a GPU if there is one.
        """
        self.has_worked = True
        gpus = self.gpus if accelerated else 0
        numbered = _on_device(tasks, "cuda" if gpus else "cpu")
        if self.remote or (side_by_side and (gpus or self.workers) > 1):
            yield from self._map_on_cluster(numbered, gpus)
        else:
            for number, task in numbered:
                yield number, attempt(task)

    def _map_on_cluster(
        self, numbered: Iterator[tuple[int, Task]], gpus: int
    ) -> Iterator[tuple[int, Any]]:
        client = self._connect(gpus)
        from distributed import KilledWorker, as_completed

        if self.resources.scheduler and not self._scheduler_workers():
            log.info("waiting for a worker to join %s", self.resources.scheduler)
        running = as_completed(loop=client.loop)
        numbers = {}

        def submit(count: int) -> None:
            for number, task in islice(numbered, count):
                future = client.submit(
                    attempt, task, pure=False, resources={"GPU": 1} if gpus else None
                )
                numbers[future.key] = number
                running.add(future)

        tasks_per_worker = 2 if self.remote else 1  # a distant worker has its next one waiting
        submit(tasks_per_worker * (gpus or self.workers))
        for future in running:
            try:
                result = future.result()
            except KilledWorker:
                result = HoipipeError(
                    "workers died again and again on one task, most likely for lack of memory. "
                    "Finished work is kept; try fewer --workers or a smaller --shard-size."
                )
            submit(1)
            yield numbers.pop(future.key), result
