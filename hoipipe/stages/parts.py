"""The parts stage: R×R parts per instance, and 17 body parts per person."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hoipipe.models.perception.part_geometry import box_points, mask_points, part_boxes
from hoipipe.settings.stage_settings import PartsSettings
from hoipipe.stages.graph.node import Node, Results, ShardTask, Work, node


@dataclass(frozen=True)
class ObjectParts(Work):
    """An instance with no mask counts as filling its box."""

    settings: PartsSettings

    def run(self, shard: ShardTask) -> Results:
        from hoipipe.data.masks import decode

        for row in range(len(shard)):
            boxes = shard.reader.read("selection", row)["box"]
            points = box_points(boxes, self.settings.grid)
            valid = np.ones(points.shape[:2], bool)
            for instance, counts in enumerate(
                shard.reader.read("masks", row)["counts"] if "masks" in shard.reader else ()
            ):
                if counts:
                    mask = decode(counts, *shard.size(row))
                    found = mask_points(mask, boxes[instance], self.settings)
                    points[instance], valid[instance] = found
            parts = part_boxes(points, valid, boxes, self.settings.size)
            record = {"point": points.astype(np.float32), "box": parts, "valid": valid}
            yield row, {"object_parts": record}


@dataclass(frozen=True)
class BodyParts(Work):
    size: float

    def run(self, shard: ShardTask) -> Results:
        for row in range(len(shard)):
            poses = shard.reader.read("keypoints", row)["keypoints"]
            people = shard.reader.read("selection", row)["box"][: len(poses)]
            valid = poses[..., 2] > 0
            parts = part_boxes(poses[..., :2], valid, people, self.size)
            yield row, {"body_parts": {"box": parts, "valid": valid}}


def object_parts_node(
    cache: Path, settings: PartsSettings, selection: Node, masks: Node | None
) -> Node:
    work = ObjectParts(settings)
    return node(cache, "object_parts.parquet", work, settings.pick(), [selection, masks])


def body_parts_node(cache: Path, settings: PartsSettings, selection: Node, keypoints: Node) -> Node:
    work = BodyParts(settings.size)
    return node(cache, "body_parts.parquet", work, settings.pick("size"), [selection, keypoints])
