"""`--slurm` and `submit.sh` against stand-ins for SLURM's commands. The slow tests use the real ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hoipipe.pipeline.execution import executor

SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Fake SLURM commands. Jobs count from 1 and end at once; `submitted` logs their scripts."""
    folder = tmp_path / "bin"
    folder.mkdir()

    def define(name, body):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)

    submitted = tmp_path / "submitted"
    # As the real one does, it reads its script to the end: from a file, or else from its input.
    read_script = 'if [ -f "$1" ]; then cat "$1"; else cat; fi'
    define("sbatch", f'{{ echo "JOB $*"; {read_script}; }} >>{submitted}; grep -c ^JOB {submitted}')
    define("squeue", "")
    define("scancel", "")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr(executor, "WATCH_SECONDS", 0.1)
    return define


def config(project, text=""):
    path = project.folder / "slurm.toml"
    path.write_text(f'interface = "lo"\n{text}')
    return "--slurm", path


def test_a_job_that_dies_before_it_connects_ends_the_run_with_its_last_words(untrained, commands):
    (untrained.cache / "logs").mkdir(parents=True)
    (untrained.cache / "logs/dask-worker-1.err").write_text("python: not found\n")
    message = untrained("detect", *config(untrained), fails=True).stderr
    assert "jobs 1 ended" in message
    assert "python: not found" in message


def test_a_refused_job_is_an_error(untrained, commands):
    commands("sbatch", "echo invalid partition >&2; exit 1")
    assert "jobs: invalid partition" in untrained("detect", *config(untrained), fails=True).stderr


@pytest.mark.parametrize(
    ("directive", "has_gpu"),
    [("--gres=gpu:h100:1", True), ("-G 1", True), ("--qos=gpu-free", False)],
)
def test_a_gpu_that_the_file_asks_for_is_used_and_gets_cores(
    untrained, commands, tmp_path, directive, has_gpu
):
    options = config(untrained, f'job_extra_directives = ["{directive}"]')
    printed = untrained("extract", *options, fails=True).stderr
    script = (tmp_path / "submitted").read_text()
    assert ("On 1 GPU of SLURM" in printed) == ("--resources=GPU=1" in script) == has_gpu
    assert f"--cpus-per-task={8 if has_gpu else 1}" in script
    assert script.count("--gres") == directive.count("--gres")


def test_submit_asks_for_cores_beside_a_gpu(untrained, commands, tmp_path):
    variables = {
        "GPU_OPTIONS": "--gres=gpu:1",
        "HOIPIPE": str(Path(sys.executable).with_name("hoipipe")),
    }
    command = [SCRIPTS / "submit.sh", *map(str, untrained.options(0))]
    subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, check=True, capture_output=True
    )
    jobs = (tmp_path / "submitted").read_text().split("JOB ")[1:]
    assert all("\nexec " in job for job in jobs)
    assert ["--cpus-per-task=8" in job for job in jobs] == [True, True, True, False]
