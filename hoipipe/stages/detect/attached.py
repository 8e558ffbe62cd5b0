"""The rest of the detect stage: the selected instances' masks and keypoints."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data import boxes as geometry
from hoipipe.data.arrays import Record, object_array
from hoipipe.data.formats.coco_results import Entry
from hoipipe.data.skeleton import KEYPOINTS
from hoipipe.data.vocabulary import PERSON, common_name
from hoipipe.errors import HoipipeError
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.node import Node, Results, ShardTask, node
from hoipipe.stages.graph.sources import Sourced

SAME_INSTANCE = 0.9  # boxes this close are one instance, whatever their categories
POSE_MARGIN = 0.15  # of a person's longer side: a joint within it is not outside the box


def attach(chosen: Record, boxes: Any, categories: Any) -> np.ndarray:
    """For each selected instance, the given box that overlaps it most, or -1."""
    if not len(boxes):
        return np.full(len(chosen["box"]), -1)
    overlap = geometry.iou_matrix(chosen["box"], np.asarray(boxes))
    own, given = (
        object_array(list(map(common_name, names))) for names in (chosen["category"], categories)
    )
    same = own[:, None] == given
    overlap *= overlap >= np.where(same, geometry.MATCH_IOU, SAME_INSTANCE)
    return np.where(overlap.any(1), (overlap + same * (overlap > 0)).argmax(1), -1)


class Attached(Sourced):
    """A value per selected instance: computed for its box, or borrowed from an overlapping one."""

    kind: str
    column: str  # of the annotated instances

    def instances(self, shard: ShardTask, row: int) -> Record:
        return shard.reader.read("selection", row)

    def compute(self, network: Any, image: Any, chosen: Record) -> list[Any]:
        raise NotImplementedError

    def parse(self, value: Any, size: tuple[int, int]) -> tuple[Any, list[float]]:
        """A COCO value in our form, and its extent as x, y, width, height."""
        raise NotImplementedError

    def record(self, values: list[Any], chosen: Record, tally: Counter[str]) -> Record:
        """None in `values` is an instance for which there is nothing."""
        raise NotImplementedError

    def _borrow(
        self, shard: ShardTask, row: int, chosen: Record, entries: list[Entry]
    ) -> list[Any]:
        split, rows = shard.split, shard.split.instance_rows(row)
        if self.file:
            offers = [(e[self.field], e.get("bbox"), e["category"]) for e in entries]
        else:
            boxed = split.instances[rows]
            sized = geometry.to_xywh(boxed.box).tolist()
            given = zip(getattr(boxed, self.column), sized, split.category_names[rows], strict=True)
            offers = [
                offer
                for offer, crowd in zip(given, boxed.crowd, strict=True)
                if offer[0] and not crowd
            ]
        try:
            parsed = [self.parse(value, shard.size(row)) for value, _, _ in offers]
        except (ValueError, TypeError, KeyError) as error:
            source = self.path(split.images.split[row]) if self.file else "the labels"
            raise HoipipeError(
                f"{source}: {self.field} of {split.images.name[row]}: {error}"
            ) from None
        boxes = [box or extent for (_, box, _), (_, extent) in zip(offers, parsed, strict=True)]
        found = attach(
            chosen, geometry.from_xywh(np.reshape(boxes, (-1, 4))), [o[2] for o in offers]
        )
        return [parsed[position][0] if position >= 0 else None for position in found]

    def run(self, shard: ShardTask) -> Results:
        chosen = [self.instances(shard, row) for row in range(len(shard))]
        busy = [row for row in range(len(shard)) if len(chosen[row]["box"])]
        values: dict[int, list[Any]] = {row: [] for row in set(range(len(shard))) - set(busy)}
        if self.network:
            for batch in shard.batches(busy):
                values |= {
                    row: self.compute(shard.load(), image, chosen[row]) for row, image in batch
                }
        else:
            entries = self.entries(shard.split, busy) if self.file else [[] for _ in busy]
            for row, own in zip(busy, entries, strict=True):
                values[row] = self._borrow(shard, row, chosen[row], own)
        for row, found in values.items():
            yield row, {self.kind: self.record(found, chosen[row], shard.tally)}

    def review(self, tally: Counter[str]) -> str:
        lacking, total = tally["lacking"], tally["instances"]
        return f"{lacking:,} of {total:,} instances have no {self.kind}" if lacking else ""


class Masks(Attached):
    kind, column = "masks", "outline"

    def compute(self, network: Any, image: Any, chosen: Record) -> list[Any]:
        from hoipipe.data.masks import encode

        found = network.segment(image, chosen["box"], chosen["category"])
        return [encode(mask) if mask.any() else None for mask in found]

    def parse(self, value: Any, size: tuple[int, int]) -> tuple[Any, list[float]]:
        from hoipipe.data import masks

        counts = masks.from_coco(value, *size)
        return counts, masks.extent(counts, *size)

    def record(self, values: list[Any], chosen: Record, tally: Counter[str]) -> Record:
        tally.update(instances=len(values), lacking=sum(not counts for counts in values))
        return {"counts": object_array([counts or "" for counts in values])}


class Keypoints(Attached):
    kind, column = "keypoints", "pose"

    def instances(self, shard: ShardTask, row: int) -> Record:
        chosen = super().instances(shard, row)
        return {name: values[chosen["category"] == PERSON] for name, values in chosen.items()}

    def compute(self, network: Any, image: Any, chosen: Record) -> list[Any]:
        return list(network.pose(image, chosen["box"]))

    def parse(self, value: Any, size: tuple[int, int]) -> tuple[Any, list[float]]:
        pose = np.array(value, float).reshape(KEYPOINTS, 3)
        seen = pose[pose[:, 2] > 0, :2]
        return pose, [*seen.min(0), *np.ptp(seen, axis=0)] if len(seen) else [0] * 4

    def record(self, values: list[Any], chosen: Record, tally: Counter[str]) -> Record:
        blank = np.zeros((KEYPOINTS, 3))
        poses = np.array([blank if pose is None else pose for pose in values], np.float32)
        poses, box = poses.reshape(-1, KEYPOINTS, 3), chosen["box"][:, None]
        seen = poses[..., 2] > 0
        margin = POSE_MARGIN * (box[..., 2:] - box[..., :2]).max(-1, keepdims=True)
        outside = (poses[..., :2] < box[..., :2] - margin) | (
            poses[..., :2] > box[..., 2:] + margin
        )
        tally.update(instances=len(poses), lacking=int((~seen.any(1)).sum()))
        tally.update(joints=int(seen.sum()), outside=int((seen & outside.any(-1)).sum()))
        return {"keypoints": poses * seen[..., None]}

    def review(self, tally: Counter[str]) -> str:
        if 2 * tally["outside"] > tally["joints"]:
            raise HoipipeError(
                f"{tally['outside']:,} of {tally['joints']:,} keypoints fall outside their people's "
                "boxes. They must be x, y, confidence in pixels of the whole image; change "
                f"{self.setting}."
            )
        return super().review(tally)


def attached_node(
    kind: type[Attached], cache: Path, settings: Settings, download: bool, selection: Node
) -> Node:
    """Masks or keypoints."""
    work = kind.of(cache, f"detect.{kind.kind}", settings, download)
    return node(cache, f"{kind.kind}.parquet", work, parents=[selection], **work.keyed(settings))
