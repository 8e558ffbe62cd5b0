"""All that a worker is told in order to train one model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.cache.artifact import Artifact, ShardLocations
from hoipipe.data.split import Split
from hoipipe.models.phrases import EmbeddedVocabulary
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import DataSettings
from hoipipe.stages.graph.own_code import OwnCode
from hoipipe.stages.train.model_card import ImageHashes
from hoipipe.stages.train.model_file import ModelFile

CHECKPOINTS = "checkpoints"
# From a head, its training labels, its held-out images and a device, to a function that gives its mAP.
Measure = Callable[[Any, Split, Any, str], Callable[[], float | None]]


def checkpoints_of(model: Artifact) -> Artifact:
    """Where the training of this model saves its progress."""
    return replace(model, kind=CHECKPOINTS)


@dataclass(frozen=True)
class StartingModel:
    """The model that `train.init` names, and whether it read the very features that the new head will."""

    file: ModelFile
    same_backbone: bool
    same_more_backbones: bool
    by_name: bool  # whether the weights of another vocabulary's verbs and objects carry over


@dataclass(frozen=True)
class FurtherSpec:
    """A further dataset's images. Their records are at `inputs`, unless only its labels are read."""

    name: str
    settings: DataSettings
    split: Split
    inputs: dict[str, ShardLocations]
    phrases: EmbeddedVocabulary | None


@dataclass(frozen=True)
class ModelSpec:
    """A model to be trained on the images of `split`, whose records are at `inputs`."""

    artifact: Artifact
    settings: Settings
    split: Split  # without the labels that `train.zero_shot` hides
    inputs: dict[str, ShardLocations]
    is_held_out: np.ndarray  # per image
    hidden: np.ndarray  # (objects + 1, actions): the combinations about which nothing is learned
    phrases: EmbeddedVocabulary | None  # for a head that reads verbs as text
    further: list[FurtherSpec]
    start: StartingModel | None
    measure: Measure
    files: dict[Path, str]  # that a user's own head reads, with the checksums that the key holds
    # These go into the model's card.
    learned: ImageHashes
    backbone: list[str]
    more_backbones: dict[str, list[str]]
    text_model: list[str]
    own: dict[str, OwnCode]

    @property
    def checkpoints(self) -> Artifact:
        """Where its progress is saved."""
        return checkpoints_of(self.artifact)
