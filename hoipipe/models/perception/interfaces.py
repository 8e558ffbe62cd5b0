"""What detectors, segmenters, pose estimators and backbones take and give. No torch is imported here.

Networks implement these, and so do results files and annotations. Boxes are x1, y1, x2, y2 in pixels
of the image at its full size.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays, object_array
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import normalise_name

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor


@dataclass(frozen=True)
class InputImage:
    """The image at `row` of a split. `decoded` holds its pixels, if they were read ahead."""

    split: Split
    row: int
    decoded: "Image | None" = None

    @property
    def pixels(self) -> "Image":
        """The image in RGB, at its full size."""
        return self.decoded or self.split.load_image(self.row)

    @property
    def name(self) -> str:
        """Its name, as in the prediction table."""
        return str(self.split.images.name[self.row])

    @property
    def split_name(self) -> str:
        """The name of the split that it came from, of those that may have been read as one."""
        return str(self.split.images.split[self.row])

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        width, height = self.split.images.size[self.row].tolist()
        return width, height


@dataclass(frozen=True)
class DetectedBoxes(AlignedArrays):
    """Boxes in one image."""

    box: np.ndarray  # (N, 4)
    score: np.ndarray  # (N,) from 0 to 1
    category: np.ndarray  # (N,) names

    @classmethod
    def of(cls, box: Any, score: Any, category: Any) -> Self:
        """From any sequences, in the types and with the spelling that the cache holds."""
        return cls(
            np.asarray(box, np.float32).reshape(-1, 4),
            np.asarray(score, np.float32),
            object_array([normalise_name(name) for name in category]),
        )


@dataclass(frozen=True)
class FeatureMap:
    """A backbone's output for one image."""

    values: "Tensor"  # (C, H, W), which span the image exactly
    summary: "Tensor"  # (S,) of the image as a whole
    stride: int  # a cell's side, in pixels of the image that the network saw


class Detector(ABC):
    """Finds people and objects."""

    @abstractmethod
    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        """Per image, every box that it proposes, however low its score."""


class Segmenter(ABC):
    """Gives the masks of boxes."""

    @abstractmethod
    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        """Per instance, its mask as COCO's RLE at the image's size, or the empty string for none."""


class PoseEstimator(ABC):
    """Gives the keypoints of people."""

    @abstractmethod
    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        """(people, 17, 3): x, y and a confidence, which is 0 for a joint that was not found."""


class Backbone(ABC):
    """Gives feature maps of whole images."""

    @abstractmethod
    def feature_maps(self, images: Sequence[InputImage]) -> list[FeatureMap]:
        """A map per image. No image's map depends on the others."""
