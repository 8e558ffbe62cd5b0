"""Running tasks: in this process, or on a cluster that is started when first needed."""

import logging
import random
import resource
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from hoipipe.errors import HoipipeError, counted
from hoipipe.models.runtime.devices import free_gpu, local_gpus, machine_memory, usable_cores
from hoipipe.models.runtime.gpus import explain_out_of_memory, listed_gpus
from hoipipe.pipeline.execution.slurm_options import asks_for_gpu, read_slurm_options
from hoipipe.stages.graph.task import LocalTask, Task

WORKER_BYTES = 4 * 2**30  # SAM is the hungriest of the default networks
FILES_PER_WORKER = 10  # the pipes and sockets that a local one takes in the command's process
SPARE_FILES = 128  # for all else that the command opens
WATCH_SECONDS = 10  # between checks of a cluster that gives no result
# Dask gives a task up at the fourth death of its worker. When workers reach their time limit together,
# it passes a task from one to the next, and may count four at once. So it is sent again after a pause.
RESUBMISSIONS = 2
PAUSE_SECONDS = 5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    """The options for where and how work runs. None of them is part of a cache key."""

    workers: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    slurm: Path | None = None
    shard_size: int | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self.slurm:
            raise HoipipeError("give either --scheduler or --slurm, not both")


class Machines(NamedTuple):
    """The workers and GPUs that work will run on, as far as is known before any is started."""

    workers: int
    gpus: int
    cpu_name: str
    gpu_name: str


def attempt(task: Task) -> Any:
    """Run a task. A `HoipipeError` is returned, not raised, so that no worker prints its traceback."""
    try:
        with explain_out_of_memory("Free it, or set a half precision or a smaller --batch-size."):
            return task()
    except HoipipeError as error:
        # A traceback does not survive the way back from a worker, but a note does.
        error.add_note(f"In its task:\n{traceback.format_exc()}")
        return error


def _on_device(tasks: Iterable[Task], device: str) -> Iterator[tuple[int, Task]]:
    for number, task in enumerate(tasks):
        task.device = device
        yield number, task


def _why_killed(remote: bool) -> str:
    cause = "for lack of memory or at their time limit" if remote else "for lack of memory"
    remedy = "larger or longer jobs" if remote else "fewer --workers"
    return (
        f"workers died again and again on one task, most likely {cause}. "
        f"Finished work is kept; try {remedy}, or a smaller --shard-size."
    )


