"""The parts stage: R×R parts per instance, and 17 body parts per person."""

from functools import partial
from typing import Any

import numpy as np

from hoipipe.models.perception.part_geometry import box_points, mask_points, part_boxes
from hoipipe.settings.stage_settings import PartsSettings
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.graph.task import Computation, Results, ShardInputs


def _cut_objects(settings: PartsSettings, masked: bool, shard: ShardInputs) -> Results:
    from hoipipe.data.masks import decode

    for row in range(len(shard)):
        boxes = shard.reader.read("selection", row)["box"]
        masks = shard.reader.read("masks", row)["counts"] if masked else ()
        points = box_points(boxes, settings.grid)
        valid = np.ones(points.shape[:2], bool)
        for instance, counts in enumerate(masks):
            if counts:
                mask = decode(counts, *shard.image(row).size)
                points[instance], valid[instance] = mask_points(mask, boxes[instance], settings)
        parts = part_boxes(points, valid, boxes, settings.size)
        record = {"point": points.astype(np.float32), "box": parts, "valid": valid}
        yield row, {ObjectPartsNode.kind: record}


def _cut_people(size: float, shard: ShardInputs) -> Results:
    for row in range(len(shard)):
        poses = shard.reader.read("keypoints", row)["keypoints"]
        people = shard.reader.read("selection", row)["box"][: len(poses)]
        valid = poses[..., 2] > 0
        parts = part_boxes(poses[..., :2], valid, people, size)
        yield row, {BodyPartsNode.kind: {"box": parts, "valid": valid}}


class ObjectPartsNode(ImageNode):
    """R² parts per instance. One with no mask, and every one without `masks`, fills its box."""

    stage = "parts"
    kind = "object_parts"
    suffix = ".parquet"

    def __init__(self, parts: PartsSettings, selection: ImageNode, masks: ImageNode | None) -> None:
        super().__init__(selection.cache, [selection, masks] if masks else [selection])
        self.parts = parts
        self.masked = masks is not None

    def settings(self) -> dict[str, Any]:
        """R, r and γ."""
        return self.parts.keyed()

    def computation(self) -> Computation:
        """Finds a point in each bin of a mask, and a square around it."""
        return partial(_cut_objects, self.parts, self.masked)


class BodyPartsNode(ImageNode):
    """A square around each keypoint of each person."""

    stage = "parts"
    kind = "body_parts"
    suffix = ".parquet"

    def __init__(self, parts: PartsSettings, selection: ImageNode, keypoints: ImageNode) -> None:
        super().__init__(selection.cache, [selection, keypoints])
        self.parts = parts

    def settings(self) -> dict[str, Any]:
        """γ alone."""
        return self.parts.pick("size")

    def computation(self) -> Computation:
        """Clips the squares to their people's boxes."""
        return partial(_cut_people, self.parts.size)
