"""Copies to and from a GPU that do not wait for it. On a CPU they copy nothing."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

Device = str | torch.device


def pinned(tensor: Tensor, device: Device) -> Tensor:
    """A host tensor in memory from which `device` can fetch it by itself."""
    return tensor.pin_memory() if torch.device(device).type == "cuda" else tensor


def upload(values: Any, device: Device, dtype: torch.dtype | None = None) -> Tensor:
    """A host tensor, an array or a list on `device`. A plain `to` would wait for all queued work."""
    return pinned(torch.as_tensor(values, dtype=dtype), device).to(device, non_blocking=True)


class Download:
    """Tensors on their way to the host, behind the work that computes them."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        tensors = list(tensors)
        self._copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        self._arrival: Any = None
        if any(tensor.is_cuda for tensor in tensors):
            self._arrival = torch.cuda.Event(blocking=True)
            self._arrival.record()

    def wait(self) -> list[Tensor]:
        """The tensors on the host. Work that was queued after them is not waited for."""
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._copies
