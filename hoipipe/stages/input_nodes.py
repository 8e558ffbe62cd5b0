"""The nodes that a head reads."""

from dataclasses import dataclass

from hoipipe.settings.head_settings import MAIN_FEATURES
from hoipipe.stages.extract import FeatureSet
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.phrases.text_model import TextModel


@dataclass(frozen=True)
class InputNodes:
    """The nodes whose records a head reads, and the feature sets among them, by name."""

    nodes: list[ImageNode]
    feature_sets: dict[str, FeatureSet]
    text_model: TextModel | None = None  # of a head that reads verbs as text

    @property
    def needs_pixels(self) -> bool:
        """Whether any of them is made from the images' pixels."""
        return any(node.needs_pixels for node in self.nodes)

    @property
    def backbone(self) -> list[str]:
        """The checksums of the main backbone's weights. A head means nothing on other features."""
        main = self.feature_sets.get(MAIN_FEATURES)
        return main.source.weight_checksums if main else []

    @property
    def more_backbones(self) -> dict[str, list[str]]:
        """The same for each further feature set."""
        return {
            name: features.source.weight_checksums
            for name, features in self.feature_sets.items()
            if name != MAIN_FEATURES
        }
