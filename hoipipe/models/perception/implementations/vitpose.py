"""Keypoints from ViTPose, one crop per person."""

import numpy as np
import torch

from hoipipe.data.skeleton import KEYPOINTS
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.implementations.inference import TransformersNetwork, limit_size
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage, PoseEstimator

# Every heatmap has a highest point, even for a joint that is out of sight.
SEEN = 0.2


class VitPose(TransformersNetwork, PoseEstimator):
    """ViTPose, or ViTPose+ with its expert for COCO."""

    model_class = "VitPoseForPoseEstimation"

    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        """(people, 17, 3): x, y and a confidence, which is 0 for a joint that was not found."""
        small, factors = limit_size(image.pixels)
        corners = people.box * factors
        sizes = np.maximum(corners[:, 2:] - corners[:, :2], 1)
        prompts = [np.concatenate([corners[:, :2], sizes], 1).tolist()]  # x, y, width, height
        pixels = self.processor(small, boxes=prompts, return_tensors="pt")["pixel_values"]
        options = {}
        if getattr(self.model.config.backbone_config, "num_experts", 1) > 1:  # 0 is COCO's expert
            options["dataset_index"] = torch.zeros(
                len(people), dtype=torch.long, device=self.device
            )
        with self.computing():
            output = self.model(pixels.to(self.device), **options)
        count = output.heatmaps.shape[1]
        if count != KEYPOINTS:
            raise HoipipeError(f"detect.keypoints: the model gives {count} joints, not COCO's 17")
        output.heatmaps = output.heatmaps.float()
        found = self.processor.post_process_pose_estimation(output, boxes=prompts)[0]
        points = np.stack([person["keypoints"].numpy() for person in found]) / factors[:2]
        scores = np.stack([person["scores"].numpy() for person in found])[..., None]
        poses = np.concatenate([points, scores], -1)
        seen = (scores >= SEEN) & np.isfinite(poses).all(-1, keepdims=True)
        return np.where(seen, poses, 0)
