"""Keypoints from ViTPose, one crop per person."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.errors import HoipipeError
from hoipipe.models.networks.torch_network import limited_size
from hoipipe.models.networks.transformers_network import Shapes, TransformersNetwork
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage, PoseEstimator
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.runtime.tensors import Download, upload

# The least peak at which a joint counts as seen. Every heatmap has one, even for a hidden joint.
SEEN = 0.2
MARGIN = 1.25  # a crop's side over its box's, which the processor assumes when it places the joints


def person_crops(pixels: Tensor, boxes: np.ndarray, width: int, height: int) -> Tensor:
    """Cut crops (N, 3, height, width) from bytes (3, H, W), around boxes (N, 4) of x, y, width, height.

    The model's processor makes the same ones, but on the host and one at a time.
    """
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    extents = MARGIN * (boxes[:, 2:] / (width, height)).max(1, keepdims=True) * (width, height)
    axes = []
    for axis, count in enumerate((width, height)):
        points = centres[:, axis, None] + np.linspace(-0.5, 0.5, count) * extents[:, axis, None]
        last = pixels.shape[2 - axis] - 1
        axes.append(upload(2 * points / last - 1, pixels.device, torch.float32))
    grid = torch.stack(torch.broadcast_tensors(axes[0][:, None], axes[1][:, :, None]), -1)
    stacked = functional.grid_sample(
        pixels[None].float(), grid.flatten(0, 1)[None], align_corners=True
    )
    crops = stacked[0].unflatten(1, (len(boxes), height)).transpose(0, 1)
    inside = (grid.abs() <= 1).all(-1)
    return crops.round() * inside[:, None]


class Heatmaps(nn.Module):
    """ViTPose's core: from people's crops to their joints' heatmaps (N, joints, h, w)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.has_experts = getattr(model.config.backbone_config, "num_experts", 1) > 1

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        # Expert 0 is the one for COCO's keypoints.
        expert = crops.new_zeros(len(crops), dtype=torch.long) if self.has_experts else None
        return (self.model(crops, dataset_index=expert).heatmaps,)


class VitPose(TransformersNetwork, PoseEstimator):
    """ViTPose, or ViTPose+ with its expert for COCO."""

    model_class = "VitPoseForPoseEstimation"

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        super().__init__(folder, config, device)
        count = self.config.num_labels
        if count != KEYPOINTS:
            raise HoipipeError(f"detect.keypoints: the model gives {count} joints, not COCO's 17")
        self.height = self.processor.size["height"]
        self.width = self.processor.size["width"]
        self.start()

    def core_of(self, model: Any) -> nn.Module:
        return Heatmaps(model)

    def takes_int8(self, name: str) -> bool:
        """Leave out the head, which places the joints."""
        return "backbone" in name.split(".")

    def example_shapes(self) -> Shapes:
        return [(self.height, self.width)]

    def _poses(self, prompts: np.ndarray, factors: np.ndarray, heatmaps: Download) -> np.ndarray:
        (values,) = heatmaps.wait()
        if not values.isfinite().all():
            raise HoipipeError("the joints' heatmaps are not finite; raise detect.precision")
        output = SimpleNamespace(heatmaps=values)
        (found,) = self.processor.post_process_pose_estimation(output, boxes=[prompts.tolist()])
        points = np.stack([person["keypoints"].numpy() for person in found]) / factors
        scores = np.stack([person["scores"].numpy() for person in found])[..., None]
        poses = np.concatenate([points, scores], -1)
        seen = (scores >= SEEN) & np.isfinite(poses).all(-1, keepdims=True)
        return np.where(seen, poses, 0)

    def estimate_batch(
        self, images: Sequence[InputImage], people: Sequence[DetectedBoxes]
    ) -> Iterator[np.ndarray]:
        factors = [np.divide(limited_size(image.size), image.size) for image in images]
        prompts = []
        crops = []
        for image, detected, scale in zip(images, people, factors, strict=True):
            corners = detected.box * np.tile(scale, 2)
            sizes = np.maximum(corners[:, 2:] - corners[:, :2], 1)
            prompts.append(np.concatenate([corners[:, :2], sizes], 1))
            crops.append(person_crops(self.uploaded(image), prompts[-1], self.width, self.height))
        (heatmaps,) = self.run_core(self.normalised(torch.cat(crops)))
        by_image = [Download([maps]) for maps in heatmaps.split(list(map(len, people)))]
        return map(self._poses, prompts, factors, by_image)

    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        return next(self.estimate_batch([image], [people]))
