"""A batch packed into one block of memory, so that it reaches another process or a GPU in one copy."""

import io
import math
import pickle
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from hoipipe.models.heads.batch import Batch
from hoipipe.models.runtime.tensors import Device, upload

ALIGNMENT = 64  # bytes, as in torch's allocator: some kernels' order of summation depends on it


class _Packer(pickle.Pickler):
    """A pickler that replaces each tensor by its place in a block of memory."""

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
    """A batch as one `block` of all its tensors' bytes, and a pickled `outline` of everything else."""

    block: Tensor
    outline: bytes

    @classmethod
    def of(cls, batch: Batch) -> Self:
        """Pack a batch that is on the host."""
        outline = io.BytesIO()
        packer = _Packer(outline)
        packer.dump(batch)
        block = torch.empty(packer.size, dtype=torch.uint8)
        for start, tensor in packer.tensors:
            _view(block, start, tensor.dtype, tensor.shape).copy_(tensor)
        return cls(block, outline.getvalue())

    def pin_memory(self) -> Self:
        """Return a copy in pinned memory. A `DataLoader` calls this."""
        return replace(self, block=self.block.pin_memory())

    def to(self, device: Device) -> Batch:
        """Unpack the batch on `device`, without waiting for the copy."""
        batch: Batch = _Unpacker(self.outline, upload(self.block, device)).load()
        return batch


def to_device(batch: Batch | PackedBatch, device: str) -> Batch:
    """Return the batch on `device`. It travels to a GPU packed, in a single copy."""
    if isinstance(batch, PackedBatch):
        return batch.to(device)
    return batch if device == "cpu" else PackedBatch.of(batch).to(device)
