"""The base class of the perception networks that run in torch, with resizing and unpadded batching."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from hoipipe.models.perception.interfaces import InputImage, PerceptionModel
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.runtime.tensors import autocast, check_precision, gpu_arithmetic, pinned, upload

T = TypeVar("T")
LONGEST_SIDE = 4096
LONGEST_RATIO = 24


def limited_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return the width and height to use: a huge image is shrunk, and a tiny or thin one enlarged."""
    longest = min(max(*size, 32), LONGEST_SIDE)
    scale = longest / max(size)
    shortest = max(longest // LONGEST_RATIO, 8)
    width, height = (max(round(side * scale), shortest) for side in size)
    return width, height


class TorchNetwork(PerceptionModel):
    """A perception network in torch. Its weights stay in float32; a half precision uses autocast."""

    def __init__(self, config: NetworkConfig, device: str) -> None:
        super().__init__(device=device)
        check_precision(config.precision, device)
        self.precision = "float32" if config.precision == "auto" else config.precision

    @contextmanager
    def computing(self, halved: bool = True) -> Iterator[None]:
        """Enter inference mode at the network's precision. Autocast applies only if `halved`."""
        with (
            torch.inference_mode(),
            gpu_arithmetic(self.device, self.precision),
            autocast(self.device, self.precision if halved else "float32"),
        ):
            yield

    def on_host(self, image: Image.Image) -> Image.Image:
        """Resize an image on the host, before it goes to the device."""
        return image.resize(limited_size(image.size), Image.Resampling.BILINEAR, reducing_gap=3)

    def read_ahead(self, image: InputImage) -> InputImage:
        """Stage the image's bytes (H, W, 3) for upload: for a GPU, in pinned memory."""
        if image.staged is not None:
            return image
        pixels = torch.from_numpy(np.array(self.on_host(image.reduced)))
        return replace(image, decoded=None, staged=pinned(pixels, self.device))

    def uploaded(self, image: InputImage) -> Tensor:
        """Return the image's bytes (3, H, W) on the device."""
        return upload(self.read_ahead(image).staged, self.device).permute(2, 0, 1)


def resize_as_pillow(pixels: Tensor, height: int, width: int, mode: str) -> Tensor:
    """Resize an image (3, H, W) from 0 to 255 as Pillow does: across, then down, rounding after each.

    A GPU's own resizing rounds only once, and the networks notice even that difference.
    """
    values = pixels[None].float()
    for size in ((pixels.shape[1], width), (height, width)):
        if size != values.shape[2:]:
            values = functional.interpolate(values, size, mode=mode, antialias=True)
            values = values.add_(0.5).floor_().clamp_(0, 255)
    return values[0]


def run_by_shape(tensors: Sequence[Tensor], run: Callable[[Tensor], Sequence[T]]) -> list[T]:
    """Call `run` on stacks of tensors of one shape, and return the results in the tensors' order.

    Padding them to one shape would let the rest of a batch change an image's result.
    """
    groups = defaultdict(list)
    for position, tensor in enumerate(tensors):
        groups[tensor.shape].append(position)
    results: dict[int, T] = {}
    for rows in groups.values():
        results.update(zip(rows, run(torch.stack([tensors[row] for row in rows])), strict=True))
    return [results[position] for position in range(len(tensors))]
