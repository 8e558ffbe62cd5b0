"""The demo as a custom dataset."""

import csv

import numpy as np
from PIL import Image

from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.triplet_table import COLUMNS
from tests.helpers.project import Project


def as_custom(project, folder):
    """The demo's labels as CSV files, with one image of nothing added to each split."""
    custom = Project(folder, "custom")
    custom.root.mkdir(parents=True)
    (custom.root / "images").symlink_to(project.root / "images")
    for name in ("train", "test"):
        split, rows = DATASETS["demo"].load(project.root, [name]), [[f"{name}.png"]]
        Image.new("RGB", (50, 40)).save(custom.root / "images" / f"{name}.png")
        for link in range(len(split.triplets)):
            verb, role = split.vocabulary.actions[split.triplets.action[link]]
            category, boxes = (
                split.object_categories[link],
                np.concatenate([b[link] for b in split.pair_boxes]),
            )
            image = split.images.path(split.triplets.image[link]).relative_to(
                project.root / "images"
            )
            if role != "agent" or verb == "smile":
                target = split.vocabulary.objects[category] if category >= 0 else ""
                rows.append([image, verb, role, target, *("" if np.isnan(v) else v for v in boxes)])
        with (custom.root / f"{name}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([[c for c in COLUMNS if c != "score"], *rows])
    return custom


LABELLED = ("detect.boxes=annotations", "detect.masks=box", "detect.keypoints=none")
