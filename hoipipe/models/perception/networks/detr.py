"""Boxes from DETR, or any other object detector of transformers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from hoipipe.data.arrays import object_array
from hoipipe.models.perception.networks.inference import Transformer, by_shape, limit_size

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


class Detector(Transformer):
    auto = "AutoModelForObjectDetection"

    def tuned(self, model: Any) -> Any:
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
        output.logits, output.pred_boxes = output.logits.float(), output.pred_boxes.float()
        return list(self.processor.post_process_object_detection(output, threshold=0))

    def detect(self, images: Sequence[Image.Image]) -> list[dict[str, np.ndarray]]:
        """Every box that the model proposes, however low its score."""
        inputs = [self.processor(limit_size(image)[0], return_tensors="pt") for image in images]
        found = by_shape([entry["pixel_values"][0] for entry in inputs], self._run)
        names = self.model.config.id2label
        return [
            {
                "box": entry["boxes"].cpu().numpy() * np.tile(image.size, 2),
                "score": entry["scores"].cpu().numpy(),
                "category": object_array([names[label] for label in entry["labels"].tolist()]),
            }
            for image, entry in zip(images, found, strict=True)
        ]
