"""Boxes from DETR, or any other object detector of transformers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from hoipipe.models.perception.implementations.inference import (
    TransformersNetwork,
    limit_size,
    run_by_shape,
)
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector, InputImage

FROZEN_EPSILON = 1e-5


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


class TransformersDetector(TransformersNetwork, Detector):
    """Any object detector of transformers, with its own image processor."""

    model_class = "AutoModelForObjectDetection"

    def prepared(self, model: Any) -> Any:
        """DETR gets its norms folded, and a lower precision in its ResNet alone."""
        self.is_detr = model.config.model_type == "detr"
        if self.is_detr:
            fold_frozen_norms(model)
            if self.dtype != torch.float32:
                backbone = model.model.backbone
                backbone.forward = partial(self._convolve, backbone.forward)
        return model.to(memory_format=torch.channels_last)

    def _convolve(self, forward: Callable[..., Any], *inputs: torch.Tensor) -> list[Any]:
        """Only DETR's ResNet takes a lower precision: in bfloat16, a box's edges move by pixels."""
        with self.computing():
            return [(values.float(), mask) for values, mask in forward(*inputs)]

    def _run(self, pixels: torch.Tensor) -> list[dict[str, torch.Tensor]]:
        with torch.inference_mode() if self.is_detr else self.computing():
            output = self.model(pixels.to(self.device, memory_format=torch.channels_last))
        output.logits = output.logits.float()
        output.pred_boxes = output.pred_boxes.float()
        return list(self.processor.post_process_object_detection(output, threshold=0))

    def _input(self, image: Image.Image) -> torch.Tensor:
        """(3, H, W): as the model's processor resizes and normalises it."""
        limited, _ = limit_size(image)
        pixels: torch.Tensor = self.processor(limited, return_tensors="pt")["pixel_values"][0]
        return pixels

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        """Every box that the model proposes, however low its score."""
        outputs = run_by_shape([self._input(image.pixels) for image in images], self._run)
        names = self.model.config.id2label
        return [
            DetectedBoxes.of(
                box=output["boxes"].cpu().numpy() * np.tile(image.size, 2),
                score=output["scores"].cpu().numpy(),
                category=[names[label] for label in output["labels"].tolist()],
            )
            for image, output in zip(images, outputs, strict=True)
        ]
