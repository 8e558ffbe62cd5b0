"""Backbones, which give feature maps of whole images: transformers' models, and one of plain colours."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.functional import to_tensor

from hoipipe.errors import HoipipeError
from hoipipe.models.networks.torch_network import resize_as_pillow, run_by_shape
from hoipipe.models.networks.transformers_network import Shapes, TransformersNetwork
from hoipipe.models.perception.interfaces import Backbone, FeatureMap, InputImage
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.perception.weights import backbone_stride

REDUCING_GAP = 3  # an image over twice this many times its input's size is first averaged in blocks


def input_size(size: tuple[int, int], side: int, stride: int) -> tuple[int, int]:
    """Scale a width and height so that the longer is near `side`, and both are multiples of `stride`."""
    scale = side / max(size) / stride
    width, height = (max(round(length * scale), 1) * stride for length in size)
    return width, height


def resized(image: Image.Image, side: int, stride: int) -> Image.Image:
    """Resize the image to its `input_size`."""
    size = input_size(image.size, side, stride)
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=REDUCING_GAP)


class ImageTower(nn.Module):
    """A model's image encoder, as a core that gives its last layer and any pooled output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = getattr(model, "vision_model", model)
        if model.config.model_type == "vit":  # classifiers come without its weights
            model.pooler = None
        self.options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.tower.forward).parameters:
            self.options["interpolate_pos_encoding"] = True

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return tokens (B, T, C) or maps (B, C, H, W), and summaries (B, S, ...) if there are any."""
        output = self.tower(pixels, **self.options)
        pooled = getattr(output, "pooler_output", None)
        return (output.last_hidden_state,) if pooled is None else (output.last_hidden_state, pooled)


class TransformersBackbone(TransformersNetwork, Backbone):
    """A vision transformer, the image tower of a CLIP-like model, or a convolutional network."""

    optional_weights = ("pooler.",)

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        super().__init__(folder, config, device)
        self.side = config.side
        self.stride = backbone_stride(self.config.to_dict())
        self.start()

    def core_of(self, model: Any) -> nn.Module:
        return ImageTower(model)

    def example_shapes(self) -> Shapes:
        return [(5 * self.stride, 8 * self.stride), (9 * self.stride, 4 * self.stride)]

    def batch_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the width and height of the network's input."""
        return input_size(size, self.side, self.stride)

    def on_host(self, image: Image.Image) -> Image.Image:
        """Resize the image, or leave that to a GPU unless the upload would cost more than it saves."""
        if self.device == "cuda" and max(image.size) < 2 * REDUCING_GAP * self.side:
            return image
        return resized(image, self.side, self.stride)

    def input_of(self, image: InputImage) -> Tensor:
        """Return the image (3, H, W) resized and normalised, on the device."""
        width, height = self.batch_shape(image.size)
        return self.normalised(resize_as_pillow(self.uploaded(image), height, width, "bicubic"))

    def _run(self, pixels: Tensor) -> list[FeatureMap]:
        values, *pooled = self.run_core(pixels)
        if values.dim() == 3:  # class and register tokens come before the patches
            rows, columns = (length // self.stride for length in pixels.shape[2:])
            if values.shape[1] < rows * columns:
                raise HoipipeError("extract.backbone: the model's tokens do not form a map")
            values = values[:, -rows * columns :].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        summaries = pooled[0].flatten(1) if pooled else values.mean((2, 3))
        images = zip(values, summaries, strict=True)
        return [FeatureMap(cells, summary, self.stride) for cells, summary in images]

    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        """Return the last layer's maps. The summary is the pooled output, or else the map's mean."""
        return run_by_shape([self.input_of(image) for image in images], self._run)


class ColourBackbone(Backbone):
    """A backbone with no weights, for the demo: each cell's mean colour, its square and its contrast."""

    stride = 4

    def __init__(self, config: NetworkConfig, _device: str) -> None:
        self.side = config.side

    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        """Return maps of 9 channels, with their means as summary."""
        maps = []
        for image in images:
            pixels = to_tensor(resized(image.pixels, self.side, self.stride))
            mean = functional.avg_pool2d(pixels, self.stride)
            contrast = functional.max_pool2d(pixels, self.stride) - mean
            values = torch.cat([mean, mean**2, contrast])
            maps.append(FeatureMap(values, values.mean((1, 2)), self.stride))
        return maps
