"""The picklable description of a model to train, which is sent to a worker."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hoipipe.cache.artifact import Artifact, ShardLocations
from hoipipe.data.split import Split
from hoipipe.models.phrases import EmbeddedVocabulary
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import DataSettings
from hoipipe.stages.model import Model
from hoipipe.stages.model_card import ImageHashes, PluginRecord

CHECKPOINTS = "checkpoints"


def checkpoints_of(model: Artifact) -> Artifact:
    """Return the artifact in which the training of this model saves its checkpoints."""
    return replace(model, kind=CHECKPOINTS)


@dataclass(frozen=True)
class StartingModel:
    """The model that `train.init` names, and whether its backbones are the new head's."""

    model: Model
    same_backbone: bool
    same_more_backbones: bool
    by_name: bool  # whether the weights of another vocabulary's verbs and objects carry over


@dataclass(frozen=True)
class DatasetSpec:
    """One training dataset: its labels, and where the head's inputs for its images are stored."""

    name: str  # as in `data.<name>`; empty for the first dataset
    settings: DataSettings
    split: Split  # without the labels that `train.zero_shot` hides
    inputs: dict[str, ShardLocations]  # empty if only its labels are read
    phrases: EmbeddedVocabulary | None  # for a head that reads them


@dataclass(frozen=True)
class ModelSpec:
    """A model to be trained. `is_held_out` and `unknown` describe the first of its `datasets`."""

    artifact: Artifact
    settings: Settings
    datasets: list[DatasetSpec]
    is_held_out: np.ndarray  # per image
    unknown: np.ndarray  # (objects + 1, actions): the combinations about which nothing is learned
    start: StartingModel | None
    files: dict[Path, str]  # that a plug-in head reads, with the checksums that the key holds
    # These go into the model's card.
    learned: ImageHashes
    backbone: list[str]
    more_backbones: dict[str, list[str]]
    text_model: list[str]
    plugins: dict[str, PluginRecord]

    @property
    def checkpoints(self) -> Artifact:
        return checkpoints_of(self.artifact)
