"""Feature maps of whole images."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms.functional import normalize, to_tensor

from hoipipe.errors import HoipipeError
from hoipipe.models.perception.implementations.inference import TransformersNetwork, run_by_shape
from hoipipe.models.perception.interfaces import Backbone, FeatureMap, InputImage
from hoipipe.models.perception.network import BackboneConfig
from hoipipe.models.perception.weights.transformers_folder import backbone_stride


def resized(image: Image.Image, side: int, stride: int) -> torch.Tensor:
    """(3, H, W) from 0 to 1, with the longer side near `side` and both multiples of `stride`."""
    scale = side / max(image.size) / stride
    width, height = (max(round(length * scale), 1) * stride for length in image.size)
    return to_tensor(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))


class TransformersBackbone(TransformersNetwork, Backbone):
    """A vision transformer, the image tower of a CLIP-like model, or a convolutional network."""

    optional_weights = ("pooler.",)

    def __init__(self, folder: str, config: BackboneConfig, device: str) -> None:
        super().__init__(folder, config, device)
        self.side = config.side
        self.stride = backbone_stride(self.model.config.to_dict())
        self.options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True

    def prepared(self, model: Any) -> Any:
        """Its image tower alone."""
        model = getattr(model, "vision_model", model)
        if model.config.model_type == "vit":  # classifiers come without its weights
            model.pooler = None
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
        images = zip(values, summaries, strict=True)
        return [FeatureMap(cells, summary, self.stride) for cells, summary in images]

    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        """The last layer's map, with the model's pooled output, or else the map's mean, as summary."""
        inputs = [resized(image.pixels, self.side, self.stride) for image in images]
        return run_by_shape(inputs, self._run)


class ColourBackbone(Backbone):
    """Each cell's mean colour, its square and its contrast. It needs no weights; the demo uses it."""

    stride = 4

    def __init__(self, config: BackboneConfig, _device: str) -> None:
        self.side = config.side

    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        """Maps of 9 channels, with their means as summary."""
        maps = []
        for image in images:
            pixels = resized(image.pixels, self.side, self.stride)
            mean = functional.avg_pool2d(pixels, self.stride)
            contrast = functional.max_pool2d(pixels, self.stride) - mean
            values = torch.cat([mean, mean**2, contrast])
            maps.append(FeatureMap(values, values.mean((1, 2)), self.stride))
        return maps
