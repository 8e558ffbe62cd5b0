"""The model card: the metadata in a model's file. Fields that 0.1.0 did not record are None."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from hoipipe.cache.file_formats import EXPECTED, TensorFile
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, reading
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.settings.plugin_settings import HEAD, ConfiguredPlugin
from hoipipe.settings.run_settings import stored_values
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.graph.networks import plugin_checksums


class CardRecord(BaseModel):
    """Base class of the card and its nested records, which are typed and frozen."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which omits the fields that hold their defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)


class ImageHashes(CardRecord):
    """Hashes of a set of images, as `LearnedImages` stores them."""

    learned: list[int]  # of their names
    learned_content: str | None = None  # of their files, pixels or labels, in base64
    learned_thumbnails: str = ""  # in base64; 0.2.0 recorded none
    learned_unverified: list[int] | None = None  # of the names whose content is not known


class Epoch(CardRecord):
    """The mean losses of one epoch of training, and the scores on the held-out images after it."""

    phase: str
    step: int  # at its end
    loss: float
    terms: dict[str, float]  # which add up to `loss`
    held_out: float | None  # the loss
    held_out_map: float | None = None


class PluginRecord(CardRecord):
    """A plug-in as a card records it: enough to recognise the class, which is never imported from it."""

    import_path: str  # `package.module:Class`
    prefix: str  # of its settings
    digests: list[str]  # of its code, with the files that this names
    earlier_digests: list[str] = Field([], exclude=True)  # by which a model of 0.2.0 would know it
    files: list[str]  # the checksums of those that its settings name

    @classmethod
    def of(cls, cache: Path | None, plugin: ConfiguredPlugin) -> "PluginRecord":
        return cls(
            import_path=plugin.code.import_path,
            prefix=plugin.prefix,
            digests=plugin.code.digests,
            earlier_digests=plugin.code.earlier_digests,
            files=list(plugin_checksums(cache, plugin).values()),
        )

    @property
    def name(self) -> str:
        """The name of the plug-in's class."""
        return self.import_path.rpartition(":")[2]

    def is_same_as(self, other: "PluginRecord") -> bool:
        """Return whether a run's plug-in `other` is this class, with the same code and files."""
        same_code = not set(self.digests).isdisjoint([*other.digests, *other.earlier_digests])
        return same_code and (self.name, self.files) == (other.name, other.files)


class ModelCard(ImageHashes):
    """A model's description and provenance. The inherited hashes are of the images it learned from."""

    vocabulary: Vocabulary
    settings: dict[str, Any]  # `train.*` and the head's, by full name
    inputs: InputSizes
    trained_on: str  # the split's name
    held_out: list[str]  # images' names
    history: list[Epoch]
    findings: dict[str, Any]  # of the head's curriculum
    backbone: list[str] | None = None  # the checksums of the main backbone's weights
    more_backbones: dict[str, list[str]] = {}  # those of each further feature set's, by name
    text_model: list[str] = []  # those of the model that embedded a text head's phrases
    further: dict[str, str] = {}  # each further dataset's split, by its name in `data.*`
    own: dict[str, PluginRecord] = {}  # the plug-ins, by the setting that named each

    # An exported model also has these.
    perception: dict[str, Any] | None = None  # the settings that make the head's inputs
    regroup: dict[str, Any] | None = None  # as `Regrouping.to_json` gives it
    fitted_on: ImageHashes | None = None  # the images on which `regroup` was fitted

    @property
    def head_prefix(self) -> str:
        """The prefix of the head's settings, which a subclass of a shipped head shares with its base."""
        return self.own[HEAD].prefix if HEAD in self.own else str(self.settings[HEAD])

    def applied_settings(self) -> dict[str, Any]:
        """Return the settings under which an exported model is applied, by their full names."""
        assert self.perception is not None and self.regroup
        regroup = RegroupSettings.of(RegroupSettings.added | self.regroup["settings"])
        return stored_values(self.settings | self.perception) | regroup.pick()

    @property
    def zero_shot(self) -> str:
        """The `train.zero_shot` that the model was trained with."""
        return str(self.settings["train.zero_shot"])


def read_card(path: Path) -> ModelCard:
    """Read the card in a model's file. Raise if the file is a checkpoint."""
    description = TensorFile.open(path).description
    if "position" in description:
        raise HoipipeError(f"{path}: is a checkpoint, not a finished model")
    with reading(path, EXPECTED):
        return ModelCard.model_validate(description)
