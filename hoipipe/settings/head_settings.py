"""The table of heads: each one's settings, and what it reads. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt, field_validator

from hoipipe.settings.section import Count, OwnSettings, setting

MAIN_FEATURES = "main"  # the name of the feature set that `extract.*` describes
USUAL_CLOSE_UPS = 3
IdnStream = Literal["classifier", "integration", "decomposition"]
IDN_STREAMS: tuple[IdnStream, ...] = get_args(IdnStream)
IdnLoss = Literal[
    "reconstruction", "classification", "integration", "decomposition", "interactiveness"
]
IDN_LOSSES: tuple[IdnLoss, ...] = get_args(IdnLoss)

Precision = Literal["float32", "tf32", "float16", "bfloat16", "int8", "auto"]
SIGLIP = "google/siglip2-base-patch16-224"


def _fits_the_attention_heads(width: int) -> int:
    if width % 8:
        raise ValueError("must be a multiple of 8")
    return width


Width = Annotated[int, AfterValidator(_fits_the_attention_heads)]


@dataclass(frozen=True)
class HeadNeeds:
    """What a head reads of an image besides the selected boxes. Nothing else is computed for it."""

    feature_sets: tuple[str, ...] = (MAIN_FEATURES,)  # each gives its map and the instances' crops
    keypoints: bool = False
    body_parts: bool = False  # boxes around the keypoints
    part_crops: bool = False  # crops of those boxes, from the main feature set
    object_parts: bool = False
    # The most windows that the text head's model looks at. None is a few, if there is a main backbone.
    close_ups: int | None = 0


BOXES_ONLY = HeadNeeds(feature_sets=())


class HeadSettings(OwnSettings):
    """A head's own settings, and what it reads under them."""

    prefix = "head"
    implementation: ClassVar[str]  # a shipped head, as `package.module:Class`
    streams: ClassVar[tuple[str, ...]] = ("verb_score",)  # the scores that it gives each action

    def needs(self) -> HeadNeeds:
        """What the head reads: unless this is overridden, the boxes and the main backbone's features."""
        return HeadNeeds()


class SpatialSettings(HeadSettings):
    """The sizes of the two-direction spatial head, and the parts of it that are on."""

    prefix = "spatial"
    implementation = "hoipipe.models.heads.spatial.spatial_head:SpatialHead"

    part_appearance: bool = setting(True, "Table 2's human-object appearance")
    human_object: bool = setting(True, "Table 2's human-object spatial features")
    object_human: bool = setting(True, "Table 2's object-human spatial features")
    attention: bool = setting(True, "weigh body parts by the object")
    width: int = setting(256, "size of each branch's output", low=8, high=4096)
    part_width: int = setting(256, "first layer of f^ho; the second is half", low=8, high=4096)
    pose_map: int = setting(24, "side of the spatial-pose map", low=8, high=128)
    pose_width: int = setting(256, "first layer of the spatial-pose branch", low=8, high=4096)
    channels: int = setting(32, "reduce features to this many; 0 keeps all", low=0, high=4096)
    offsets: Literal["person", "cells"] = setting("person", "unit of the coordinate maps")
    extras: bool = setting(True, "add box features, the category and pooled appearance")
    dropout: float = setting(0.3, "dropout on appearance", low=0, high=0.95)
    interactiveness: float = setting(0.1, "λ: weight of the interactiveness loss", low=0)

    def needs(self) -> HeadNeeds:
        """Keypoints for the pose map, and the parts of each direction that is on."""
        return HeadNeeds(
            keypoints=True,
            body_parts=self.part_appearance or self.human_object,
            part_crops=self.part_appearance,
            object_parts=self.object_human,
        )


