"""detectron2's R-CNNs: boxes, the FPN's finest level, and masks or keypoints for given boxes."""

import pickle
from collections.abc import Iterator, Sequence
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
from PIL import Image
from safetensors.torch import load_file

from hoipipe.data.arrays import object_array
from hoipipe.data.formats.safe_pickle import read_pickle
from hoipipe.data.vocabulary import join_objects
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.networks.backbones import FeatureMap
from hoipipe.models.perception.networks.inference import Runs, limit_size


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
        if missing := [
            *incompatible.missing_keys,
            *(name for name, *_ in incompatible.incorrect_shapes),
        ]:
            raise ValueError(f"the weights do not fit the config: {listing(missing, 3)}")


class Rcnn(Runs):
    def __init__(self, config: str, weights: str, device: str, precision: str) -> None:
        super().__init__(device, precision)
        self.source, self.config = config, get_cfg()
        self.config.set_new_allowed(True)
        self.config.merge_from_file(config, allow_unsafe=False)
        self.config.MODEL.DEVICE = device
        self.model = build_model(self.config).eval()
        _Checkpointer(self.model).load(weights, checkpointables=[])
        sides = self.config.INPUT
        self.resize = ResizeShortestEdge([sides.MIN_SIZE_TEST] * 2, sides.MAX_SIZE_TEST)

    @property
    def names(self) -> list[str]:
        """From the config's own `CLASS_NAMES`, or else from the dataset that it names."""
        count, datasets = self.config.MODEL.ROI_HEADS.NUM_CLASSES, self.config.DATASETS.TRAIN
        known = MetadataCatalog.get(datasets[0]).get("thing_classes", []) if datasets else []
        if len(names := self.config.get("CLASS_NAMES") or known) != count:
            raise HoipipeError(f"{self.source}: add CLASS_NAMES, a list of its {count} categories")
        return list(names)

    def _input(self, image: Image.Image) -> dict[str, Any]:
        pixels = np.asarray(limit_size(image)[0])[
            :, :, :: -1 if self.config.INPUT.FORMAT == "BGR" else 1
        ]
        pixels = self.resize.get_transform(pixels).apply_image(pixels)
        return {"image": torch.tensor(pixels.transpose(2, 0, 1), dtype=torch.float32)}

    def _given(self, image: Image.Image, boxes: np.ndarray, classes: np.ndarray, head: str) -> Any:
        """Run the per-instance heads on these boxes. Also gives the factors from the image's pixels."""
        if not self.config.MODEL[head]:
            raise HoipipeError(f"{self.source}: {head} is off, so this model cannot do that job")
        inputs = self._input(image)
        height, width = inputs["image"].shape[1:]
        factors = np.array([width / image.width, height / image.height])
        scaled = Boxes(torch.tensor(boxes * np.tile(factors, 2), dtype=torch.float32))
        given = Instances((height, width), pred_boxes=scaled, pred_classes=torch.tensor(classes))
        with self.computing():
            return self.model.inference([inputs], [given], do_postprocess=False)[0], factors

    def detect(self, images: Sequence[Image.Image]) -> list[dict[str, np.ndarray]]:
        """One image at a time, as detectron2 pads a batch. Its mask head is not run."""
        found, heads = [], self.model.roi_heads
        for image in images:
            with self.computing():
                batch = self.model.preprocess_image([self._input(image)])
                features = self.model.backbone(batch.tensor)
                proposals, _ = self.model.proposal_generator(batch, features, None)
                (instances,) = heads._forward_box(features, proposals)
            height, width = instances.image_size
            boxes = instances.pred_boxes.tensor.float().cpu().numpy() / np.tile([width, height], 2)
            found.append(
                {
                    "box": boxes * np.tile(image.size, 2),
                    "score": instances.scores.float().cpu().numpy(),
                    "category": object_array(self.names)[instances.pred_classes.cpu().numpy()],
                }
            )
        return found

    def segment(
        self, image: Image.Image, boxes: np.ndarray, categories: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The mask head needs a category. One that it does not know gets an empty mask."""
        classes = join_objects(categories, self.names)
        instances, _ = self._given(image, boxes, classes.clip(0), "MASK_ON")
        for mask, box, known in zip(
            instances.pred_masks.float().cpu(), boxes, classes >= 0, strict=True
        ):
            pasted = paste_masks_in_image(
                mask, torch.tensor(box[None]), (image.height, image.width)
            )
            yield pasted[0].numpy() & known

    def pose(self, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
        instances, factors = self._given(image, boxes, np.zeros(len(boxes), int), "KEYPOINT_ON")
        return np.asarray(instances.pred_keypoints.float().cpu().numpy() / np.append(factors, 1))

    def describe(self, images: Sequence[Image.Image], _side: int) -> list[FeatureMap]:
        """At the config's own input size, with the padding cut off."""
        shapes = self.model.backbone.output_shape()
        finest, coarsest = (
            pick(shapes, key=lambda name: shapes[name].stride) for pick in (min, max)
        )
        stride, maps = shapes[finest].stride, []
        for image in images:
            with self.computing():
                batch = self.model.preprocess_image([self._input(image)])
                features = self.model.backbone(batch.tensor)
            rows, columns = (max(round(side / stride), 1) for side in batch.image_sizes[0])
            values = features[finest][0, :, :rows, :columns].float()
            maps.append(FeatureMap(values, features[coarsest][0].float().mean((1, 2)), stride))
        return maps
