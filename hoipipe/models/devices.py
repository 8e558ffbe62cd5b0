"""Choosing a device, and setting a process up so that its results are repeatable."""

import ctypes
import os
from contextlib import ExitStack

from hoipipe.data.images.image_facts import ignore_image_warnings
from hoipipe.errors import HoipipeError
from hoipipe.models.allocator import tune_allocator
from hoipipe.models.host_process import undo_stack


def _has_gpu_driver() -> bool:
    """Whether NVIDIA's or AMD's driver is there. Asking torch would cost seconds before work starts."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg")
    return True


def _tune_own_process() -> None:
    if not undo_stack():
        tune_allocator()
        ignore_image_warnings()


def count_gpus() -> int:
    """The number of GPUs that torch can use. Torch is imported only if there is a driver."""
    if not _has_gpu_driver():
        return 0
    _tune_own_process()
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _set_aside_callers_state(undo: ExitStack, device: str) -> None:
    """Have torch's state restored afterwards, and until then leave the modes that a caller may be in."""
    import torch

    cudnn = torch.backends.cudnn
    gpus = range(torch.cuda.device_count() if device == "cuda" else 0)
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    undo.enter_context(torch.random.fork_rng(devices=gpus))
    undo.enter_context(torch.inference_mode(False))
    if device == "cuda":
        undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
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
    if device == "cuda":
        torch.backends.cudnn.allow_tf32 = False
    return device
