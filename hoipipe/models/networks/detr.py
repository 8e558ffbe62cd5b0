"""Boxes from DETR, or any other object detector of transformers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers.image_transforms import get_size_with_aspect_ratio

from hoipipe.errors import HoipipeError
from hoipipe.models.networks.torch_network import limited_size, resize_as_pillow, run_by_shape
from hoipipe.models.networks.transformers_network import Shapes, TransformersNetwork
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector, InputImage
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.runtime.tensors import HALF_TYPES, Download, autocast

# A detector of one fixed size needs its sides to be multiples of its coarsest stride.
SIZE_STEP = 32
FROZEN_EPSILON = 1e-5
BACKBONES = (
    "backbone",
    "vit",
    "vision_model",
)  # the names that detectors give their backbone module


def fold_frozen_norms(model: nn.Module) -> None:
    """Merge each frozen batch norm into the convolution before it, saving two passes over a map."""
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                state = norm.state_dict()
                conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
                    conv.weight,
                    conv.bias,
                    state["running_mean"],
                    state["running_var"],
                    FROZEN_EPSILON,
                    state["weight"],
                    state["bias"],
                )
                setattr(parent, name, nn.Identity())


def _without_masks(_module: nn.Module, arguments: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """Drop attention masks, as a hook. No image is padded, and checking a mask waits for the device."""
    masks = {name: None for name in options if name.endswith("attention_mask")}
    return arguments, options | masks


def _in_float32(values: Tensor) -> Tensor:
    return values.float() if values.is_floating_point() else values


def _scaled_size(lengths: dict[str, int], side: int) -> dict[str, int]:
    """Scale a processor's `size` so that its shortest length is `side`."""
    scale = side / min(lengths.values())
    step = SIZE_STEP if "height" in lengths else 1
    return {name: round(length * scale / step) * step for name, length in lengths.items()}


class Queries(nn.Module):
    """A detector as a core: from images to logits (B, Q, classes) and raw boxes (B, Q, 4)."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.detector(pixels)
        return output.logits, output.pred_boxes


class TransformersDetector(TransformersNetwork, Detector):
    """Any object detector of transformers, with its own image processor."""

    model_class = "AutoModelForObjectDetection"
    has_queries = True

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        super().__init__(folder, config, device)
        self.names = self.config.id2label
        self.is_detr = self.config.model_type == "detr"
        self.size = {name: length for name, length in dict(self.processor.size).items() if length}
        if config.side:
            self.size = _scaled_size(self.size, config.side)
        self.start()

    def core_of(self, model: Any) -> nn.Module:
        """Wrap the whole detector. For DETR, also fold the batch norms and drop the attention masks."""
        if self.is_detr:
            fold_frozen_norms(model)
            for half in (model.model.encoder, model.model.decoder):
                half.register_forward_pre_hook(_without_masks, with_kwargs=True)
        return Queries(self.with_halved_backbone(model))

    def with_halved_backbone(self, model: nn.Module) -> nn.Module:
        """Make only the model's backbone run in the half precision, if one is set.

        A box's edges would move by pixels in bfloat16, which has 128 values from 0.5 to 1.
        """
        backbones = (part for name, part in model.named_modules() if name.endswith(BACKBONES))
        backbone = next(backbones, None)
        if backbone is not None and self.precision in HALF_TYPES:
            backbone.forward = partial(self._halved, backbone.forward)
        return model

    def _halved(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call `forward` in the half precision, and return its outputs in float32."""
        with autocast(self.device, self.precision):
            outputs = forward(*arguments, **options)
        return tree_map_only(Tensor, _in_float32, outputs)

    def takes_int8(self, name: str) -> bool:
        """Leave out the decoder, which places the boxes, and the encoder's attention, which is narrow."""
        parts = name.split(".")
        return (
            "backbone" in parts
            or "vit" in parts
            or ("encoder" in parts and "self_attn" not in parts)
        )

    def example_shapes(self) -> Shapes:
        if "height" in self.size:
            return [(self.size["height"], self.size["width"])]
        return [(160, 227), (259, 131)]

    def batch_shape(self, size: tuple[int, int]) -> tuple[int, int] | None:
        """Return the height and width of the network's input, or None if they are fixed."""
        if not {"shortest_edge", "longest_edge"} <= self.size.keys():
            return None
        width, height = limited_size(size)
        limits = self.size["shortest_edge"], self.size["longest_edge"]
        height, width = get_size_with_aspect_ratio((height, width), *limits)
        return height, width

    def input_of(self, image: InputImage) -> Tensor:
        """Return the image (3, H, W) on the device, resized and normalised as the processor does it."""
        original = self.uploaded(image)
        options: dict[str, Any] = {
            "size": self.size,
            "input_data_format": "channels_first",
            "return_tensors": "pt",
        }
        shape = self.batch_shape(image.size)
        is_bilinear = self.processor.resample == Image.Resampling.BILINEAR
        if original.is_cuda and self.is_detr and shape and is_bilinear:
            original = resize_as_pillow(original, *shape, mode="bilinear")
            options["do_resize"] = False
        inputs = self.processor(original, **options)
        pixels: Tensor = inputs["pixel_values"][0]
        return pixels

    def queries(self, pixels: Tensor) -> list[Tensor]:
        """Return the logits (B, Q, classes) and boxes (B, Q, 4) of a batch, on the device."""
        return self.run_core(pixels, halved=False)

    def _start(self, pixels: Tensor) -> list[tuple[Download, int]]:
        """Queue a batch without waiting. Return, per image, the batch's download and its row in that."""
        queries = Download(self.queries(pixels))
        return [(queries, row) for row in range(len(pixels))]

    def extent(self, image: InputImage) -> np.ndarray:
        """Return the width and height, in the image's pixels, that the model's boxes are relative to."""
        return np.array(image.size)

    def _boxes(self, image: InputImage, started: tuple[Download, int]) -> DetectedBoxes:
        queries, row = started
        logits, boxes = (values[row : row + 1] for values in queries.wait())
        if not (logits.isfinite().all() and boxes.isfinite().all()):
            raise HoipipeError("the detector's boxes are not finite; raise detect.precision")
        output = SimpleNamespace(logits=logits, pred_boxes=boxes)
        (found,) = self.processor.post_process_object_detection(output, threshold=0)
        return DetectedBoxes.of(
            box=found["boxes"].numpy() * np.tile(self.extent(image), 2),
            score=found["scores"].numpy(),
            category=[self.names[label] for label in found["labels"].tolist()],
        )

    def detect(self, images: Sequence[InputImage]) -> Iterator[DetectedBoxes]:
        started = run_by_shape([self.input_of(image) for image in images], self._start)
        return map(self._boxes, images, started)
