"""Masks and poses that exist already, handed to the selected boxes that overlap them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hoipipe.data.arrays import object_array
from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.data.boxes import MATCH_IOU, from_xywh, iou_matrix
from hoipipe.data.vocabulary import common_name
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage, PoseEstimator, Segmenter

T = TypeVar("T")
SAME_INSTANCE = 0.9  # boxes this close are one instance, whatever their categories
SEEN_JOINT = 0.2  # the confidence from which a joint counts, as for ViTPose. Labels have 1 or 2
Extent = Sequence[float]  # x, y, width, height


class Offer(NamedTuple):
    """A mask or a pose as COCO writes it, with its box if it comes with one, and its category."""

    value: Any
    box: Extent | None
    category: str


def _best_offers(
    instances: DetectedBoxes, boxes: np.ndarray, categories: Sequence[str]
) -> np.ndarray:
    """For each instance, the one of `boxes` (M, 4) that overlaps it most, or -1."""
    if not len(boxes):
        return np.full(len(instances), -1)
    own_names = object_array([common_name(name) for name in instances.category])
    same = own_names[:, None] == object_array([common_name(name) for name in categories])
    overlap = iou_matrix(instances.box, boxes)
    overlap *= overlap >= np.where(same, MATCH_IOU, SAME_INSTANCE)
    preference = overlap + (same & (overlap > 0))  # any of the same category beats the others
    return np.where(overlap.any(1), preference.argmax(1), -1)


def _parse_mask(value: Any, image: InputImage) -> tuple[str, Extent]:
    from hoipipe.data import masks

    counts = masks.from_coco(value, *image.size)
    return counts, masks.bounding_box(counts, *image.size)


def _parse_pose(value: Any, _image: InputImage) -> tuple[np.ndarray, Extent]:
    pose = np.array(value, float).reshape(KEYPOINTS, 3)
    pose[pose[:, 2] < SEEN_JOINT] = 0
    seen = pose[pose[:, 2] > 0, :2]
    if not len(seen):
        return pose, [0, 0, 0, 0]
    return pose, [*seen.min(0), *np.ptp(seen, axis=0)]


def has_faint_joints(poses: Iterable[Any]) -> bool:
    """Whether any of these poses, as COCO writes them, has a confidence too low to count but above 0."""
    confidences = (np.array(pose, float).reshape(KEYPOINTS, 3)[:, 2] for pose in poses)
    return any(((own > 0) & (own < SEEN_JOINT)).any() for own in confidences)


class Borrower(Segmenter, PoseEstimator):
    """Computes no mask or pose, and borrows them. A subclass implements `offers` and `origin`."""

    reads_pixels = False

    @abstractmethod
    def offers(self, image: InputImage, field: str) -> list[Offer]:
        """All that there is for an image under COCO's `field`: `segmentation` or `keypoints`."""

    @abstractmethod
    def origin(self, image: InputImage) -> str:
        """Where an image's offers come from, for a message."""

    def _borrow(
        self,
        image: InputImage,
        instances: DetectedBoxes,
        field: str,
        parse: Callable[[Any, InputImage], tuple[T, Extent]],
        nothing: T,
    ) -> list[T]:
        """A value per instance. `parse` gives an offer's value in our form, and its extent."""
        offers = self.offers(image, field)
        values = []
        boxes = []
        for offer in offers:
            try:
                value, extent = parse(offer.value, image)
            except (ValueError, TypeError, KeyError) as error:
                raise HoipipeError(
                    f"{self.origin(image)}: {field} of {image.name}: {error}"
                ) from None
            values.append(value)
            boxes.append(offer.box or extent)
        corners = from_xywh(np.array(boxes, float).reshape(-1, 4))
        best = _best_offers(instances, corners, [offer.category for offer in offers])
        return [values[position] if position >= 0 else nothing for position in best]

    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        """The mask of the offer that overlaps each instance most."""
        return self._borrow(image, instances, "segmentation", _parse_mask, "")

    def estimate_poses(self, image: InputImage, people: DetectedBoxes) -> np.ndarray:
        """The pose of the offer that overlaps each person most."""
        blank = np.zeros((KEYPOINTS, 3))
        return np.array(self._borrow(image, people, "keypoints", _parse_pose, blank))
