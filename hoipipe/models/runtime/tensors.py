"""Tensors on a device: the precision of torch's arithmetic, and copies that do not wait for a GPU."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from hoipipe.errors import HoipipeError

HALF_TYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
_SWITCHING = threading.RLock()  # torch's switches belong to the process, not to a thread
Device = str | torch.device


def check_precision(precision: str, device: str) -> None:
    """Raise for tf32 on a CPU, which would silently run it as float32."""
    if precision == "tf32" and device != "cuda":
        raise HoipipeError(
            "the precision tf32 exists only on a GPU, and this work would run on a CPU. "
            "Run it on a GPU, or set the precision to float32."
        )


@contextmanager
def gpu_arithmetic(device: str, precision: str = "float32") -> Iterator[None]:
    """Make a GPU's float32 products exact within the block for `float32`, and TF32 for lower precisions.

    By itself torch would run convolutions in TF32. And in a half precision it would choose cuDNN's
    attention, which makes a slow plan for each new shape. Its switches are put back afterwards.
    """
    if device != "cuda":
        yield
        return
    cuda = torch.backends.cuda
    cudnn: Any = torch.backends.cudnn
    with _SWITCHING, ExitStack() as undo:
        for switch in (cuda.matmul, cudnn.conv, cudnn.rnn):
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = "ieee" if precision == "float32" else "tf32"
        undo.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        yield


def autocast(device: str, precision: str) -> torch.autocast:
    """Return torch's autocast context, enabled only if `precision` is a half precision."""
    return torch.autocast(device, HALF_TYPES.get(precision), enabled=precision in HALF_TYPES)


def pinned(tensor: Tensor, device: Device) -> Tensor:
    """Pin a host tensor's memory if `device` is a GPU, which can then copy it asynchronously."""
    return tensor.pin_memory() if torch.device(device).type == "cuda" else tensor


def upload(values: Any, device: Device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy a host tensor, array or list to `device`. Unlike a plain `to`, do not wait for queued work."""
    return pinned(torch.as_tensor(values, dtype=dtype), device).to(device, non_blocking=True)


class Download:
    """An asynchronous copy of tensors to the host, queued behind the work that computes them."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        tensors = list(tensors)
        self._copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        self._arrival: Any = None
        if any(tensor.is_cuda for tensor in tensors):
            self._arrival = torch.cuda.Event(blocking=True)
            self._arrival.record()

    def wait(self) -> list[Tensor]:
        """Wait for the copy, but not for work that was queued after it, and return the host tensors."""
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._copies
