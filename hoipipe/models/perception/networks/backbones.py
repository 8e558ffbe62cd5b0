"""Feature maps of whole images."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms.functional import normalize, to_tensor

from hoipipe.errors import HoipipeError
from hoipipe.models.perception.networks.inference import Runs, Transformer, by_shape

CONVOLUTION_STRIDE = 32


@dataclass(frozen=True)
class FeatureMap:
    """`values` (C, H, W) span the image exactly. `summary` describes the image as a whole."""

    values: torch.Tensor
    summary: torch.Tensor
    stride: int  # in pixels of the image that the network saw


def resized(image: Image.Image, side: int, stride: int) -> torch.Tensor:
    """(3, H, W) from 0 to 1, with the longer side near `side` and both multiples of `stride`."""
    scale = side / max(image.size) / stride
    width, height = (max(round(length * scale), 1) * stride for length in image.size)
    return to_tensor(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))


class Pretrained(Transformer):
    """A vision transformer, the image tower of a CLIP-like model, or a convolutional network."""

    optional = ("pooler.",)

    def tuned(self, model: Any) -> Any:
        model = getattr(model, "vision_model", model)
        if model.config.model_type == "vit":  # classifiers come without its weights
            model.pooler = None
        patch = getattr(model.config, "patch_size", None)
        staged = hasattr(model.config, "depths")
        self.stride = patch if isinstance(patch, int) and not staged else CONVOLUTION_STRIDE
        takes = inspect.signature(model.forward).parameters
        self.options = dict.fromkeys({"interpolate_pos_encoding"} & set(takes), True)
        return model.to(memory_format=torch.channels_last)

    def _run(self, pixels: torch.Tensor) -> list[FeatureMap]:
        pixels = pixels.to(self.device, memory_format=torch.channels_last)
        pixels = normalize(pixels, self.processor.image_mean, self.processor.image_std)
        with self.computing():
            output = self.model(pixels, **self.options)
        values = output.last_hidden_state.float()
        if values.dim() == 3:  # class and register tokens come before the patches
            rows, columns = (length // self.stride for length in pixels.shape[2:])
            if values.shape[1] < rows * columns:
                raise HoipipeError("extract.backbone: the model's tokens do not form a map")
            values = values[:, -rows * columns :].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        pooled = getattr(output, "pooler_output", None)
        summaries = values.mean((2, 3)) if pooled is None else pooled.float().flatten(1)
        return [FeatureMap(v, s, self.stride) for v, s in zip(values, summaries, strict=True)]

    def describe(self, images: Sequence[Image.Image], side: int) -> list[FeatureMap]:
        return by_shape([resized(image, side, self.stride) for image in images], self._run)


class Colours(Runs):
    """Each cell's mean colour, its square and its contrast. It needs no weights; the demo uses it."""

    stride = 4

    def describe(self, images: Sequence[Image.Image], side: int) -> list[FeatureMap]:
        maps = []
        for image in images:
            pixels = resized(image, side, self.stride)
            mean = functional.avg_pool2d(pixels, self.stride)
            contrast = functional.max_pool2d(pixels, self.stride) - mean
            values = torch.cat([mean, mean**2, contrast])
            maps.append(FeatureMap(values, values.mean((1, 2)), self.stride))
        return maps
