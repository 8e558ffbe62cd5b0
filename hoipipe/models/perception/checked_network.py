"""Validation of what a plug-in detector, segmenter, pose estimator or backbone returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.data.checks.units import check_image_boxes
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.interfaces import (
    Backbone,
    DetectedBoxes,
    Detector,
    FeatureMap,
    InputImage,
    PoseEstimator,
    Segmenter,
)


class CheckedNetwork(Detector, Segmenter, PoseEstimator, Backbone):
    """A wrapper that calls a plug-in without gradients, and refuses results of a wrong type or shape."""

    def __init__(self, network: Any, device: str) -> None:
        super().__init__(device=device)
        self.network = network
        self.name = type(network).__name__
        self._feature_sizes: set[tuple[int, int]] = set()

    def _call(self, method: str, count: int, *arguments: Any) -> Any:
        """Call a method of the plug-in, and raise unless it returns `count` results."""
        import torch

        from hoipipe.models.runtime.tensors import gpu_arithmetic

        with torch.no_grad(), gpu_arithmetic(self.device):
            results = getattr(self.network, method)(*arguments)
        is_sequence = isinstance(results, list | tuple | np.ndarray | torch.Tensor)
        if not is_sequence or len(results) != count:
            given = f"{len(results)} of them" if is_sequence else f"a {type(results).__name__}"
            raise HoipipeError(
                f"{self.name}.{method} must give a list of {count} results, not {given}"
            )
        return results

    def _require(self, method: str, result: Any, kind: type) -> None:
        if not isinstance(result, kind):
            raise HoipipeError(
                f"{self.name}.{method} must give a hoipipe.{kind.__name__} for each image, "
                f"not a {type(result).__name__}"
            )

    def _array(self, method: str, result: Any, shape: tuple[int, ...]) -> np.ndarray:
        values = np.asarray(result.cpu() if hasattr(result, "cpu") else result)
        if (
            values.shape != shape
            or values.dtype.kind not in "biuf"
            or not np.isfinite(values).all()
        ):
            raise HoipipeError(
                f"{self.name}.{method} must give finite numbers of the shape {shape} for each box, "
                f"not {values.dtype} of the shape {values.shape}"
            )
        return values

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        detections = []
        for image, result in zip(images, self._call("detect", len(images), images), strict=True):
            self._require("detect", result, DetectedBoxes)
            boxes = DetectedBoxes.of(result.box, result.score, result.category)
            check_image_boxes(f"{self.name}, on {image.name}", boxes.box, boxes.score, image.size)
            detections.append(boxes)
        return detections

    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        from hoipipe.data.masks import encode_mask

        width, height = image.size
        masks = self._call("segment", len(instances), image, instances)
        return [encode_mask(self._array("segment", mask, (height, width)) > 0.5) for mask in masks]

    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        poses = self._call("estimate_poses", len(people), image, people)
        return np.stack([self._array("estimate_poses", pose, (KEYPOINTS, 3)) for pose in poses])

    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        import torch

        maps = []
        for result in self._call("feature_maps", len(images), images):
            self._require("feature_maps", result, FeatureMap)
            # Copies, as they are encoded during the next call, which may reuse its buffers.
            values = torch.as_tensor(result.values).detach().to(torch.float32, copy=True)
            summary = torch.as_tensor(result.summary).detach().to(torch.float32, copy=True)
            if values.dim() == 3 and summary.dim() == 1:
                self._feature_sizes.add((len(values), len(summary)))
            if values.dim() != 3 or summary.dim() != 1 or len(self._feature_sizes) > 1:
                raise HoipipeError(
                    f"{self.name}.feature_maps must give values (C, H, W) and a summary (S,), with one C "
                    f"and S for all images, not {tuple(values.shape)} and {tuple(summary.shape)}"
                )
            maps.append(FeatureMap(values, summary, self.network.stride))
        return maps