def _workers_within_file_limit() -> int:
    """Return how many local workers the limit on open files allows."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max((limit - SPARE_FILES) // FILES_PER_WORKER, 1)


def _local_workers() -> int:
    """Return how many workers suit this job's cores, memory and limit on open files."""
    by_memory = max(machine_memory() // WORKER_BYTES, 1)
    return min(usable_cores(), by_memory, _workers_within_file_limit())


def _check_file_limit(workers: int) -> None:
    """Refuse a local cluster that would run out of open files as it starts."""
    most = _workers_within_file_limit()
    if workers > most:
        needed = SPARE_FILES + workers * FILES_PER_WORKER
        raise HoipipeError(
            f"{workers} workers need more open files than this process may have. "
            f"Run `ulimit -n {needed}` first, or pass --workers {most}."
        )


class Executor(ExitStack):
    """The runner of tasks. As a context manager, it stops on exit any cluster that it started."""

    def __init__(self, resources: Resources, cache: Path) -> None:
        super().__init__()
        self.resources = resources
        self.cache = cache
        self.remote = bool(resources.scheduler or resources.slurm)
        self._client: Any = None
        self._client_gpus = 0
        self._watch: Callable[[], None] = lambda: None  # raises if no worker can come any more
        self.has_worked = False
        self.is_forecast = False  # whether all its work was forecast together, as a study's is

    def _scheduler_workers(self) -> list[dict[str, Any]]:
        return list(self._connect(0).scheduler_info(n_workers=-1)["workers"].values())

    @cached_property
    def workers(self) -> int:
        """The number of tasks that run at once on CPUs."""
        if self.resources.scheduler and not self.resources.workers:
            return max(len(self._scheduler_workers()), 1)
        return self.resources.workers or _local_workers()

    def count_gpus(self) -> int:
        """Return how many workers have a usable GPU. Raise if `--device cuda` cannot be met."""
        return self._gpus

    @cached_property
    def _gpus(self) -> int:
        device = self.resources.device
        if device == "cpu":
            return 0
        if config := self.resources.slurm:
            return (
                self.workers if device == "cuda" or asks_for_gpu(read_slurm_options(config)) else 0
            )
        if not self.resources.scheduler:
            count = local_gpus(device)
            return min(count, self.resources.workers or count)
        count = sum("GPU" in worker["resources"] for worker in self._scheduler_workers())
        if device == "cuda" and not count:
            raise HoipipeError(
                "--device cuda, but no worker of the scheduler was started with --resources GPU=1"
            )
        return count

    def machines(self) -> Machines:
        """Describe where work would run, without importing torch or connecting to a scheduler."""
        resources = self.resources
        if resources.scheduler and not self._client:
            workers = resources.workers or 1
            name = f"{counted(workers, 'worker')} of {resources.scheduler}"
            return Machines(workers, workers if resources.device == "cuda" else 0, name, name)
        if self.remote:
            home = resources.scheduler or "SLURM"
            cpu_name = f"{counted(self.workers, 'CPU worker')} of {home}"
            return Machines(
                self.workers, self._gpus, cpu_name, f"{counted(self._gpus, 'GPU')} of {home}"
            )
        names = () if resources.device == "cpu" else listed_gpus()[: resources.workers]
        gpu_name = ", ".join(f"{count} × {name}" for name, count in Counter(names).items())
        cpu_name = f"the CPU ({counted(self.workers, 'worker')})"
        return Machines(self.workers, len(names), cpu_name, gpu_name)

    def _connect(self, gpus: int) -> Any:
        if self._client and gpus > self._client_gpus and not self.remote:
            self.close()  # it was started for work that did not ask about GPUs
            self._client = None
        if not self._client:
            self.callback(random.setstate, random.getstate())  # Dask draws from the caller's
            from hoipipe.pipeline.execution import cluster, slurm_cluster

            if self.resources.scheduler:
                self._client = self.enter_context(cluster.existing(self.resources.scheduler))
            elif self.resources.slurm:
                log.info("submitting %d SLURM jobs, and waiting for the first", self.workers)
                jobs = slurm_cluster.slurm(
                    self.resources.slurm, self.workers, self._gpus > 0, self.cache
                )
                self._client, self._watch = self.enter_context(jobs)
            else:
                workers = max(self.workers, gpus)
                _check_file_limit(workers)
                self._client = self.enter_context(cluster.local(workers, gpus))
            self._client_gpus = gpus
        return self._client

    def runs_in_process(self, parallel: bool, accelerated: bool) -> bool:
        """Return whether tasks that `map` gets with these flags run in this process."""
        if self.remote:
            return False
        gpus = self._gpus if accelerated else 0
        return not parallel or (gpus or self.workers) == 1

    def run(self, task: Task, accelerated: bool, parallel: bool = False) -> Any:
        """Run one task where `map` would, and return its result or raise its error."""
        if isinstance(task, LocalTask):
            self.has_worked = True
            return task()
        ((_, result),) = self.map([task], parallel, accelerated)
        if isinstance(result, HoipipeError):
            raise result
        return result

    def map(
        self, tasks: Iterable[Task], parallel: bool, accelerated: bool
    ) -> Iterator[tuple[int, Any]]:
        """Run tasks, and yield each one's position and its result or `HoipipeError` as it finishes.

        Tasks are drawn only as workers come free, so their data is never all in memory. Without
        `parallel` they start no local cluster. `accelerated` ones take a GPU if there is one.
        """
        self.has_worked = True
        gpus = self._gpus if accelerated else 0
        numbered = _on_device(tasks, "cuda" if gpus else "cpu")
        # This process shares the first GPU with a local cluster's first worker.
        if self.runs_in_process(parallel, accelerated):
            if gpus and self._client:
                self._client.run(free_gpu)
            for number, task in numbered:
                yield number, attempt(task)
        else:
            if gpus and not self.remote:
                free_gpu()
            yield from self._map_on_cluster(numbered, gpus)

    def _map_on_cluster(
        self, numbered: Iterator[tuple[int, Task]], gpus: int
    ) -> Iterator[tuple[int, Any]]:
        client = self._connect(gpus)
        from distributed import KilledWorker

        if self.resources.scheduler and not self._scheduler_workers():
            log.info("waiting for a worker to join %s", self.resources.scheduler)
        running: dict[Any, tuple[int, Task]] = {}
        done: SimpleQueue[Any] = SimpleQueue()
        losses: Counter[int] = Counter()

        def submit(tasks: Iterable[tuple[int, Task]]) -> None:
            for number, task in tasks:
                future = client.submit(
                    attempt, task, pure=False, resources={"GPU": 1} if gpus else None
                )
                running[future] = number, task
                future.add_done_callback(done.put)

        def next_done() -> Any:
            while True:
                with suppress(Empty):
                    return done.get(timeout=WATCH_SECONDS)
                self._watch()

        tasks_per_worker = 2 if self.remote else 1  # a distant worker has its next one waiting
        submit(islice(numbered, tasks_per_worker * (gpus or self.workers)))
        while running:
            future = next_done()
            number, task = running.pop(future)
            try:
                result = future.result()
            except KilledWorker:
                losses[number] += 1
                if self.remote and losses[number] <= RESUBMISSIONS:
                    time.sleep(PAUSE_SECONDS)
                    submit([(number, task)])
                    continue
                result = HoipipeError(_why_killed(self.remote))
            submit(islice(numbered, 1))
            yield number, result
