"""The table of heads: each one's settings, and what it reads. Nothing here imports torch."""

from dataclasses import dataclass
from typing import ClassVar

from hoipipe.errors import HoipipeError
from hoipipe.settings.section import Section, setting

LOSSES = ("reconstruction", "classification", "integration", "decomposition", "interactiveness")


@dataclass(frozen=True)
class HeadSettings(Section):
    module: ClassVar[str]  # the head, as `package.module:Class`

    def reads(self) -> set[str]:
        """The kinds of artifact that the head needs, besides the selection."""
        raise NotImplementedError


@dataclass(frozen=True)
class SpatialSettings(HeadSettings):
    module = "hoipipe.models.heads.spatial.spatial_head:SpatialHead"

    part_appearance: bool = setting(True, "Table 2's human-object appearance")
    human_object: bool = setting(True, "Table 2's human-object spatial features")
    object_human: bool = setting(True, "Table 2's object-human spatial features")
    attention: bool = setting(True, "weigh body parts by the object")
    width: int = setting(256, "size of each branch's output", low=8, high=4096)
    part_width: int = setting(256, "first layer of f^ho; the second is half", low=8, high=4096)
    pose_map: int = setting(24, "side of the spatial-pose map", low=8, high=128)
    pose_width: int = setting(256, "first layer of the spatial-pose branch", low=8, high=4096)
    channels: int = setting(32, "reduce features to this many; 0 keeps all", low=0, high=4096)
    offsets: str = setting("person", "unit of the coordinate maps", ("person", "cells"))
    extras: bool = setting(True, "add box features, the category and pooled appearance")
    dropout: float = setting(0.3, "dropout on appearance", low=0, high=0.95)
    interactiveness: float = setting(0.1, "λ: weight of the interactiveness loss", low=0)

    def reads(self) -> set[str]:
        optional = {
            "body_parts": self.part_appearance or self.human_object,
            "part_crops": self.part_appearance,
            "object_parts": self.object_human,
        }
        return {"keypoints", "maps", "crops"} | {kind for kind, used in optional.items() if used}


@dataclass(frozen=True)
class IdnSettings(HeadSettings):
    module = "hoipipe.models.heads.idn.idn_head:IdnHead"

    cells: int = setting(1, "an instance is pooled to this many cells a side", low=1, high=7)
    location: int = setting(256, "size of the location feature", low=8, high=4096)
    hidden: int = setting(512, "the auto-encoder's hidden layer", low=8, high=16384)
    code: int = setting(64, "the auto-encoder's output", low=8, high=4096)
    bank: int = setting(32, "hidden layer of each verb's MLPs", low=4, high=4096)
    extras: bool = setting(True, "the location feature also sees box features and the category")
    dropout: float = setting(0.3, "dropout on appearance", low=0, high=0.95)
    combine: str = setting("concatenate", "⊕ of the person and object", ("concatenate", "sum"))
    order: str = setting("loop", "decompose the integrated feature, or f_u", ("loop", "union"))
    losses: tuple[str, ...] = setting(LOSSES, "the losses in use", LOSSES)
    auto_encoder: float = setting(1.0, "weight of the auto-encoder's losses after its phase", low=0)
    hinge: bool = setting(True, "add the hinge to both validity losses")
    class_weights: bool = setting(False, "weigh positives by 10·log10(pairs / the class's pairs)")
    inter_pair: bool = setting(True, "exchange instances in the third phase")
    substitutes: int = setting(5, "m: substitutes per instance", low=1, high=50)
    phases: tuple[int, ...] = setting((4, 20, 6), "the phases' shares of the epochs", low=0)
    rates: tuple[float, ...] = setting((1.0, 1.0, 0.1), "each phase's share of the rate", low=0)
    batches: tuple[int, ...] = setting((1, 1, 1), "each phase's multiple of the batch", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("phases", "rates", "batches"):
            if len(getattr(self, name)) != 3 or not any(getattr(self, name)):
                raise HoipipeError(f"idn.{name} needs three numbers, one per phase, not all 0")
        if not self.losses:
            raise HoipipeError(f"idn.losses needs one or more of {', '.join(LOSSES)}")

    def reads(self) -> set[str]:
        return {"maps", "crops"} | ({"keypoints"} if self.inter_pair else set())


@dataclass(frozen=True)
class ContextSettings(HeadSettings):
    module = "hoipipe.models.heads.context.context_head:ContextHead"

    width: int = setting(128, "size of every token; a multiple of 8", low=16, high=2048)
    instance_layers: int = setting(1, "layers in which instances attend", low=0, high=12)
    pair_layers: int = setting(2, "layers in which pairs attend to their rivals", low=0, high=12)
    image_attention: bool = setting(True, "pairs attend to the image's map")
    human_object: bool = setting(True, "offsets from keypoints to the object")
    object_human: bool = setting(False, "offsets from object parts to the person; reads masks")
    dropout: float = setting(0.2, "dropout on appearance", low=0, high=0.95)
    focus: float = setting(1.0, "the focal loss's γ", low=0, high=8)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 8:
            raise HoipipeError(f"context.width={self.width} must be a multiple of 8")

    def reads(self) -> set[str]:
        optional = {"keypoints": self.human_object, "object_parts": self.object_human}
        return {"maps", "crops"} | {kind for kind, used in optional.items() if used}


HEADS: dict[str, type[HeadSettings]] = {
    "spatial": SpatialSettings,
    "idn": IdnSettings,
    "context": ContextSettings,
}
