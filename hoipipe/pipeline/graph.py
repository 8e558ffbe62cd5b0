"""The per-image part of the stage graph. A node is made only if the head reads it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hoipipe.settings import Settings
from hoipipe.stages import detect, extract, parts
from hoipipe.stages.step import Node

PERCEPTION = ("detect", "parts", "extract")


@dataclass(frozen=True)
class Graph:
    cache: Path
    settings: Settings
    download: bool = True

    @cached_property
    def reads(self) -> set[str]:
        kinds = self.settings.head.reads()
        if self.settings.extract.backbone == "none":
            kinds -= {"maps", "crops", "part_crops"}
        if self.settings.detect.keypoints == "none":
            kinds -= {"keypoints", "body_parts", "part_crops"}
        return kinds | {"selection"}

    @cached_property
    def detect(self) -> dict[str, Node]:
        boxes = detect.boxes_node(self.cache, self.settings, self.download)
        selection = detect.selection_node(self.cache, self.settings.detect, boxes)
        wanted: list[type[detect.Attached]] = []
        if "object_parts" in self.reads and self.settings.detect.masks != "box":
            wanted.append(detect.Masks)
        if "keypoints" in self.reads:
            wanted.append(detect.Keypoints)
        attached = [
            detect.attached_node(kind, self.cache, self.settings, self.download, selection)
            for kind in wanted
        ]
        return {node.kind: node for node in (boxes, selection, *attached)}

    @cached_property
    def parts(self) -> dict[str, Node]:
        nodes = dict(self.detect)
        shared = self.cache, self.settings.parts, nodes["selection"]
        if "object_parts" in self.reads:
            nodes["object_parts"] = parts.object_parts_node(*shared, nodes.get("masks"))
        if "body_parts" in self.reads:
            nodes["body_parts"] = parts.body_parts_node(*shared, nodes["keypoints"])
        return nodes

    @cached_property
    def extract(self) -> dict[str, Node]:
        if "maps" not in self.reads:
            return self.parts
        body_parts = self.parts["body_parts"] if "part_crops" in self.reads else None
        features = extract.feature_nodes(
            self.cache, self.settings, self.download, self.parts["selection"], body_parts
        )
        return self.parts | {node.kind: node for node in features}

    def upto(self, stage: str) -> list[Node]:
        """The nodes of one of `PERCEPTION` and of the stages before it, parents first."""
        return list(getattr(self, stage).values())

    @property
    def head_inputs(self) -> list[Node]:
        return [node for node in self.upto("extract") if node.kind in self.reads]
