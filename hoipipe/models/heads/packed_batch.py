"""A batch in one block of memory, in which it crosses to another process or a GPU in one copy."""

import io
import math
import pickle
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from hoipipe.models.heads.batch import Batch
from hoipipe.models.runtime.tensors import Device, upload

ALIGNMENT = 64  # bytes: that of torch's own tensors, on which some kernels' order of sums depends


class _Packer(pickle.Pickler):
    """Pickles all but the tensors, which it lays out one after the other."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[tuple[int, Tensor]] = []  # each with its first byte
        self.size = 0

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return None
        start = self.size
        self.tensors.append((start, value))
        self.size += math.ceil(value.nbytes / ALIGNMENT) * ALIGNMENT
        return start, value.dtype, value.shape


def _view(block: Tensor, start: int, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    return block[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)


class _Unpacker(pickle.Unpickler):
    def __init__(self, outline: bytes, block: Tensor) -> None:
        super().__init__(io.BytesIO(outline))
        self.block = block

    def persistent_load(self, place: Any) -> Tensor:
        return _view(self.block, *place)


@dataclass(frozen=True)
class PackedBatch:
    """A batch as the `block` of all its tensors' bytes, and the `outline` of all else."""

    block: Tensor
    outline: bytes

    @classmethod
    def of(cls, batch: Batch) -> Self:
        """From a batch on the host."""
        outline = io.BytesIO()
        packer = _Packer(outline)
        packer.dump(batch)
        block = torch.empty(packer.size, dtype=torch.uint8)
        for start, tensor in packer.tensors:
            _view(block, start, tensor.dtype, tensor.shape).copy_(tensor)
        return cls(block, outline.getvalue())

    def pin_memory(self) -> Self:
        """In pinned memory. A `DataLoader` calls this."""
        return replace(self, block=self.block.pin_memory())

    def to(self, device: Device) -> Batch:
        """The batch on a device. The copy is not waited for."""
        batch: Batch = _Unpacker(self.outline, upload(self.block, device)).load()
        return batch


def sent_to(batch: Batch | PackedBatch, device: str) -> Batch:
    """The batch on the device."""
    if isinstance(batch, PackedBatch):
        return batch.to(device)
    return batch if device == "cpu" else PackedBatch.of(batch).to(device)
