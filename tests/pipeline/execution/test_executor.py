import gc
import os
import resource
from dataclasses import dataclass
from pathlib import Path

import pytest

from hoipipe.errors import HoipipeError
from hoipipe.models.runtime.process import loaded_once
from hoipipe.pipeline.execution import cluster, executor
from hoipipe.pipeline.execution.executor import Executor, Resources


@dataclass
class Double:
    number: int
    device: str = "cpu"

    def __call__(self):
        return 2 * self.number


def test_a_cluster_keeps_no_finished_task(tmp_path):
    with Executor(Resources(workers=2), tmp_path) as runner:
        results = dict(runner.map(map(Double, range(60)), parallel=True, accelerated=False))
        gc.collect()
        kept = sum(type(value) is Double for value in gc.get_objects())
    assert results == {number: 2 * number for number in range(60)}
    assert kept < 20


@dataclass
class Dying:
    """A task that kills its worker `deaths` times, as when jobs reach their time limit together."""

    log: Path
    deaths: int
    device: str = "cpu"

    def __call__(self):
        if len(self.log.read_text()) < self.deaths:
            self.log.write_text(self.log.read_text() + "x")
            os._exit(1)
        return "done"


def test_a_task_outlives_a_wave_of_dying_workers_but_not_their_endless_deaths(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(executor, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(executor, "RESUBMISSIONS", 1)
    monkeypatch.setitem(cluster.CONFIG, "distributed.scheduler.allowed-failures", 0)
    log = tmp_path / "deaths"
    with Executor(Resources(workers=1), tmp_path) as runner:
        runner.remote = True
        log.write_text("")
        assert runner.run(Dying(log, 1), accelerated=False) == "done"
        with pytest.raises(HoipipeError, match="at their time limit"):
            runner.run(Dying(log, 9), accelerated=False)
    assert log.read_text() == "xxx"


def test_the_workers_of_a_large_host_fit_in_its_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "usable_cores", lambda: 224)
    monkeypatch.setattr(executor, "machine_memory", lambda: 2**41)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 4096))
    assert Executor(Resources(), tmp_path).workers == 89
    with (
        Executor(Resources(workers=90), tmp_path) as runner,
        pytest.raises(HoipipeError, match=r"ulimit -n 1028.*--workers 89"),
    ):
        runner.run(Double(1), accelerated=False, parallel=True)


@dataclass
class Network:
    """A stand-in network whose `file` exists for as long as it is loaded."""

    file: Path

    def __post_init__(self):
        self.file.touch()

    def __del__(self):
        self.file.unlink(missing_ok=True)


@dataclass
class Loading:
    """A task that loads a network, and returns the names of all that are loaded in any process."""

    file: Path
    device: str = "cpu"

    def __call__(self):
        loaded_once(self.file, lambda: Network(self.file))
        return [path.name for path in self.file.parent.iterdir()]


def test_the_command_and_its_workers_free_a_gpu_for_each_other(tmp_path):
    with Executor(Resources(workers=2), tmp_path) as runner:
        runner._gpus = 2
        for name, on_worker in (("detector", True), ("head", False), ("scorer", True)):
            loaded = runner.run(Loading(tmp_path / name), accelerated=True, parallel=on_worker)
            assert loaded == [name]
