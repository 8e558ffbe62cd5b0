"""Choosing a device, and setting a process up so that its results are repeatable."""

import os
from contextlib import ExitStack

from hoipipe.data.images.image_facts import ignore_image_warnings
from hoipipe.errors import HoipipeError
from hoipipe.models.allocator import tune_allocator
from hoipipe.models.gpus import may_have_gpu, usable_gpus
from hoipipe.models.host_process import undo_stack


def usable_cores() -> int:
    """The cores that this process may run on, which under SLURM are its job's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def machine_memory() -> int:
    """In bytes."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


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


def _set_aside_callers_state(undo: ExitStack, device: str) -> None:
    """Have torch's state restored afterwards, and until then leave the modes that a caller may be in."""
    import torch

    gpus = range(torch.cuda.device_count() if device == "cuda" else 0)
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    undo.enter_context(torch.random.fork_rng(devices=gpus))
    undo.enter_context(torch.inference_mode(False))
    torch.set_default_dtype(torch.float32)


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
    torch.set_num_threads(threads)
    return device
