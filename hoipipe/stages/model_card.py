"""A model's card: all that its file says besides the weights. What 0.1.0 did not record is None."""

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


class CardPart(BaseModel):
    """A typed, frozen piece of a card."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> dict[str, Any]:
        """As it is stored, less the fields that hold their defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)


class ImageHashes(CardPart):
    """Hashes of a set of images, as `LearnedImages` stores them."""

    learned: list[int]  # of their names
    learned_content: str | None = None  # of their files, pixels or labels, in base64
    learned_thumbnails: str = ""  # in base64; 0.2.0 recorded none
    learned_unverified: list[int] | None = None  # of the names whose content is not known


class Epoch(CardPart):
    """The mean losses of one epoch of training, and the scores on the held-out images after it."""

    phase: str
    step: int  # at its end
    loss: float
    terms: dict[str, float]  # which add up to `loss`
    held_out: float | None  # the loss
    held_out_map: float | None = None


class PluginRecord(CardPart):
    """A user's class as a model's file records it: enough to know it again, and never to import it."""

    import_path: str  # `package.module:Class`
    prefix: str  # of its settings
    digests: list[str]  # of its code, with the files that this names
    earlier_digests: list[str] = Field([], exclude=True)  # by which a model of 0.2.0 would know it
    files: list[str]  # the checksums of those that its settings name

    @classmethod
    def of(cls, cache: Path | None, part: ConfiguredPlugin) -> "PluginRecord":
        """The record of a run's part."""
        return cls(
            import_path=part.code.import_path,
            prefix=part.prefix,
            digests=part.code.digests,
            earlier_digests=part.code.earlier_digests,
            files=list(plugin_checksums(cache, part).values()),
        )

    @property
    def name(self) -> str:
        """The class's."""
        return self.import_path.rpartition(":")[2]

    def is_same_as(self, other: "PluginRecord") -> bool:
        """Whether a run's `other` is this recorded class, with the same code and files."""
        same_code = not set(self.digests).isdisjoint([*other.digests, *other.earlier_digests])
        return same_code and (self.name, self.files) == (other.name, other.files)


class ModelCard(ImageHashes):
    """What a model is and where it came from. Its hashes are those of the images that it learned from."""

    vocabulary: Vocabulary
    settings: dict[str, Any]  # `train.*` and the head's own, by full name
    inputs: InputSizes
    trained_on: str  # the split's name
    held_out: list[str]  # images' names
    history: list[Epoch]
    findings: dict[str, Any]  # of the head's curriculum
    backbone: list[str] | None = None  # the checksums of the main backbone's weights
    more_backbones: dict[str, list[str]] = {}  # the same, by further feature set
    text_model: list[str] = []  # the same, of the model that embedded a text head's phrases
    further: dict[str, str] = {}  # the splits of the further datasets, by their names in `data.*`
    own: dict[str, PluginRecord] = {}  # the user's own classes, by the setting that named each

    # An exported model also has these.
    perception: dict[str, Any] | None = None  # the settings that make the head's inputs
    regroup: dict[str, Any] | None = None  # as `Regrouping.to_json` gives it
    fitted_on: ImageHashes | None = None  # the images on which `regroup` was fitted

    @property
    def head_prefix(self) -> str:
        """That of its head's settings, which a subclass shares with its base."""
        return self.own[HEAD].prefix if HEAD in self.own else str(self.settings[HEAD])

    def applied_settings(self) -> dict[str, Any]:
        """The settings that apply an exported model, by their full names."""
        assert self.perception is not None and self.regroup
        regroup = RegroupSettings.of(RegroupSettings.added | self.regroup["settings"])
        return stored_values(self.settings | self.perception) | regroup.pick()

    @property
    def zero_shot(self) -> str:
        """The `train.zero_shot` that it was trained with."""
        return str(self.settings["train.zero_shot"])


def read_card(path: Path) -> ModelCard:
    """The card of the model in a file."""
    description = TensorFile.open(path).description
    if "position" in description:
        raise HoipipeError(f"{path}: is a checkpoint, not a finished model")
    with reading(path, EXPECTED):
        return ModelCard.model_validate(description)