class IdnSettings(HeadSettings):
    """The sizes, losses and three training phases of the Integration-Decomposition Network."""

    prefix = "idn"
    implementation = "hoipipe.models.heads.idn.idn_head:IdnHead"
    streams = IDN_STREAMS

    cells: int = setting(1, "an instance is pooled to this many cells a side", low=1, high=7)
    location: int = setting(256, "size of the location feature", low=8, high=4096)
    hidden: int = setting(512, "the auto-encoder's hidden layer", low=8, high=16384)
    code: int = setting(64, "the auto-encoder's output", low=8, high=4096)
    bank: int = setting(32, "hidden layer of each verb's MLPs", low=4, high=4096)
    extras: bool = setting(True, "the location feature also sees box features and the category")
    dropout: float = setting(0.3, "dropout on appearance", low=0, high=0.95)
    combine: Literal["concatenate", "sum"] = setting("concatenate", "⊕ of the person and object")
    order: Literal["loop", "union"] = setting("loop", "decompose the integrated feature, or f_u")
    losses: tuple[IdnLoss, ...] = setting(IDN_LOSSES, "the losses in use")
    auto_encoder: float = setting(1.0, "weight of the auto-encoder's losses after its phase", low=0)
    hinge: bool = setting(True, "add the hinge to both validity losses")
    class_weights: bool = setting(False, "weigh positives by 10·log10(pairs / the class's pairs)")
    inter_pair: bool = setting(True, "exchange instances in the third phase")
    substitutes: int = setting(5, "m: substitutes per instance", low=1, high=50)
    phases: tuple[NonNegativeInt, ...] = setting((4, 20, 6), "the phases' shares of the epochs")
    rates: tuple[NonNegativeFloat, ...] = setting((1.0, 1.0, 0.1), "each phase's share of the rate")
    batches: tuple[Count, ...] = setting((1, 1, 1), "each phase's multiple of the batch")

    @field_validator("phases", "rates", "batches")
    @classmethod
    def _one_per_phase(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        if len(values) != 3 or not any(values):
            raise ValueError("needs three numbers, one per phase, not all 0")
        return values

    @field_validator("losses")
    @classmethod
    def _some_loss(cls, losses: tuple[IdnLoss, ...]) -> tuple[IdnLoss, ...]:
        if not losses:
            raise ValueError(f"needs one or more of {', '.join(IDN_LOSSES)}")
        return losses

    def needs(self) -> HeadNeeds:
        """Keypoints serve only to find people in like poses, for the inter-pair phase."""
        return HeadNeeds(keypoints=self.inter_pair)


class ContextSettings(HeadSettings):
    """The sizes and inputs of the context head."""

    prefix = "context"
    implementation = "hoipipe.models.heads.context.context_head:ContextHead"
    added: ClassVar = {"more_features": ()}

    width: Width = setting(128, "size of every token; a multiple of 8", low=16, high=2048)
    instance_layers: int = setting(1, "layers in which instances attend", low=0, high=12)
    pair_layers: int = setting(2, "layers in which pairs attend to their rivals", low=0, high=12)
    image_attention: bool = setting(True, "pairs attend to the image's map")
    human_object: bool = setting(True, "offsets from keypoints to the object")
    object_human: bool = setting(False, "offsets from object parts to the person; reads masks")
    dropout: float = setting(0.2, "dropout on appearance", low=0, high=0.95)
    focus: float = setting(1.0, "the focal loss's γ", low=0, high=8)
    more_features: tuple[str, ...] = setting((), "further feature sets to read; see `features.*`")

    def needs(self) -> HeadNeeds:
        """Keypoints and object parts, each if its offsets are on."""
        return HeadNeeds(
            feature_sets=(MAIN_FEATURES, *self.more_features),
            keypoints=self.human_object,
            object_parts=self.object_human,
        )


class TextSettings(HeadSettings):
    """The sizes and inputs of the text head."""

    prefix = "text"
    implementation = "hoipipe.models.heads.text.text_head:TextHead"

    model: str = setting(SIGLIP, "the hub name or folder of the model that embeds phrases")
    close_ups: int | None = setting(
        None,
        "windows around likely pairs that it sees; `auto` is 3, or 0 with no backbone",
        low=0,
        high=16,
    )
    precision: Precision = setting("float32", "arithmetic of the close-ups")
    likeness: float = setting(0.5, "weight of a close-up's likeness to the phrase", low=0, high=16)
    width: Width = setting(128, "size of every token; a multiple of 8", low=16, high=2048)
    instance_layers: int = setting(1, "layers in which instances attend", low=0, high=12)
    pair_layers: int = setting(2, "layers in which pairs attend to their rivals", low=0, high=12)
    pairs: int = setting(3, "pairs that pass the screen, per instance", low=1, high=1000)
    members: int = setting(1, "networks whose logits are averaged", low=1, high=16)
    dropout: float = setting(0.5, "dropout on appearance", low=0, high=0.95)

    def needs(self) -> HeadNeeds:
        """The main feature set, and the close-ups."""
        return HeadNeeds(close_ups=self.close_ups)


HEADS: dict[str, type[HeadSettings]] = {
    head.prefix: head for head in (SpatialSettings, IdnSettings, ContextSettings, TextSettings)
}
