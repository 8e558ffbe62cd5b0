"""detectron2's R-CNNs: boxes, the FPN's finest level, and masks or keypoints for given boxes."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.layers.mask_ops import paste_masks_in_image
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from safetensors.torch import load_file

from hoipipe.data.arrays import object_array
from hoipipe.data.formats.safe_pickle import read_pickle
from hoipipe.data.vocabulary import join_objects
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.implementations.inference import (
    TorchNetwork,
    encode_mask,
    limit_size,
)
from hoipipe.models.perception.interfaces import (
    Backbone,
    DetectedBoxes,
    Detector,
    FeatureMap,
    InputImage,
    PoseEstimator,
    Segmenter,
)
from hoipipe.models.perception.network import NetworkConfig


class _Checkpointer(DetectionCheckpointer):
    """detectron2's own loader runs whatever a pickle names. This one reads tensors only."""

    def _load_file(self, filename: str) -> dict[str, Any]:
        path = Path(filename)
        if path.suffix == ".pkl":
            arrays = read_pickle(path, "weights in the format of detectron2's model zoo")["model"]
            return {"model": {name: np.array(values) for name, values in arrays.items()}}
        if path.suffix == ".safetensors":
            return {"model": load_file(path)}
        try:
            stored = torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise HoipipeError(
                f"{path}: holds more than tensors; save its 'model' entry alone"
            ) from None
        return {"model": stored.get("model", stored)}

    def _log_incompatible_keys(self, incompatible: Any) -> None:
        misshapen = [name for name, *_ in incompatible.incorrect_shapes]
        missing = [*incompatible.missing_keys, *misshapen]
        if missing:
            raise ValueError(f"the weights do not fit the config: {listing(missing, 3)}")


class Rcnn(TorchNetwork, Detector, Segmenter, PoseEstimator, Backbone):
    """A Mask or Keypoint R-CNN. It takes one image at a time, as detectron2 pads a batch."""

    def __init__(self, config_file: str, weights: str, config: NetworkConfig, device: str) -> None:
        super().__init__(config, device)
        self.config_file = config_file
        self.cfg = get_cfg()
        self.cfg.set_new_allowed(True)
        self.cfg.merge_from_file(config_file, allow_unsafe=False)
        self.cfg.MODEL.DEVICE = device
        self.model = build_model(self.cfg).eval()
        _Checkpointer(self.model).load(weights, checkpointables=[])
        sides = self.cfg.INPUT
        self.resize = ResizeShortestEdge([sides.MIN_SIZE_TEST] * 2, sides.MAX_SIZE_TEST)

    @property
    def names(self) -> list[str]:
        """Its categories: the config's own `CLASS_NAMES`, or else those of the dataset that it names."""
        count = self.cfg.MODEL.ROI_HEADS.NUM_CLASSES
        names = self.cfg.get("CLASS_NAMES") or []
        if not names and self.cfg.DATASETS.TRAIN:
            names = MetadataCatalog.get(self.cfg.DATASETS.TRAIN[0]).get("thing_classes", [])
        if len(names) != count:
            raise HoipipeError(
                f"{self.config_file}: add CLASS_NAMES, a list of its {count} categories"
            )
        return list(names)

    def _input(self, image: InputImage) -> dict[str, Any]:
        limited, _ = limit_size(image.pixels)
        pixels = np.asarray(limited)
        if self.cfg.INPUT.FORMAT == "BGR":
            pixels = pixels[:, :, ::-1]
        pixels = self.resize.get_transform(pixels).apply_image(pixels)
        return {"image": torch.tensor(pixels.transpose(2, 0, 1), dtype=torch.float32)}

    def _run_on_boxes(
        self, image: InputImage, boxes: np.ndarray, classes: np.ndarray, head: str
    ) -> tuple[Any, np.ndarray]:
        """The per-instance heads' output for these boxes, and the factors (2,) to its pixels."""
        if not self.cfg.MODEL[head]:
            raise HoipipeError(
                f"{self.config_file}: {head} is off, so this model cannot do that job"
            )
        inputs = self._input(image)
        height, width = inputs["image"].shape[1:]
        factors = np.divide((width, height), image.size)
        scaled = Boxes(torch.tensor(boxes * np.tile(factors, 2), dtype=torch.float32))
        given = Instances((height, width), pred_boxes=scaled, pred_classes=torch.tensor(classes))
        with self.computing():
            return self.model.inference([inputs], [given], do_postprocess=False)[0], factors

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        """The boxes that pass the config's own threshold and NMS. The mask head is not run."""
        detections = []
        for image in images:
            with self.computing():
                batch = self.model.preprocess_image([self._input(image)])
                features = self.model.backbone(batch.tensor)
                proposals, _ = self.model.proposal_generator(batch, features, None)
                (instances,) = self.model.roi_heads._forward_box(features, proposals)
            height, width = instances.image_size
            shares = instances.pred_boxes.tensor.float().cpu().numpy() / np.tile([width, height], 2)
            detections.append(
                DetectedBoxes.of(
                    box=shares * np.tile(image.size, 2),
                    score=instances.scores.float().cpu().numpy(),
                    category=object_array(self.names)[instances.pred_classes.cpu().numpy()],
                )
            )
        return detections

    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        """The mask head needs a category, so an instance of one that it does not know gets no mask."""
        classes = join_objects(instances.category, self.names)
        output, _ = self._run_on_boxes(image, instances.box, classes.clip(0), "MASK_ON")
        width, height = image.size
        masks = []
        for mask, box, known in zip(
            output.pred_masks.float().cpu(), instances.box, classes >= 0, strict=True
        ):
            pasted = paste_masks_in_image(mask, torch.tensor(box[None]), (height, width))
            masks.append(encode_mask(pasted[0].numpy() & known))
        return masks

    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        """The keypoint head's joints for these boxes."""
        classes = np.zeros(len(people), int)
        output, factors = self._run_on_boxes(image, people.box, classes, "KEYPOINT_ON")
        return np.asarray(output.pred_keypoints.float().cpu().numpy() / [*factors, 1])

    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        """The finest level, at the config's own input size and less the padding; the coarsest's mean."""
        strides = {name: level.stride for name, level in self.model.backbone.output_shape().items()}
        finest = min(strides, key=strides.__getitem__)
        coarsest = max(strides, key=strides.__getitem__)
        maps = []
        for image in images:
            with self.computing():
                batch = self.model.preprocess_image([self._input(image)])
                features = self.model.backbone(batch.tensor)
            rows, columns = (max(round(side / strides[finest]), 1) for side in batch.image_sizes[0])
            values = features[finest][0, :, :rows, :columns].float()
            summary = features[coarsest][0].float().mean((1, 2))
            maps.append(FeatureMap(values, summary, strides[finest]))
        return maps
