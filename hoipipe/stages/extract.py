"""The extract stage: one backbone pass gives a coarse map, instance crops and body part crops."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hoipipe.cache.shard_formats import Record
from hoipipe.errors import HoipipeError
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.node import Node, Results, ShardTask, Work, identity, node, open_network

if TYPE_CHECKING:
    from hoipipe.models.perception.networks.backbones import FeatureMap

INSTANCE_CELLS, PART_CELLS, MAP_STRIDE = 7, 5, 14


@dataclass(frozen=True)
class Features(Work):
    """A stored value stands for `value * scale + offset`, with both given per image and channel."""

    side: int
    storage: str

    def _records(self, shard: ShardTask, row: int, found: "FeatureMap") -> dict[str, Record]:
        import torch
        from torch.nn.functional import adaptive_avg_pool2d

        from hoipipe.models.roi_align import crop

        values = found.values.permute(1, 2, 0).contiguous()
        if not values.isfinite().all():
            raise HoipipeError("the backbone's features are not finite; raise extract.precision")
        offset, top = values.flatten(0, 1).aminmax(dim=0)
        scale = (top - offset).clamp(min=1e-6) / 255

        def stored(features: torch.Tensor, **others: Any) -> Record:
            levels = (features - offset) / scale
            levels = (
                levels.round().clamp(0, 255).byte() if self.storage == "uint8" else levels.half()
            )
            fields = {"values": levels, "scale": scale[None], "offset": offset[None], **others}
            return {name: torch.as_tensor(field).cpu().numpy() for name, field in fields.items()}

        def cropped(boxes: np.ndarray, cells: int) -> Record:
            shares = values.new_tensor(boxes / np.tile(shard.size(row), 2))
            return stored(crop(values, shares, cells, cells))

        records = {}
        if "maps" in shard.outputs:
            factor = math.ceil(MAP_STRIDE / found.stride)
            height, width = (math.ceil(length / factor) for length in values.shape[:2])
            coarse = adaptive_avg_pool2d(found.values, (height, width)).flatten(1).T
            records["maps"] = stored(coarse, shape=[[height, width]], summary=found.summary[None])
        if "crops" in shard.outputs:
            records["crops"] = cropped(shard.reader.read("selection", row)["box"], INSTANCE_CELLS)
        if "part_crops" in shard.outputs:
            parts = shard.reader.read("body_parts", row)
            records["part_crops"] = cropped(parts["box"][parts["valid"]], PART_CELLS)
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
