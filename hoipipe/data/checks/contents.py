"""Statistics of a split's labels, and its suspicious boxes."""

from collections import Counter
from typing import Any

import numpy as np

from hoipipe.data.split import Split

SLACK = 2  # pixels by which a box may pass its image's edge; the benchmarks' own boxes do
SLACK_FRACTION = 0.01
CROSSING = "boxes over the border"  # a few are normal


def counts(split: Split) -> dict[str, Any]:
    """Count a split's images, boxes and triplets, and the triplets of each class."""
    per_class = Counter(split.classes.tolist())
    return {
        "images": len(split),
        "without_labels": len(split) - len(np.unique(split.triplets.image)),
        "boxes": len(split.instances),
        "triplets": len(split.triplets),
        "classes": {
            split.vocabulary.class_names[number]: count
            for number, count in sorted(per_class.items())
        },
    }


def odd_boxes(split: Split, sizes: np.ndarray) -> dict[str, list[str]]:
    """List the suspicious labelled boxes by kind. `sizes` (images, 2) are 0 where unknown."""
    box = split.instances.box
    size = sizes[split.instances.image]
    slack = SLACK + SLACK_FRACTION * size
    size_known = size[:, 0] > 0
    crossing = ((box[:, :2] < -slack) | (box[:, 2:] > size + slack)).any(1) & size_known
    outside = ((box[:, 2:] <= 0) | (box[:, :2] >= size)).any(1) & crossing
    kinds = {
        "empty or reversed boxes": (box[:, 2:] <= box[:, :2]).any(1),
        "boxes outside their image": outside,
        "boxes within one pixel, as if given in shares of the image": (box[:, 2:] <= 1).all(1),
        CROSSING: crossing & ~outside,
    }
    names = split.images.name[split.instances.image]
    return {
        kind: [f"{names[row]}: {box[row].tolist()}" for row in np.flatnonzero(odd)]
        for kind, odd in kinds.items()
        if odd.any()
    }
