"""Choosing a device, and setting a process up so that its results are repeatable."""

import ctypes
import os

from hoipipe.errors import HoipipeError
from hoipipe.models.allocator import tune_allocator


def _has_gpu_driver() -> bool:
    """Whether NVIDIA's or AMD's driver is there. Asking torch would cost seconds before work starts."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg")
    return True


def count_gpus() -> int:
    """The number of GPUs that torch can use. Torch is imported only if there is a driver."""
    if not _has_gpu_driver():
        return 0
    tune_allocator()
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def prepare_process(device: str, threads: int = 1) -> str:
    """Set this process up to compute repeatably on `device`, and return that.

    Call it before importing torch. The number of threads changes the order of sums.
    """
    tune_allocator()
    import torch

    torch.set_num_threads(threads)
    if device == "cuda":
        if not count_gpus():
            raise HoipipeError("a task was sent to a GPU, but torch finds none on its worker")
        torch.backends.cudnn.allow_tf32 = False
    return device
