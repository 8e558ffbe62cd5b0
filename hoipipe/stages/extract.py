"""The extract stage: one backbone pass gives a coarse map, instance crops and body part crops."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hoipipe.data.arrays import Record
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.node import Node, Results, ShardTask, Work, identity, node, open_network

if TYPE_CHECKING:
    from hoipipe.models.perception.networks.backbones import FeatureMap

MAP_STRIDE = 14


@dataclass(frozen=True)
class Features(Work):
    """A stored value stands for `value * scale + offset`, with both given per image and channel."""

    side: int
    storage: str

    def _records(self, shard: ShardTask, row: int, found: "FeatureMap") -> dict[str, Record]:
        from hoipipe.models.features import INSTANCE_CELLS, PART_CELLS, FeatureEncoder

        encoder = FeatureEncoder(found.values, found.summary, self.storage)
        size = np.tile(shard.size(row), 2)
        records = {"maps": encoder.map_record(math.ceil(MAP_STRIDE / found.stride))}
        if "crops" in shard.outputs:
            boxes = shard.reader.read("selection", row)["box"]
            records["crops"] = encoder.crops_record(boxes / size, INSTANCE_CELLS)
        if "part_crops" in shard.outputs:
            parts = shard.reader.read("body_parts", row)
            records["part_crops"] = encoder.crops_record(
                parts["box"][parts["valid"]] / size, PART_CELLS
            )
        return records

    def run(self, shard: ShardTask) -> Results:
        for batch in shard.batches():
            rows, images = zip(*batch, strict=True)
            for row, found in zip(rows, shard.load().describe(images, self.side), strict=True):
                yield row, self._records(shard, row, found)


def feature_nodes(
    cache: Path, settings: Settings, download: bool, selection: Node, body_parts: Node | None
) -> list[Node]:
    """Only valid body parts are cropped. They are stored person by person, in keypoint order."""
    network = open_network(cache, "extract.backbone", settings, download)
    work = Features(settings.extract.side, settings.extract.storage, network=network)
    used = settings.extract.pick("side", "precision", "storage")
    inputs = identity(network, "extract.backbone")
    parents = {"maps": None, "crops": selection} | (
        {"part_crops": body_parts} if body_parts else {}
    )
    notes = {"source": settings.extract.backbone}
    return [
        node(cache, f"{kind}.h5", work, used, [parent], ("pixels",), inputs, notes)
        for kind, parent in parents.items()
    ]
