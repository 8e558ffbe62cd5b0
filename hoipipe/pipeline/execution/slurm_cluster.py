"""A Dask cluster with a SLURM job per worker."""

import logging
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, SchedulerPlugin, Status

from hoipipe.errors import HoipipeError, listing, reading
from hoipipe.models.perception.network import require
from hoipipe.pipeline.execution.cluster import CONFIG, GPU, LOOPBACK, NO_DASHBOARD, closing_client
from hoipipe.pipeline.execution.slurm_options import asks_for_gpu, read_slurm_options

GPU_JOB = {"job_cpu": 8, "memory": "32GB"}  # the cores decode images for the GPU


def _ask_slurm(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _slurm_has_gpus(queue: str | None) -> bool:
    """Return whether a node of the queue, or with no queue any node, has a GPU."""
    partition = [f"--partition={queue}"] if queue else []
    return "gpu" in _ask_slurm("sinfo", "--noheader", "--format=%G", *partition).stdout


class JobWatch(SchedulerPlugin):
    """A watch for jobs that all end before their workers connect, for which Dask would wait for ever."""

    def __init__(self, cluster: Any, logs: str) -> None:
        self.cluster = cluster
        self.logs = logs
        self.connected: set[str] = set()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.connected.add(scheduler.workers[worker].name)

    def _log_tail(self, job: str) -> str:
        texts = [
            path.read_text("utf-8", "replace") for path in Path(self.logs).glob(f"*-{job}.err")
        ]
        return "".join(f"\n  {line}" for text in texts for line in text.splitlines()[-5:])

    def check(self) -> None:
        """Raise if no worker has connected, and none of the jobs is still queued or running."""
        jobs = {name: job.job_id for name, job in dict(self.cluster.workers).items()}
        if not jobs or not self.connected.isdisjoint(jobs):
            return
        queue = _ask_slurm("squeue", "--noheader", "--me", "--format=%i")
        if not queue.returncode and set(queue.stdout.split()).isdisjoint(jobs.values()):
            numbers = [number for number in jobs.values() if number]
            if not numbers:
                raise HoipipeError("SLURM refuses further jobs. Finished work is kept.")
            raise HoipipeError(
                f"the SLURM jobs {listing(numbers)} ended before their workers connected. "
                f"Their logs are in {self.logs}.{self._log_tail(numbers[0])}"
            )


def _submit(cluster: Any, workers: int, config: Path) -> None:
    """Submit the first jobs, and wait for SLURM's answer. While it adapts, Dask only logs a refusal."""

    async def submitted() -> None:
        cluster.scale(workers)
        await cluster

    try:
        cluster.sync(submitted)
    except RuntimeError as error:
        cause = str(error).rpartition("stderr:")[2].strip()
        raise HoipipeError(f"{config}: SLURM refuses its jobs: {cause}") from error


@contextmanager
def slurm(
    config: Path, workers: int, gpu: bool, cache: Path
) -> Iterator[tuple[Client, Callable[[], None]]]:
    """Submit the jobs, and yield a client, with a function that raises once no worker can come."""
    require("dask_jobqueue")
    from dask_jobqueue import SLURMCluster

    options = read_slurm_options(config)
    if not shutil.which("sbatch"):
        raise HoipipeError("--slurm needs SLURM's sbatch, which is not on this machine's PATH")
    directives = list(options.get("job_extra_directives", []))
    if gpu and not asks_for_gpu(options):
        if not _slurm_has_gpus(options.get("queue")):
            raise HoipipeError(f"--device cuda, but the queue of {config} has no node with a GPU")
        directives.append("--gres=gpu:1")
    arguments = ["--no-dashboard", f"--dashboard-address={LOOPBACK}:0", "--memory-limit=0"]
    if gpu:
        arguments.append(f"--resources={GPU}=1")
    cache.mkdir(parents=True, exist_ok=True)
    defaults = {"memory": "8GB", "walltime": "04:00:00", "log_directory": str(cache / "logs")}
    fixed = {
        "cores": 1,
        "processes": 1,
        "nanny": False,
        "security": True,
        "shared_temp_directory": str(cache),  # for the keys, which only their owner can read
        "silence_logs": logging.CRITICAL,
        "job_extra_directives": directives,
        "worker_extra_args": arguments + options.get("worker_extra_args", []),
        "scheduler_options": options.get("scheduler_options", {}) | NO_DASHBOARD,
    }
    options = defaults | (GPU_JOB if gpu else {}) | options | fixed
    with dask.config.set(CONFIG):
        with reading(config, "options of dask-jobqueue's SLURMCluster"):
            cluster = SLURMCluster(**options)
        with closing_client(cluster) as client:
            watch = JobWatch(cluster, str(options["log_directory"]))
            cluster.scheduler.add_plugin(watch)
            try:
                _submit(cluster, workers, config)
                # Adapting replaces the jobs that reach their time limit.
                cluster.adapt(minimum=workers, maximum=workers)
                yield client, watch.check
            finally:
                # Dask cancels the jobs, but fails on the status of any that an error still refers to.
                for job in list(cluster.workers.values()):
                    job.status = Status.closing
