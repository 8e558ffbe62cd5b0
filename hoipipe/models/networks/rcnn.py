"""detectron2's R-CNNs: boxes, the FPN's finest level, and masks or keypoints for given boxes."""

import pickle
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.layers.mask_ops import paste_masks_in_image
from detectron2.modeling import GeneralizedRCNN, build_model
from detectron2.structures import Boxes, ImageList, Instances
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from hoipipe.data.arrays import object_array
from hoipipe.data.formats.safe_pickle import read_pickle
from hoipipe.data.masks import encode_mask
from hoipipe.data.vocabulary import join_objects
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.networks.torch_network import TorchNetwork, limited_size, run_by_shape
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
from hoipipe.models.runtime.tensors import Download, upload


class _Checkpointer(DetectionCheckpointer):
    """A checkpoint loader that reads only tensors. detectron2's runs whatever code a pickle names."""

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
    """A Mask or Keypoint R-CNN. Only images of one shape share a batch, so none is padded further."""

    def __init__(self, config_file: str, weights: str, config: NetworkConfig, device: str) -> None:
        super().__init__(config, device)
        self.config_file = config_file
        self.cfg = get_cfg()
        self.cfg.set_new_allowed(True)
        self.cfg.merge_from_file(config_file, allow_unsafe=False)
        self.cfg.MODEL.DEVICE = device
        self.model = build_model(self.cfg).eval()
        _Checkpointer(self.model).load(weights, checkpointables=[])
        self.sides = (self.cfg.INPUT.MIN_SIZE_TEST, self.cfg.INPUT.MAX_SIZE_TEST)
        if config.side:
            self.sides = (config.side, round(config.side * self.sides[1] / self.sides[0]))

    @property
    def names(self) -> list[str]:
        """The category names: the config's `CLASS_NAMES`, or else those of its training dataset."""
        count = self.cfg.MODEL.ROI_HEADS.NUM_CLASSES
        names = self.cfg.get("CLASS_NAMES") or []
        if not names and self.cfg.DATASETS.TRAIN:
            names = MetadataCatalog.get(self.cfg.DATASETS.TRAIN[0]).get("thing_classes", [])
        if len(names) != count:
            raise HoipipeError(
                f"{self.config_file}: add CLASS_NAMES, a list of its {count} categories"
            )
        return list(names)

    def batch_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the height and width of the network's input."""
        width, height = limited_size(size)
        height, width = ResizeShortestEdge.get_output_shape(height, width, *self.sides)
        return height, width

    def on_host(self, image: Image.Image) -> Image.Image:
        """Resize the image to the input size with Pillow, as detectron2 does."""
        height, width = self.batch_shape(image.size)
        return super().on_host(image).resize((width, height), Image.Resampling.BILINEAR)

    def _input(self, image: InputImage) -> Tensor:
        pixels = self.uploaded(image)
        return (pixels.flip(0) if self.cfg.INPUT.FORMAT == "BGR" else pixels).float()

    def _pyramid(self, pixels: Tensor) -> tuple[ImageList, dict[str, Tensor]]:
        batch = self.model.preprocess_image([{"image": image} for image in pixels])
        return batch, self.model.backbone(batch.tensor)

    def _run_on_boxes(
        self, images: Sequence[InputImage], boxes: Sequence[DetectedBoxes], head: str
    ) -> list[Instances]:
        """Run the mask or keypoint head on given boxes. Results are in pixels of the network's input."""
        if not self.cfg.MODEL[head]:
            raise HoipipeError(
                f"{self.config_file}: {head} is off, so this model cannot do that job"
            )
        outputs = []
        for (height, width), run in groupby(
            zip(images, boxes, strict=True), lambda given: self.batch_shape(given[0].size)
        ):
            inputs = []
            prompts = []
            for image, detected in run:
                scaled = detected.box * np.tile(np.divide((width, height), image.size), 2)
                classes = np.zeros(len(detected), int)
                if head == "MASK_ON":
                    classes = join_objects(detected.category, self.names).clip(0)
                inputs.append({"image": self._input(image)})
                prompts.append(
                    Instances(
                        (height, width),
                        pred_boxes=Boxes(upload(scaled, self.device, torch.float32)),
                        pred_classes=upload(classes, self.device),
                    )
                )
            with self.computing():
                outputs += GeneralizedRCNN.inference(
                    self.model, inputs, prompts, do_postprocess=False
                )
        return outputs

    def _find(self, pixels: Tensor) -> list[Instances]:
        with self.computing():
            batch, features = self._pyramid(pixels)
            proposals, _ = self.model.proposal_generator(batch, features, None)
            return list(self.model.roi_heads._forward_box(features, proposals))

    def _boxes(self, image: InputImage, instances: Download) -> DetectedBoxes:
        corners, scores, classes = instances.wait()
        height, width = self.batch_shape(image.size)
        shares = corners.float().numpy() / np.tile([width, height], 2)
        return DetectedBoxes.of(
            box=shares * np.tile(image.size, 2),
            score=scores.float().numpy(),
            category=object_array(self.names)[classes.numpy()],
        )

    def detect(self, images: Sequence[InputImage]) -> Iterator[DetectedBoxes]:
        """Return the boxes that pass the config's threshold and NMS. The mask head is not run."""
        found = run_by_shape([self._input(image) for image in images], self._find)
        fields = [Download([out.pred_boxes.tensor, out.scores, out.pred_classes]) for out in found]
        return map(self._boxes, images, fields)

    def _masks(self, image: InputImage, instances: DetectedBoxes, small: Download) -> list[str]:
        width, height = image.size
        is_known = join_objects(instances.category, self.names) >= 0
        masks = []
        for mask, box, known in zip(small.wait()[0].float(), instances.box, is_known, strict=True):
            pasted = paste_masks_in_image(mask, torch.tensor(box[None]), (height, width))
            masks.append(encode_mask(pasted[0].numpy() & known))
        return masks

    def segment_batch(
        self, images: Sequence[InputImage], instances: Sequence[DetectedBoxes]
    ) -> Iterator[list[str]]:
        """Segment the boxes. The mask head needs a category, so an unknown one gets an empty mask."""
        outputs = self._run_on_boxes(images, instances, "MASK_ON")
        return map(self._masks, images, instances, [Download([out.pred_masks]) for out in outputs])

    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        return next(self.segment_batch([image], [instances]))

    def _poses(self, image: InputImage, joints: Download) -> np.ndarray:
        height, width = self.batch_shape(image.size)
        factors = np.divide((width, height), image.size)
        return np.asarray(joints.wait()[0].float().numpy() / [*factors, 1])

    def estimate_batch(
        self, images: Sequence[InputImage], people: Sequence[DetectedBoxes]
    ) -> Iterator[np.ndarray]:
        outputs = self._run_on_boxes(images, people, "KEYPOINT_ON")
        return map(self._poses, images, [Download([out.pred_keypoints]) for out in outputs])

    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        return next(self.estimate_batch([image], [people]))

    def _maps(self, pixels: Tensor) -> list[FeatureMap]:
        strides = {name: level.stride for name, level in self.model.backbone.output_shape().items()}
        finest = min(strides, key=strides.__getitem__)
        coarsest = max(strides, key=strides.__getitem__)
        with self.computing():
            _, features = self._pyramid(pixels)
        rows, columns = (max(round(side / strides[finest]), 1) for side in pixels.shape[2:])
        values = features[finest][:, :, :rows, :columns].float()
        summaries = features[coarsest].float().mean((2, 3))
        images = zip(values, summaries, strict=True)
        return [FeatureMap(cells, summary, strides[finest]) for cells, summary in images]

    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        """Return the FPN's finest level, without padding. The summary is the coarsest level's mean."""
        return run_by_shape([self._input(image) for image in images], self._maps)
