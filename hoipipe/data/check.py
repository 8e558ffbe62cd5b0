"""What a dataset holds, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from hoipipe.data.images import size_mismatch
from hoipipe.data.split import Split

SLACK = 2  # pixels by which a box may pass its image's edge; the benchmarks' own boxes do
SLACK_SHARE = 0.01


def counts(split: Split) -> dict[str, Any]:
    per_class = Counter(split.classes.tolist())
    return {
        "images": len(split),
        "without_labels": len(split) - len(np.unique(split.triplets.image)),
        "boxes": len(split.instances),
        "triplets": len(split.triplets),
        "classes": {
            split.vocabulary.class_names[number]: n for number, n in sorted(per_class.items())
        },
    }


def problems(split: Split, files: Sequence[Any]) -> dict[str, list[str]]:
    """`files` holds, per image, (checksum, orientation, width, height), a message, or None."""
    found, sizes = defaultdict(list), split.images.size.copy()
    for row, entry in enumerate(files):
        if entry is None:
            found["missing images"].append(str(split.images.path(row)))
        elif isinstance(entry, str):
            found["unreadable images"].append(entry)
        elif not sizes[row, 0]:
            sizes[row] = entry[2:]
        elif entry[2:] != sizes[row].tolist():
            found["size mismatches"].append(
                size_mismatch(split.images.path(row), entry[2:], sizes[row])
            )
    box, size = split.instances.box, sizes[split.instances.image]
    slack = SLACK + SLACK_SHARE * size
    outside = ((box[:, :2] < -slack) | (box[:, 2:] > size + slack)).any(1) & (size[:, 0] > 0)
    kinds = {
        "empty or reversed boxes": (box[:, 2:] <= box[:, :2]).any(1),
        "boxes outside their image": outside,
        "boxes within one pixel, as if given in shares of the image": (box[:, 2:] <= 1).all(1),
    }
    for kind, bad in kinds.items():
        for row in np.flatnonzero(bad).tolist():
            found[kind].append(
                f"{split.images.name[split.instances.image[row]]}: {box[row].tolist()}"
            )
    return dict(found)


def overlaps(splits: Sequence[Split], files: Sequence[Sequence[Any]]) -> dict[str, list[str]]:
    """Images that two splits share, by name or by content."""
    found = {}
    for (one, its), (other, others) in combinations(zip(splits, files, strict=True), 2):
        names = set(one.images.name)
        sums = {
            e[0]: name for name, e in zip(one.images.name, its, strict=True) if isinstance(e, list)
        }
        shared = [
            name if name in names else f"{name} (a copy of {sums[entry[0]]})"
            for name, entry in zip(other.images.name, others, strict=True)
            if name in names or (isinstance(entry, list) and entry[0] in sums)
        ]
        if shared:
            found[f"images in both {one.name} and {other.name}"] = shared
    return found
