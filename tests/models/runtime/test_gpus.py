"""A GPU that torch cannot use is an error with its remedy, and never a silent run on the CPU."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hoipipe.models.roi_align import crop
from hoipipe.models.runtime import gpus
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.models.runtime.process import restore_torch_state
from tests.helpers.gpus import SimulatedGpu

CHECKOUT = Path(__file__).parents[3]


class FakeDriver:
    """NVIDIA's library, with a V100 and CUDA 12.2."""

    def __init__(self, status=0):
        def fill(place, value):
            place._obj.value = value

        self.cuInit = lambda _: status
        self.cuDriverGetVersion = lambda place: fill(place, 12020)
        self.cuDeviceGetCount = lambda place: fill(place, int(not status))
        self.cuDeviceGetName = lambda name, *_: setattr(name, "value", b"Tesla V100")


@pytest.fixture
def install(monkeypatch):
    def driver(status=0, built_for="13.0", **answers):
        load = ctypes.CDLL

        def library(name, *arguments, **options):
            return (
                FakeDriver(status) if name == "libcuda.so.1" else load(name, *arguments, **options)
            )

        monkeypatch.setattr(ctypes, "CDLL", library)
        monkeypatch.setattr(torch.version, "cuda", built_for)
        for name, answer in ({"is_available": False} | answers).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return driver


NO_KERNELS = {
    "is_available": True,
    "device_count": 1,
    "get_device_name": "Tesla V100",
    "get_device_capability": (7, 0),
    "get_arch_list": ["sm_75", "sm_90a", "compute_120"],
}


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({}, "Tesla V100: this torch needs a driver for CUDA 13.0, and the driver has CUDA 12.2"),
        ({"built_for": None}, "built without CUDA; reinstall torch"),
        ({"status": 803}, "its driver does not start (CUDA error 803)"),
        (
            NO_KERNELS,
            "no kernels for it; reinstall torch and torchvision in a build for compute capability 7.0",
        ),
    ],
)
def test_an_unusable_gpu_is_refused_before_any_work(untrained, install, machine, words):
    install(**machine)
    message = untrained("extract", fails=True).stderr
    assert words in message
    assert "--device cpu" in message
    assert not untrained.files()
    assert "On the CPU (1 worker)" in untrained("extract", "--device", "cpu").stderr


def test_a_driver_with_no_gpu_is_a_cpu_machine(untrained, install):
    install(status=gpus.NO_DEVICE)
    assert "On the CPU" in untrained("extract").stderr


def test_status_names_the_gpu_without_asking_torch(untrained, install):
    install()
    assert (
        json.loads(untrained("status", "--json").stdout)["forecast"]["device"] == "1 × Tesla V100"
    )


@pytest.mark.parametrize(
    ("capability", "runs"), [((8, 9), True), ((7, 0), False), ((10, 0), False), ((13, 1), True)]
)
def test_kernels_run_on_later_minor_versions_and_as_ptx(capability, runs):
    assert gpus._has_kernels(capability, ["sm_75", "sm_86", "sm_90a", "compute_120"]) == runs


@pytest.mark.parametrize(
    ("listed", "build"), [("GPU 0: NVIDIA H100", "cuda"), ("No devices", "cpu")]
)
def test_detectron2_is_installed_in_the_build_that_suits_the_machine(tmp_path, listed, build):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {listed}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:/usr/bin:/bin"}
    command = ["make", "--dry-run", "--always-make", "setup-detectron2"]
    printed = subprocess.check_output(command, cwd=CHECKOUT, env=environment, text=True)
    assert f"'detectron2=*={build}*' 'pytorch=*={build}*'" in printed


def crop_one_cell(width):
    values = torch.ones(3, width, 4, device="cuda", requires_grad=True)
    boxes = torch.ones(2, 4, device="cuda") * torch.arange(4, device="cuda") / 4
    return crop(values, boxes, rows=1, columns=1).sum()


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="torch compiles nothing")
def test_a_gradient_needs_no_compiler_and_a_caller_gets_triton_back():
    with SimulatedGpu().active():
        with restore_torch_state():
            prepare_process("cuda")
            crop_one_cell(width=5).backward()
        with pytest.raises(AssertionError, match="needs Triton"):
            crop_one_cell(width=5).backward()


def test_a_map_of_one_column_needs_no_compiler_even_in_a_callers_process(gpu):
    with gpu.active():
        assert crop_one_cell(width=1).item() == pytest.approx(8)


def test_other_errors_are_not_taken_for_a_full_gpu():
    assert not gpus.is_out_of_memory(RuntimeError("CUDA error: device-side assert triggered"))
    assert not gpus.is_out_of_memory(RuntimeError("DefaultCPUAllocator: can't allocate memory"))
