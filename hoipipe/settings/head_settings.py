"""The settings of each shipped head, and the inputs that it needs. No torch is imported here."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt, field_validator

from hoipipe.settings.networks import SIGLIP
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


def _fits_the_attention_heads(width: int) -> int:
    if width % 8:
        raise ValueError("must be a multiple of 8")
    return width


Width = Annotated[int, AfterValidator(_fits_the_attention_heads)]


@dataclass(frozen=True)
class HeadNeeds:
    """The inputs that a head needs besides the selected boxes. No others are computed for it."""

    feature_sets: tuple[str, ...] = (MAIN_FEATURES,)  # each gives its map and the instances' crops
    keypoints: bool = False
    body_parts: bool = False  # boxes around the keypoints
    part_crops: bool = False  # crops of those boxes, from the main feature set
    object_parts: bool = False
    # The most windows that the text head's model looks at. None is a few, if there is a main backbone.
    close_ups: int | None = 0


BOXES_ONLY = HeadNeeds(feature_sets=())


class HeadSettings(OwnSettings):
    """A head's settings, and its declaration of what it needs from the pipeline.

    The stages read only this declaration, so they need neither torch nor the head's class to plan a run.
    """

    prefix = "head"
    implementation: ClassVar[str]  # a shipped head, as `package.module:Class`
    streams: ClassVar[tuple[str, ...]] = ("verb_score",)  # the scores that it gives each action
    # Whether it reads verbs and objects as embedded phrases, and so can be asked for new ones. It then
    # has the settings `model` and `precision`, of the image-text model that embeds them.
    reads_phrases: ClassVar[bool] = False
    # Whether it can learn from, and score, an image of which it has only the boxes.
    works_without_pixels: ClassVar[bool] = False
    # Its settings that change the scores of a trained model. They are in the scores' key.
    scoring_settings: ClassVar[tuple[str, ...]] = ()

    def needs(self) -> HeadNeeds:
        """Return the head's inputs: by default, the boxes and the main backbone's features."""
        return HeadNeeds()


class SpatialSettings(HeadSettings):
    """The sizes of the two-direction spatial head, and the parts of it that are on."""

    prefix = "spatial"
    implementation = "hoipipe.models.heads.spatial.head:SpatialHead"

    part_appearance: bool = setting(True, "read the appearance of the person's body parts")
    human_object: bool = setting(True, "read where the object lies, seen from each body part")
    object_human: bool = setting(
        True, "read where the person lies, seen from each part of the object"
    )
    attention: bool = setting(True, "weigh each body part by how much it matters for the object")
    width: int = setting(256, "size of each branch's output", low=8, high=4096)
    part_width: int = setting(
        256, "size of the first layer on body parts; the second has half", low=8, high=4096
    )
    pose_map: int = setting(
        24, "side of the map on which a pair's boxes and pose are drawn", low=8, high=128
    )
    pose_width: int = setting(256, "size of the first layer on that map", low=8, high=4096)
    channels: int = setting(
        32, "reduce the backbone's channels to this many; 0 keeps all", low=0, high=4096
    )
    offsets: Literal["person", "cells"] = setting(
        "person", "measure offsets by the person's size, or in the backbone's cells"
    )
    extras: bool = setting(True, "also read the boxes' geometry, the category and mean features")
    dropout: float = setting(0.3, "dropout on appearance", low=0, high=0.95)
    interactiveness: float = setting(
        0.1, "weight of the loss on whether a pair interacts at all (λ)", low=0
    )

    def needs(self) -> HeadNeeds:
        return HeadNeeds(
            keypoints=True,
            body_parts=self.part_appearance or self.human_object,
            part_crops=self.part_appearance,
            object_parts=self.object_human,
        )


class IdnSettings(HeadSettings):
    """The sizes, losses and three training phases of the Integration-Decomposition Network."""

    prefix = "idn"
    implementation = "hoipipe.models.heads.idn.head:IdnHead"
    streams = IDN_STREAMS

    cells: int = setting(1, "an instance is pooled to this many cells a side", low=1, high=7)
    location: int = setting(256, "size of the feature made from a pair's boxes", low=8, high=4096)
    hidden: int = setting(512, "size of the auto-encoder's hidden layer", low=8, high=16384)
    code: int = setting(64, "size of the auto-encoder's output", low=8, high=4096)
    bank: int = setting(
        32, "size of the hidden layer of each verb's two transformations", low=4, high=4096
    )
    extras: bool = setting(True, "also read the boxes' geometry and the category")
    dropout: float = setting(0.3, "dropout on appearance", low=0, high=0.95)
    combine: Literal["concatenate", "sum"] = setting(
        "concatenate", "how a person's and an object's features are joined (⊕)"
    )
    order: Literal["loop", "union"] = setting(
        "loop", "decompose the integrated feature, or the whole pair's own"
    )
    losses: tuple[IdnLoss, ...] = setting(IDN_LOSSES, "the losses in use")
    auto_encoder: float = setting(1.0, "weight of the auto-encoder's losses after its phase", low=0)
    hinge: bool = setting(
        True,
        "also push right and wrong verbs' distances apart, by a hinge loss",
        why="On a held-out third of `vcoco-mini`'s `trainval`, mAP was 58.8 with it and 58.1 without. "
        "The two transformations alone gained more.",
    )
    class_weights: bool = setting(False, "weigh positives by 10·log10(pairs / the class's pairs)")
    inter_pair: bool = setting(
        True, "in the third phase, swap in similar people and objects from other images"
    )
    substitutes: int = setting(5, "how many of those each instance has (m)", low=1, high=50)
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
        """Ask for keypoints only for the inter-pair phase, which looks for people in similar poses."""
        return HeadNeeds(keypoints=self.inter_pair)


class ContextSettings(HeadSettings):
    """The sizes and inputs of the context head."""

    prefix = "context"
    implementation = "hoipipe.models.heads.context:ContextHead"
    added: ClassVar = {"more_features": ()}

    width: Width = setting(
        128, "size of each instance's and pair's vector; a multiple of 8", low=16, high=2048
    )
    instance_layers: int = setting(
        1, "layers in which instances attend to each other", low=0, high=12
    )
    pair_layers: int = setting(2, "layers in which pairs attend to their rivals", low=0, high=12)
    image_attention: bool = setting(True, "pairs attend to the image's map")
    human_object: bool = setting(
        True,
        "read where the object lies, seen from each joint",
        why="On a held-out quarter of `vcoco-boxes`' `train`, mAP was 74.6 with it and 73.7 without.",
    )
    object_human: bool = setting(
        False,
        "read where the person lies, seen from the object's parts; needs masks",
        why="On a held-out third of `vcoco-mini`'s `trainval`, it raised mAP only from 60.0 to 60.4, "
        "and masks are slow.",
    )
    dropout: float = setting(
        0.2,
        "dropout on appearance",
        low=0,
        high=0.95,
        why="On a held-out third of `vcoco-mini`'s `trainval`, mAP was 60.4, against 58.9 with 0.5.",
    )
    focus: float = setting(
        1.0, "how far the loss favours hard pairs: the focal loss's γ", low=0, high=8
    )
    more_features: tuple[str, ...] = setting((), "further feature sets to read; see `features.*`")

    def needs(self) -> HeadNeeds:
        return HeadNeeds(
            feature_sets=(MAIN_FEATURES, *self.more_features),
            keypoints=self.human_object,
            object_parts=self.object_human,
        )


class TextSettings(HeadSettings):
    """The sizes and inputs of the text head."""

    prefix = "text"
    implementation = "hoipipe.models.heads.text.head:TextHead"
    reads_phrases = True
    works_without_pixels = True
    scoring_settings = ("likeness", "pairs")

    model: str = setting(SIGLIP, "the hub name or folder of the model that embeds phrases")
    close_ups: int | None = setting(
        None,
        "likely pairs that it looks at more closely; `auto` is 3, or 0 with no backbone",
        low=0,
        high=16,
    )
    precision: Precision = setting("float32", "the number format of the close-ups' network")
    likeness: float = setting(
        0.5,
        "weight of a close-up's likeness to the phrase",
        low=0,
        high=16,
        why="On `vcoco-photos`' `trainval`, role mAP was 63.4, against 61.7 with 0.",
    )
    width: Width = setting(
        128, "size of each instance's and pair's vector; a multiple of 8", low=16, high=2048
    )
    instance_layers: int = setting(
        1, "layers in which instances attend to each other", low=0, high=12
    )
    pair_layers: int = setting(2, "layers in which pairs attend to their rivals", low=0, high=12)
    pairs: int = setting(
        3, "pairs per instance that a first, cheap layer lets through", low=1, high=1000
    )
    members: int = setting(
        1,
        "networks that train side by side, and are averaged",
        low=1,
        high=16,
        why="On `vcoco-photos`' `trainval`, three together got a role mAP of 62.2, and each alone 61.1 "
        "on average.",
    )
    dropout: float = setting(0.5, "dropout on appearance", low=0, high=0.95)

    def needs(self) -> HeadNeeds:
        return HeadNeeds(close_ups=self.close_ups)


HEADS: dict[str, type[HeadSettings]] = {
    head.prefix: head for head in (SpatialSettings, IdnSettings, ContextSettings, TextSettings)
}
