"""Choosing a device, and setting a process up so that its results are repeatable."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from hoipipe.data.images.image_facts import ignore_image_warnings
from hoipipe.errors import HoipipeError
from hoipipe.models.runtime.gpus import empty_gpu_cache, may_have_gpu, usable_gpus
from hoipipe.models.runtime.process import tune_allocator, undo_stack, unload

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits all apply."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        # Version 1 has a tree per controller. Version 2 has one for all, and names none.
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group that sets a limit in them."""
    for folder in _cgroup_folders(controller):
        with suppress(OSError, ValueError):  # no limit is no file, `max` or -1
            numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def usable_cores() -> int:
    """The cores that this process may keep busy: in a container or under SLURM, its job's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_cgroup_limits("cpu", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def machine_memory() -> int:
    """The bytes that this process may fill: in a container or under SLURM, its job's."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [limit for name in files for (limit,) in _cgroup_limits("memory", name)]
    return min([installed, *limits])


def _tune_own_process() -> None:
    if not undo_stack():
        tune_allocator()
        ignore_image_warnings()


def count_gpus() -> int:
    """The number of GPUs. Torch is imported only if there may be one, and must then be able to use it."""
    if not may_have_gpu():
        return 0
    _tune_own_process()
    return len(usable_gpus())


def local_gpus(device: str) -> int:
    """Return how many of this machine's GPUs `--device` allows. Raises if it asks for one in vain."""
    count = 0 if device == "cpu" else count_gpus()
    if device == "cuda" and not count:
        raise HoipipeError("--device cuda, but torch finds no GPU on this machine")
    return count


def free_gpu() -> None:
    """Give up this process's GPU memory, as another process is about to work there."""
    unload()
    empty_gpu_cache()


def _set_aside_callers_state(undo: ExitStack, device: str) -> None:
    """Have torch's state restored afterwards, and until then leave the modes that a caller may be in."""
    import torch

    gpus = range(torch.cuda.device_count() if device == "cuda" else 0)
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    undo.enter_context(torch.random.fork_rng(devices=gpus))
    undo.enter_context(torch.inference_mode(False))
    torch.set_default_dtype(torch.float32)


def _avoid_triton(undo: ExitStack | None) -> None:
    """Keep torch to the kernels that it ships.

    Recent versions compile one with Triton for a `bmm` of (B, M, 1) by (B, 1, N), and fail without gcc
    and Python's headers. The gradient of any batched product with a single row has that shape.
    """
    import torch

    native = getattr(torch.backends, "python_native", None)
    if native and native.triton.enabled:
        native.triton.disable()
        if undo:
            undo.callback(native.triton.enable)


def prepare_process(device: str, threads: int = 1) -> str:
    """Set this process up to compute repeatably on `device`, and return that.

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
