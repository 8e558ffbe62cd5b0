"""Whole processes, on loopback: every way to run, and every way to be killed, gives one result."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers.plugin_code import edit, example_head
from tests.helpers.project import sets

SCRIPTS, BIN = Path(__file__).parents[3] / "scripts", Path(sys.executable).parent
SMALL_SHARDS = ("--shard-size", "2")


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


@contextmanager
def started(*command):
    """Start a command as a terminal does: in its own process group, and heeding Ctrl-C."""
    process = subprocess.Popen(
        list(map(str, command)),
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stderr.close()
        process.wait()


def evaluating(project, *arguments, workers=2):
    return started(
        BIN / "hoipipe", "evaluate", *project.options(workers), *SMALL_SHARDS, *arguments
    )


def succeeds(process):
    errors = process.communicate(timeout=600)[1]
    assert process.returncode == 0, errors
    assert "Traceback" not in errors


def complete(project, finished, *arguments):
    assert project.rebuilt(*arguments) == set()
    assert project.predictions(*arguments) == finished.expected


def living(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return list(filter(alive, processes))


def listening(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return [
        c.laddr for member in family for c in member.net_connections("inet") if c.status == "LISTEN"
    ]


def test_the_local_cluster_stays_on_loopback_and_survives_a_killed_worker(finished, untrained):
    with evaluating(untrained) as process:
        wait_for(lambda: any(name.startswith("crops") for name in untrained.files()))
        assert {address.ip for address in listening(process)} == {"127.0.0.1"}
        max(
            psutil.Process(process.pid).children(), key=lambda child: child.memory_info().rss
        ).kill()
        succeeds(process)
    complete(untrained, finished)


def test_job_array_slices(finished, untrained):
    for stage in ("extract", "score"):
        for index in (2, 0, 1):
            untrained(stage, "--shard", f"{index}/3")
    assert untrained.rebuilt() == {"regrouping", "predictions", "metrics"}
    complete(untrained, finished)


def test_an_existing_scheduler(finished, untrained):
    file, local = (
        untrained.folder / "scheduler.json",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    with (
        started(BIN / "dask", "scheduler", "--port", 0, "--scheduler-file", file, *local),
        started(BIN / "dask", "worker", "--nthreads", 1, "--scheduler-file", file, *local),
    ):
        wait_for(lambda: file.exists() and file.stat().st_size)
        assert (
            "--resources GPU=1"
            in untrained("detect", "--scheduler", file, "--device", "cuda", fails=True).stderr
        )
        untrained("evaluate", "--scheduler", file)
        complete(untrained, finished)

        # A worker that outlives a run gets a user's head as it is at each run.
        path, head = example_head(untrained.folder)
        here = untrained.copy(untrained.folder.with_name("here"))
        assert untrained.scores("--scheduler", file, *sets(head)) == here.scores(*sets(head))
        edit(path, "return self.actions(hidden)", "return 1 / 0")
        printed = untrained("train", "--scheduler", file, *sets(head), fails=True).stderr
        assert "in forward\n    return 1 / 0" in printed


def test_ctrl_c_leaves_no_process(finished, untrained):
    with evaluating(untrained) as process:
        wait_for(untrained.files)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
        assert (process.returncode, "Traceback" in errors) == (130, False), errors
        assert children
        wait_for(lambda: not living(children), 10)
    assert untrained.predictions() == finished.expected


def test_workers_ignore_the_working_directory(untrained, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    with started(BIN / "hoipipe", "extract", *untrained.options(2), *SMALL_SHARDS) as process:
        succeeds(process)
    assert "maps" not in untrained.rebuilt()


def test_two_runs_at_once(finished, untrained):
    with evaluating(untrained, workers=1) as first, evaluating(untrained, workers=1) as second:
        succeeds(first)
        succeeds(second)
    assert sum(name.startswith("models") for name in untrained.files()) == 1
    complete(untrained, finished)


@pytest.mark.slow
def test_sigkill_at_twenty_random_moments(trained, untrained):
    longer, draw, resumed = sets("train.epochs=250"), random.Random(0), 0
    for _ in range(20):
        before = {
            name: time
            for name, time in untrained.files().items()
            if not name.startswith("checkpoints")
        }
        seen, wanted = untrained.files().items(), draw.randint(1, 24)
        with evaluating(untrained, *longer, workers=draw.choice([1, 1, 2])) as process:

            def due(process=process, seen=seen, wanted=wanted):
                new = [name for name, _ in untrained.files().items() - seen]
                return (
                    len(new) >= wanted
                    or any("checkpoints" in name for name in new)
                    or process.poll() is not None
                )

            wait_for(due)
            time.sleep(
                draw.uniform(0, 2.5)
                if any("checkpoints" in name for name in untrained.files())
                else draw.random() / 20
            )
            assert process.poll() is None, "the run ended before the twentieth kill"
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            wait_for(lambda children=children: not living(children), 30)
            resumed += "resuming training" in process.communicate()[1]
        assert before.items() <= untrained.files().items()
    assert resumed >= 3
    assert untrained.predictions(*longer) == trained.predictions(*longer)


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    if not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin") or os.geteuid():
        pytest.skip("needs root, and Debian's slurm-wlm and munge")
    home = tmp_path_factory.mktemp("slurm")
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    try:
        subprocess.run([SCRIPTS / "local-slurm.sh", "start", home], check=True)
        yield
    finally:
        subprocess.run([SCRIPTS / "local-slurm.sh", "stop", home], check=True)


def queued():
    return subprocess.check_output(["squeue", "--noheader"]).strip()


@pytest.mark.slow
def test_slurm_through_dask_jobqueue(finished, untrained, slurm):
    config = untrained.folder / "slurm.toml"
    config.write_text('interface = "lo"\nmemory = "4GB"\n')
    assert (
        "no node with a GPU"
        in untrained("detect", "--slurm", config, "--device", "cuda", fails=True).stderr
    )
    with evaluating(untrained, "--slurm", config) as process:
        wait_for(untrained.files)
        assert {address.ip for address in listening(process)} == {"127.0.0.1"}
        assert any(
            "tls://127.0.0.1" in log.read_text() for log in untrained.cache.glob("logs/*.err")
        )
        succeeds(process)
    wait_for(lambda: not queued(), 60)
    complete(untrained, finished)

    _, head = example_head(untrained.folder)
    here = untrained.copy(untrained.folder.with_name("here"))
    assert untrained.scores("--slurm", config, *sets(head)) == here.scores(*sets(head))


@pytest.mark.slow
def test_a_chain_of_sbatch_jobs(finished, tmp_path, slurm):
    project = finished.copy(tmp_path / "a 'b' $c", cache=False)
    environment = os.environ | {"SHARDS": "2", "HOIPIPE": str(BIN / "hoipipe")}
    subprocess.run(
        [SCRIPTS / "submit.sh", *map(str, project.options(0))],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    wait_for(lambda: not queued(), 600)
    assert "role, scenario 1" in next(tmp_path.glob("logs/evaluate-*.log")).read_text()
    complete(project, finished)
