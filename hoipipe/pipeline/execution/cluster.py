"""Starting a local Dask cluster, or connecting to a running one.

A cluster that hoipipe starts uses TLS, with keys made for the run.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec

import dask
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from hoipipe.errors import HoipipeError

GPU = "GPU"  # the name of the Dask resource that a worker with a GPU has
LOOPBACK = "127.0.0.1"
# Dask always opens an HTTP port beside each process. These have no pages, and stay on loopback.
NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
# Dask would keep its last thousand messages, and with them every shard's labels.
FORGETFUL = {"distributed.admin.low-level-log-length": 0}
CONFIG: dict[str, object] = {
    **FORGETFUL,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.worker-ttl": None,
    # Dask's watch on itself would take a twentieth of a small machine.
    "distributed.admin.system-monitor.interval": "1m",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.large-graph-warning-threshold": "1GB",
}
SET_BY_DASK = ("PYTHONHASHSEED", "__DASK_PARENT_PID")  # besides those that its config lists
CONNECT_SECONDS = 20
# A terminal sends Ctrl-C to the workers too, but it is the command that stops them.
IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"


@contextmanager
def _spawning() -> Iterator[None]:
    """Let Dask start processes without rerunning the caller's script or changing its environment.

    A spawned process runs the main script again, unless that is a package's `__main__`. And Dask sets
    its workers' thread limits in the environment of this process.
    """
    main = sys.modules["__main__"]
    spec = main.__spec__
    names = (*SET_BY_DASK, *dask.config.get("distributed.nanny.pre-spawn-environ"))
    environment = {name: os.environ.get(name) for name in names}
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
        for name, value in environment.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def closing_client(cluster: SpecCluster) -> Iterator[Client]:
    """Yield a client of the cluster, and close both afterwards."""
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@contextmanager
def local(workers: int, gpus: int) -> Iterator[Client]:
    """Start single-threaded workers here, and yield their client. The first `gpus` see one GPU each."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",") if visible else [str(number) for number in range(gpus)]
    security = Security.temporary()
    common_options = {"host": LOOPBACK, "protocol": "tls://", "security": security, **NO_DASHBOARD}
    with (
        dask.config.set(CONFIG),
        _spawning(),
        tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch,
    ):
        worker_specs = {}
        for number in range(workers):
            has_gpu = number < gpus
            worker_options = {
                "nthreads": 1,
                "preload": [IGNORE_CTRL_C],
                "memory_limit": 0,
                "local_directory": scratch,
                "silence_logs": logging.CRITICAL,
                "resources": {GPU: 1} if has_gpu else {},
                "env": {"CUDA_VISIBLE_DEVICES": devices[number] if has_gpu else ""},
            }
            worker_specs[number] = {"cls": Nanny, "options": common_options | worker_options}
        cluster = SpecCluster(
            workers=worker_specs,
            scheduler={"cls": Scheduler, "options": common_options | {"port": 0}},
            security=security,
            silence_logs=logging.CRITICAL,
        )
        with closing_client(cluster) as client:
            client.wait_for_workers(workers)
            yield client


@contextmanager
def existing(scheduler: str) -> Iterator[Client]:
    """Yield a client of a running cluster, given its scheduler's address or file.

    TLS keys come from Dask's own configuration.
    """
    by_file = os.path.isfile(scheduler)
    if not by_file and ":" not in scheduler:
        raise HoipipeError(f"--scheduler {scheduler} is neither a scheduler file nor an address")
    target = {"scheduler_file": scheduler} if by_file else {"address": scheduler}
    try:
        with dask.config.set(FORGETFUL):
            client = Client(**target, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise HoipipeError(f"--scheduler {scheduler} cannot be reached: {error}") from None
    with client:
        yield client
