"""The graph up to the head's inputs: the nodes of the detect, parts and extract stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hoipipe.models.perception.interfaces import Backbone
from hoipipe.settings.head_settings import MAIN_FEATURES
from hoipipe.settings.networks import TEXT_MODEL
from hoipipe.settings.plugin_settings import HEAD
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.close_ups import CloseUpsNode
from hoipipe.stages.detect import BoxesNode, KeypointsNode, MasksNode, choose_source
from hoipipe.stages.extract import FeatureSet, FeaturesNode
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.graph.sources import Source
from hoipipe.stages.parts import BodyPartsNode, ObjectPartsNode
from hoipipe.stages.phrases import TextModel
from hoipipe.stages.select import DetectedSelectionNode, SelectionNode

PERCEPTION_STAGES = ("detect", "parts", "extract")


@dataclass(frozen=True)
class Perception:
    """The nodes that compute a head's inputs. It has only the nodes that this head needs."""

    cache: Path | None
    settings: Settings
    splits: Sequence[str]  # the names of those that the run reads
    nodes: list[ImageNode]  # parents first
    boxes: BoxesNode
    selection: SelectionNode
    head_inputs: list[ImageNode]  # those of `nodes` whose records the head reads
    backbones: dict[str, NetworkSpec[Backbone]]  # by the name of their feature set
    text_model: TextModel | None  # of a head that reads phrases

    @classmethod
    def of(
        cls,
        cache: Path | None,
        settings: Settings,
        objects: Sequence[str],
        splits: Sequence[str],
        download: bool,
        label_files: Mapping[str, Path] | None = None,
    ) -> Self:
        """Build the nodes for a head that knows these `objects`. Nothing is opened or fetched yet."""
        needs = settings.needs

        def source(setting: str) -> Source[Any]:
            return choose_source(cache, setting, settings, objects, download, label_files)

        boxes = BoxesNode(source("detect.boxes"))
        selection = SelectionNode(boxes)
        if settings.detect.boxes != "annotations":
            selection = DetectedSelectionNode(boxes, settings, objects, splits)
        masks = keypoints = object_parts = body_parts = None
        if needs.object_parts and settings.detect.masks != "box":
            masks = MasksNode(source("detect.masks"), [selection])
        if needs.keypoints:
            keypoints = KeypointsNode(source("detect.keypoints"), [selection])
        if needs.object_parts:
            object_parts = ObjectPartsNode(settings.parts, selection, masks)
        if needs.body_parts and keypoints:
            body_parts = BodyPartsNode(settings.parts, selection, keypoints)

        features: list[ImageNode] = []
        backbones = {}
        for name in needs.feature_sets:
            feature_set = FeatureSet.named(name, cache, settings, download)
            backbones[name] = feature_set.backbone
            features.append(FeaturesNode(feature_set, "maps"))
            features.append(FeaturesNode(feature_set, "crops", selection))
            if needs.part_crops and name == MAIN_FEATURES:
                features.append(FeaturesNode(feature_set, "part_crops", body_parts))
        text_model = None
        if settings.head.reads_phrases:
            text_model = TextModel(NetworkSpec.of(cache, TEXT_MODEL, settings, download))
        if text_model and needs.close_ups:
            features.append(CloseUpsNode(text_model, selection, needs.close_ups))

        possible = (boxes, selection, masks, keypoints, object_parts, body_parts, *features)
        nodes: list[ImageNode] = [node for node in possible if node]
        head_inputs = [node for node in nodes if node not in (boxes, masks)]
        return cls(
            cache, settings, splits, nodes, boxes, selection, head_inputs, backbones, text_model
        )

    def up_to(self, stage: str) -> list[ImageNode]:
        """Return the nodes of one of `PERCEPTION_STAGES`, and of the stages before it."""
        stages = PERCEPTION_STAGES[: PERCEPTION_STAGES.index(stage) + 1]
        return [node for node in self.nodes if node.stage in stages]

    @property
    def sources(self) -> dict[str, Source[Any]]:
        """The nodes' sources, by the setting that names each."""
        return {node.source.setting: node.source for node in self.nodes if node.source}

    @property
    def networks(self) -> dict[str, NetworkSpec[Any]]:
        """The sources that are networks, by the setting that names each."""
        return {node.network.setting: node.network for node in self.nodes if node.network}

    @property
    def needs_pixels(self) -> bool:
        """Whether any of the head's inputs is made from the images' pixels."""
        return bool(self.networks)

    @property
    def backbone_checksums(self) -> list[str]:
        """The checksums of the main backbone's weights. A head works only on the features it learned."""
        main = self.backbones.get(MAIN_FEATURES)
        return main.weight_checksums if main else []

    @property
    def more_backbone_checksums(self) -> dict[str, list[str]]:
        """The checksums of each further backbone's weights, by the name of its feature set."""
        return {
            name: backbone.weight_checksums
            for name, backbone in self.backbones.items()
            if name != MAIN_FEATURES
        }


def download_networks(perception: Perception, with_text: bool) -> list[str]:
    """Fetch the weights of a perception's networks, and return where they are.

    The text model's tokenizer comes too if it has close-ups, or `with_text`.
    """
    locations = [network.weights.location for network in perception.networks.values()]
    text_model = perception.text_model
    if with_text and not text_model:
        text_model = TextModel(NetworkSpec.of(None, TEXT_MODEL, Settings.of({HEAD: "text"}), True))
    if text_model and (with_text or TEXT_MODEL in perception.networks):
        locations.append((str(text_model.folder()),))
    return list(dict.fromkeys(location[-1] for location in locations if location))
