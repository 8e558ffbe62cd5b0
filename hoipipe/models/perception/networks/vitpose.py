"""Keypoints from ViTPose, one crop per person."""

import numpy as np
import torch
from PIL import Image

from hoipipe.data.skeleton import KEYPOINTS
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.networks.inference import Transformer, limit_size

# Every heatmap has a highest point, even for a joint that is out of sight.
SEEN = 0.2


class Poser(Transformer):
    auto = "VitPoseForPoseEstimation"

    def pose(self, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
        """(people, 17, 3): x, y and a confidence, which is 0 for a joint that was not found."""
        small, factors = limit_size(image)
        corners = boxes * factors
        sizes = np.maximum(corners[:, 2:] - corners[:, :2], 1)
        prompts = [np.concatenate([corners[:, :2], sizes], 1).tolist()]  # x, y, width, height
        pixels = self.processor(small, boxes=prompts, return_tensors="pt")["pixel_values"]
        options = {}
        if getattr(self.model.config.backbone_config, "num_experts", 1) > 1:  # 0 is COCO's expert
            options["dataset_index"] = torch.zeros(len(boxes), dtype=torch.long, device=self.device)
        with self.computing():
            output = self.model(pixels.to(self.device), **options)
        if (count := output.heatmaps.shape[1]) != KEYPOINTS:
            raise HoipipeError(f"detect.keypoints: the model gives {count} joints, not COCO's 17")
        output.heatmaps = output.heatmaps.float()
        people = self.processor.post_process_pose_estimation(output, boxes=prompts)[0]
        points = np.stack([person["keypoints"].numpy() for person in people]) / factors[:2]
        scores = np.stack([person["scores"].numpy() for person in people])[..., None]
        poses = np.concatenate([points, scores], -1)
        return np.where((scores >= SEEN) & np.isfinite(poses).all(-1, keepdims=True), poses, 0)
