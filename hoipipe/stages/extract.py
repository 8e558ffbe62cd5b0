"""The extract stage: each feature set's map of an image, and crops of its instances and body parts.

A map is stored at a stride of 14 or coarser. If the backbone's is no finer, a head cuts the crops
from the stored map as it reads it, so other boxes never run the backbone again. A finer backbone's
crops are cut during its pass, and stored.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hoipipe.data.arrays import Record
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.interfaces import Backbone, FeatureMap, InputImage
from hoipipe.settings.head_settings import MAIN_FEATURES
from hoipipe.settings.run_settings import Settings, feature_prefix
from hoipipe.stages.graph.feeding import feed
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.graph.node import ImageNode, SourceNode
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.select import SELECTION

if TYPE_CHECKING:
    from hoipipe.models.features import RecordsDownload

MAP_STRIDE = 14


def feature_node_name(kind: str, feature_set: str) -> str:
    """Return a node's name: `maps` in the main feature set, and `maps:second` in one called `second`."""
    return kind if feature_set == MAIN_FEATURES else f"{kind}:{feature_set}"


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """A named backbone, as a computation: one forward pass gives an image's map and all its crops."""

    name: str
    backbone: NetworkSpec[Backbone]
    storage: str

    @classmethod
    def named(
        cls, name: str, cache: Path | None, settings: Settings, download: bool
    ) -> "FeatureSet":
        """Return the feature set that the settings define under this name."""
        backbone = NetworkSpec.of(cache, f"{feature_prefix(name)}.backbone", settings, download)
        return cls(name, backbone, settings.feature_sets[name].storage)

    @cached_property
    def stores_crops(self) -> bool:
        """Whether crops are stored, because the backbone's map is finer than the stored map."""
        stride = self.backbone.weights.stride
        return stride is not None and stride < MAP_STRIDE

    @staticmethod
    def _boxes(shard: ShardInputs, image: InputImage) -> dict[str, np.ndarray]:
        """Return the boxes to crop, by kind of crop, as fractions of the image's width and height."""
        boxes = {}
        if SELECTION in shard.reader:
            boxes["crops"] = shard.reader.read(SELECTION, image.row)["box"]
        if "body_parts" in shard.reader:
            parts = shard.reader.read("body_parts", image.row)
            boxes["part_crops"] = parts["box"][parts["valid"]]
        return {kind: corners / np.tile(image.size, 2) for kind, corners in boxes.items()}

    def _encode(self, features: FeatureMap, boxes: dict[str, np.ndarray]) -> "RecordsDownload":
        from hoipipe.models.features import (
            INSTANCE_CELLS,
            PART_CELLS,
            FeatureEncoder,
            RecordsDownload,
        )

        if features.stride < MAP_STRIDE and not self.stores_crops:
            raise HoipipeError(
                f"{self.backbone.setting}: its patches are {features.stride} pixels wide, which its "
                "config.json does not say; add patch_size to that file"
            )
        encoder = FeatureEncoder(features.values, features.summary, self.storage)
        records = {"maps": encoder.map_record(shrink=math.ceil(MAP_STRIDE / features.stride))}
        cells = {"crops": INSTANCE_CELLS, "part_crops": PART_CELLS}
        for kind, shares in boxes.items():
            records[kind] = encoder.crops_record(shares, cells[kind])
        return RecordsDownload(records)

    def __call__(self, shard: ShardInputs) -> Results:
        """Compute the maps, and the crops of whichever boxes the shard's reader has."""
        backbone = shard.open(self.backbone)

        def start(images: list[InputImage]) -> Iterable[dict[str, Record]]:
            boxes = [self._boxes(shard, image) for image in images]
            encoded: Iterable[RecordsDownload] = map(
                self._encode, backbone.feature_maps(images), boxes
            )
            if shard.device == "cuda":  # queue the encoding now; on a CPU, another thread does it
                encoded = list(encoded)
            return (records.wait() for records in encoded)

        return feed(shard, backbone, range(len(shard)), start)


class FeaturesNode(SourceNode[Backbone]):
    """The node of a feature set's maps; or, with a parent node of `boxes`, of its crops of them.

    Only valid body parts are cropped. They come person by person, in keypoint order.
    """

    stage = "extract"
    suffix = ".h5"
    batched_by_shape = True

    def __init__(self, feature_set: FeatureSet, kind: str, boxes: ImageNode | None = None) -> None:
        super().__init__(feature_set.backbone, [boxes] if boxes else [])
        self.feature_set = feature_set
        self.kind = kind

    @property
    def name(self) -> str:
        return feature_node_name(self.kind, self.feature_set.name)

    @property
    def stored(self) -> bool:
        """True for maps, and for crops that cannot be cut from the stored map."""
        return not self.parents or self.feature_set.stores_crops

    @property
    def group(self) -> Hashable:
        """The feature set, as its nodes share one forward pass."""
        return self.feature_set

    def settings(self) -> dict[str, Any]:
        """Return the storage format. The feature set's name is in no key."""
        return {"extract.storage": self.feature_set.storage}

    def computation(self) -> Computation:
        return self.feature_set
