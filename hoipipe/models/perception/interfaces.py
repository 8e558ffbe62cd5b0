"""The interfaces of detectors, segmenters, pose estimators and backbones. No torch is imported here.

Networks implement these, and so do results files and annotations. Boxes are x1, y1, x2, y2 in pixels of
the image at its full size.

A method that takes several images may return an iterator. The call then only starts the network;
iterating waits for it and post-processes the results, while the next batch runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays, object_array
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import normalise_name
from hoipipe.errors import HoipipeError
from hoipipe.settings.section import OwnSettings

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

USUAL_STRIDE = 16


def _as_floats(values: Any, what: str) -> np.ndarray:
    """Convert a sequence, array or tensor to a float32 array. `what` names it in the error."""
    try:
        return np.asarray(values.tolist() if hasattr(values, "detach") else values, np.float32)
    except (TypeError, ValueError, RuntimeError):
        raise HoipipeError(
            f"{what} must be numbers, in rows of one length, not {values!r:.80}"
        ) from None


@dataclass(frozen=True)
class InputImage:
    """The image at `row` of a split, which is decoded on demand.

    If it was read ahead, `decoded` holds its pixels, or `staged` its network's preprocessed input.
    """

    split: Split
    row: int
    decoded: "Image | None" = None
    staged: Any = None

    @property
    def pixels(self) -> "Image":
        """The image in RGB, at its full size."""
        return self.decoded or self.split.load_image(self.row)

    @property
    def reduced(self) -> "Image":
        """The image in RGB, for a network that scales it down anyway. A huge one may come smaller."""
        source = self.split.images.source[self.row]
        return self.decoded or source.load_reduced(self.name, self.split.upright)

    @property
    def name(self) -> str:
        """The image's name, as in the prediction table."""
        return str(self.split.images.name[self.row])

    @property
    def split_name(self) -> str:
        """The name of the image's original split, as `split` may be several splits joined."""
        return str(self.split.images.split[self.row])

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height, in pixels."""
        width, height = self.split.images.size[self.row].tolist()
        return width, height


@dataclass(frozen=True)
class DetectedBoxes(AlignedArrays):
    """The boxes of one image, with their scores and category names."""

    box: np.ndarray  # (N, 4)
    score: np.ndarray  # (N,) from 0 to 1
    category: np.ndarray  # (N,) names

    @classmethod
    def of(cls, box: Any, score: Any, category: Any) -> Self:
        """Build from any sequences, arrays or tensors: check shapes, cast, and normalise the names."""
        boxes = _as_floats(box, "boxes")
        scores = _as_floats(score, "scores")
        if boxes.size and boxes.shape[1:] != (4,):
            raise HoipipeError(f"boxes must have the shape (N, 4), not {boxes.shape}")
        if isinstance(category, str) or not all(isinstance(name, str) for name in category):
            raise HoipipeError(
                f"categories must be a name for each box, such as 'person', not {category!r:.80}"
            )
        boxes = boxes.reshape(-1, 4)
        if scores.shape != (len(boxes),) or len(category) != len(boxes):
            raise HoipipeError(
                f"each box needs one score and one category, but the boxes have the shape "
                f"{boxes.shape}, the scores {scores.shape}, and the categories ({len(category)},)"
            )
        return cls(boxes, scores, object_array([normalise_name(name) for name in category]))


@dataclass(frozen=True)
class FeatureMap:
    """A backbone's output for one image."""

    values: "Tensor"  # (C, H, W), which span the image exactly
    summary: "Tensor"  # (S,) of the image as a whole
    stride: int = USUAL_STRIDE  # a cell's side, in pixels of the image that the network saw


class PerceptionModel:
    """Base class of detectors, segmenters, pose estimators and backbones.

    A plug-in is built once per process, with `(settings, device)`.
    """

    Settings: ClassVar[type[OwnSettings]] = OwnSettings
    reads_pixels: ClassVar[bool] = True
    gpu_batch: ClassVar[int] = 16  # the images that a GPU gets at once, unless the user says
    remark = ""  # a note for the user on how the network runs

    def __init__(self, settings: Any = None, device: Any = "cpu") -> None:
        self.settings = settings
        self.device = device

    def batch_shape(self, size: tuple[int, int]) -> Hashable:
        """Return the batching key for a (width, height). Only images with equal keys share a batch."""
        return None

    def read_ahead(self, image: InputImage) -> InputImage:
        """Return the image with its CPU preprocessing done. Several threads call this at once."""
        return replace(image, decoded=image.pixels)


class Detector(PerceptionModel, ABC):
    """Base class of object detectors. A subclass implements `detect`, and may list its `categories`."""

    role = "Detector"
    categories: ClassVar[Sequence[str]] = ()  # if given, labels of other categories are refused

    @abstractmethod
    def detect(self, images: Sequence[InputImage]) -> Iterable[DetectedBoxes]:
        """Return, for each image, every box that is proposed, however low its score."""


class Segmenter(PerceptionModel, ABC):
    """Base class of segmenters, which predict a mask for each box. A subclass implements `segment`."""

    role = "Segmenter"

    @abstractmethod
    def segment(self, image: InputImage, instances: DetectedBoxes) -> Sequence[Any]:
        """Return each instance's mask as COCO's RLE at the image's size, or "" for no mask.

        A plug-in returns a boolean array (height, width) per instance instead.
        """

    def segment_batch(
        self, images: Sequence[InputImage], instances: Sequence[DetectedBoxes]
    ) -> Iterable[Sequence[str]]:
        """Return the result of `segment` for each of several images."""
        return [self.segment(*given) for given in zip(images, instances, strict=True)]


class PoseEstimator(PerceptionModel, ABC):
    """Base class of top-down pose estimators. A subclass implements `estimate_poses`."""

    role = "PoseEstimator"

    @abstractmethod
    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        """Return keypoints (people, 17, 3): x, y and a confidence, which is 0 for a missing joint."""

    def estimate_batch(
        self, images: Sequence[InputImage], people: Sequence[DetectedBoxes]
    ) -> Iterable[np.ndarray]:
        """Return the result of `estimate_poses` for each of several images."""
        return [self.estimate_poses(*given) for given in zip(images, people, strict=True)]


class Backbone(PerceptionModel, ABC):
    """Base class of backbones. A subclass implements `feature_maps`, and sets `stride`."""

    role = "Backbone"
    stride = USUAL_STRIDE  # of its maps. Under 14, crops are cut before the map is made coarser

    @abstractmethod
    def feature_maps(self, images: Sequence[InputImage]) -> Iterable[FeatureMap]:
        """Return a feature map of each whole image. No map may depend on the batch's other images."""
