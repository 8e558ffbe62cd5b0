"""Boxes, masks and keypoints from a dataset's own labels."""

from collections.abc import Sequence

import numpy as np

from hoipipe.data.boxes import merge_repeats, to_xywh
from hoipipe.data.split import LabelledInstances
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.borrowing import Borrower, Offer
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector, InputImage

MOST_ANNOTATED = 1000  # boxes in one image


def annotated_boxes(image: InputImage, paired_only: bool = False) -> DetectedBoxes:
    """An image's labelled boxes at score 1: all but crowds, or only those that are in a triplet."""
    split = image.split
    rows = split.instance_rows(image.row)
    kept = split.paired[rows] if paired_only else ~split.instances.crowd[rows]
    if kept.sum() > MOST_ANNOTATED:
        raise HoipipeError(
            f"{image.name} has {kept.sum()} labelled boxes; the limit is {MOST_ANNOTATED}"
        )
    box = split.instances.box[rows][kept]
    category = split.category_names[rows][kept]
    if split.repeats and len(box):
        box, category = merge_repeats(box, category)
    return DetectedBoxes.of(box, np.ones(len(box)), category)


def annotated_values(instances: LabelledInstances, field: str) -> np.ndarray | None:
    """Each instance's `segmentation` or `keypoints`, or None if the labels have no such field."""
    return instances.outline if field == "segmentation" else instances.pose


class FromAnnotations(Detector, Borrower):
    """Perception that reads each image's labels."""

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        """Each image's labelled boxes."""
        return [annotated_boxes(image) for image in images]

    def offers(self, image: InputImage, field: str) -> list[Offer]:
        """The masks or poses of the image's labelled instances, less the crowds."""
        rows = image.split.instance_rows(image.row)
        instances = image.split.instances[rows]
        values = annotated_values(instances, field)
        if values is None:
            return []
        offers = map(
            Offer, values, to_xywh(instances.box).tolist(), image.split.category_names[rows]
        )
        return [
            offer
            for offer, crowd in zip(offers, instances.crowd, strict=True)
            if offer.value and not crowd
        ]

    def origin(self, image: InputImage) -> str:
        """The labels."""
        return "the labels"
