"""Counting the usable cores, memory and GPUs, and setting a process up for repeatable results."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from hoipipe.data.images.image_facts import ignore_image_warnings
from hoipipe.errors import HoipipeError
from hoipipe.models.runtime.gpus import empty_gpu_cache, may_have_gpu, usable_gpus
from hoipipe.models.runtime.process import tune_allocator, undo_stack, unload

PROCESS_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and its ancestors, whose limits all apply."""
    lines = PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        # Version 1 has a tree per controller. Version 2 has one for all, and names none.
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in `files`, for each control group that sets a limit there."""
    for folder in _cgroup_folders(controller):
        with suppress(OSError, ValueError):  # no limit is no file, `max` or -1
            numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def usable_cores() -> int:
    """Return how many cores this process may use, within any limit of a container or SLURM job."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_cgroup_limits("cpu", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def machine_memory() -> int:
    """Return how many bytes this process may use, within any limit of a container or SLURM job."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [limit for name in files for (limit,) in _cgroup_limits("memory", name)]
    return min([installed, *limits])


def _tune_own_process() -> None:
    if not undo_stack():
        tune_allocator()
        ignore_image_warnings()


def count_gpus() -> int:
    """Return the number of GPUs that torch can use. Import torch only if the machine may have one."""
    if not may_have_gpu():
        return 0
    _tune_own_process()
    return len(usable_gpus())


def local_gpus(device: str) -> int:
    """Return how many of this machine's GPUs `--device` allows. Raise if it is `cuda` and none exists."""
    count = 0 if device == "cpu" else count_gpus()
    if device == "cuda" and not count:
        raise HoipipeError("--device cuda, but torch finds no GPU on this machine")
    return count


def free_gpu() -> None:
    """Release this process's GPU memory, for another process that is about to use the GPU."""
    unload()
    empty_gpu_cache()


def _set_aside_callers_state(undo: ExitStack, device: str) -> None:
    """Register torch's state with `undo`, then switch to float32 and out of inference mode."""
    import torch

    gpus = range(torch.cuda.device_count() if device == "cuda" else 0)
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    undo.enter_context(torch.random.fork_rng(devices=gpus))
    undo.enter_context(torch.inference_mode(False))
    torch.set_default_dtype(torch.float32)


def _avoid_triton(undo: ExitStack | None) -> None:
    """Stop torch from compiling kernels with Triton.

    Recent versions compile one for a `bmm` of (B, M, 1) by (B, 1, N), and fail without gcc and Python's
    headers. The gradient of any batched product with a single row has that shape.
    """
    import torch

    native = getattr(torch.backends, "python_native", None)
    if native and native.triton.enabled:
        native.triton.disable()
        if undo:
            undo.callback(native.triton.enable)


def prepare_process(device: str, threads: int = 1) -> str:
    """Set this process up to compute repeatably on `device`, and return `device`.

    Call it before importing torch. The number of threads changes the order of sums.
    """
    _tune_own_process()
    import torch

    if device == "cuda" and not count_gpus():
        raise HoipipeError("a task was sent to a GPU, but torch finds none on its worker")
    if undo := undo_stack():
        _set_aside_callers_state(undo, device)
    if device == "cuda":
        _avoid_triton(undo)
    torch.set_num_threads(threads)
    return device
