"""The per-image part of the stage graph. A node is made only if the head reads it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hoipipe.data.vocabulary import normalise_name
from hoipipe.models.perception.network import Network
from hoipipe.settings.run_settings import Settings
from hoipipe.stages import extract, parts
from hoipipe.stages.detect import raw_boxes as detect
from hoipipe.stages.detect.attached import Attached, Keypoints, Masks, attached_node
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node

PERCEPTION = ("detect", "parts", "extract")


@dataclass(frozen=True)
class Graph:
    """The nodes up to the head's inputs. `objects` are the head's, and `splits` those of the run."""

    cache: Path
    settings: Settings
    download: bool = True
    objects: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()

    @cached_property
    def reads(self) -> set[str]:
        needs = self.settings.needs
        kinds = {kind for kind, needed in vars(needs).items() if needed is True}
        return kinds | {"selection"} | ({"maps", "crops"} if needs.feature_sets else set())

    @cached_property
    def source(self) -> detect.Boxes:
        """Where the boxes come from."""
        return detect.Boxes.of(self.cache, "detect.boxes", self.settings, self.download)

    def extents(self, images: ImageSet) -> np.ndarray | None:
        return self.source.extents(images)

    @cached_property
    def _knows_every_name(self) -> bool:
        """Whether the head knows every category of the source, by that very name."""
        if self.settings.detect.boxes == "annotations":
            return True
        names = self.source.possible_names(self.cache, self.splits)
        return names is not None and set(map(normalise_name, names)) <= set(
            map(normalise_name, self.objects)
        )

    @cached_property
    def detect(self) -> dict[str, Node]:
        boxes = detect.boxes_node(self.cache, self.settings, self.source)
        known = None if self._knows_every_name else self.objects
        selection = detect.selection_node(self.cache, self.settings.detect, boxes, known)
        wanted: list[type[Attached]] = []
        if "object_parts" in self.reads and self.settings.detect.masks != "box":
            wanted.append(Masks)
        if "keypoints" in self.reads:
            wanted.append(Keypoints)
        attached = [
            attached_node(kind, self.cache, self.settings, self.download, selection)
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

    @property
    def networks(self) -> dict[str, Network]:
        """The networks that it runs, by the setting that names each."""
        settings = {"boxes": "detect.boxes", "masks": "detect.masks"}
        settings |= {"keypoints": "detect.keypoints", "maps": "extract.backbone"}
        found = {kind: node.work.network for kind, node in self.extract.items()}
        return {name: network for kind, name in settings.items() if (network := found.get(kind))}

    @property
    def backbone_weights(self) -> list[str]:
        """Checksums of the backbone's weights. A head means nothing on other features."""
        if not (network := self.networks.get("extract.backbone")):
            return []
        files = zip(network.files, network.checksums, strict=True)
        return [total for path, total in files if path.suffix not in (".json", ".yaml")]

    @property
    def annotations(self) -> list[str]:
        """What the head is given of the labels of the images that it scores."""
        values = self.settings.flat()
        kinds = [kind for kind in self.detect if values.get(f"detect.{kind}") == "annotations"]
        if self.settings.score.pairs == "annotated":
            kinds.append("pairs")
        return kinds
