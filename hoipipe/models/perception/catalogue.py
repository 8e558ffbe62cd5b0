"""Which network each value of `detect.*` and of a backbone's setting stands for."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.vocabulary import PERSON, normalise_name
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.interfaces import Backbone, Detector, PoseEstimator, Segmenter
from hoipipe.models.perception.network import (
    Implementation,
    Network,
    NetworkConfig,
    NotDownloadedError,
    Weights,
)
from hoipipe.models.perception.weights.hub import DETR
from hoipipe.models.perception.weights.transformers_folder import (
    OWLV2_TYPE,
    find_transformers_weights,
)
from hoipipe.models.perception.weights.zoo import find_detectron2_weights
from hoipipe.settings.head_settings import SIGLIP
from hoipipe.settings.stage_settings import Detectron2Settings

T = TypeVar("T", covariant=True)
PACKAGE = "hoipipe.models.networks"
RCNN = Implementation("rcnn:Rcnn", f"{PACKAGE}.rcnn:Rcnn", has_int8=False)
COLOURS = Implementation("backbones:Colours", f"{PACKAGE}.backbones:ColourBackbone", has_int8=False)
CHECKPOINT = Implementation("detr:Detector", f"{PACKAGE}.detr_checkpoint:CheckpointDetector")
OWLV2 = Implementation("owlv2:Detector", f"{PACKAGE}.owlv2:PromptedDetector")
DETR_SIDE = 800
# By model type, the score from which a detector's boxes are usually taken. These are sigmoids of a focal
# loss, and lie far below DETR's. They are usual values, and are not measured here.
MIDPOINTS = {"rt_detr": 0.3, "rt_detr_v2": 0.3, "d_fine": 0.3, OWLV2_TYPE: 0.1}


@dataclass(frozen=True)
class NetworkFamily(Generic[T]):
    """The networks that implement one interface, T, and the words by which a setting names them."""

    transformers: Implementation  # for a folder or a hub name
    architecture: str  # what the name of such a model's architecture must hold
    aliases: dict[str, str]  # short names for hub models
    other_values: tuple[str, ...]  # that the setting takes, for messages
    detectron2_model: str = "detector"
    built_in: dict[str, tuple[Implementation, Weights]] = field(default_factory=dict)

    def full_name(self, value: str) -> str:
        """What a setting's value stands for: `detr` is a hub name."""
        return self.aliases.get(value, value)

    def find(
        self,
        setting: str,
        value: str,
        config: NetworkConfig,
        detectron2: Detectron2Settings,
        download: bool,
    ) -> Network[T]:
        """The network that `setting=value` names. Without `download`, one that is not here is absent."""
        name = self.full_name(value)
        implementation = RCNN if name == "detectron2" else self.transformers
        implementation, weights = self.built_in.get(name, (implementation, None))
        if config.precision == "int8" and not implementation.has_int8:
            raise HoipipeError(
                f"{setting}={value} cannot run in int8, which is for transformers' models; "
                f"change {setting.rpartition('.')[0]}.precision"
            )
        if weights:
            return Network(implementation, config, weights)
        try:
            if implementation is RCNN:
                weights = find_detectron2_weights(detectron2, self.detectron2_model, download)
            else:
                keywords = (*self.aliases, "detectron2", *self.built_in, *self.other_values)
                weights = find_transformers_weights(
                    name, setting, keywords, self.architecture, download
                )
        except NotDownloadedError as error:
            categories = tuple(coco_categories().values()) if name == DETR else ()
            weights = Weights(categories=categories, absent=str(error))
        return Network(implementation, config, weights)


class DetectorFamily(NetworkFamily[Detector]):
    """The detectors, among which are checkpoints of the original DETR."""

    def find(
        self,
        setting: str,
        value: str,
        config: NetworkConfig,
        detectron2: Detectron2Settings,
        download: bool,
    ) -> Network[Detector]:
        """A `.pth` file is such a checkpoint. Only its name says whether it is a DC5."""
        if not value.lower().endswith(".pth"):
            return super().find(setting, value, config, detectron2, download)
        path = Path(os.path.abspath(os.path.expanduser(value)))
        if not path.is_file():
            raise HoipipeError(f"{setting}={value} names no file")
        side = config.side or DETR_SIDE
        weights = Weights(
            location=(str(path),),
            files=(path,),
            packages=("transformers", "timm"),
            categories=tuple(coco_categories().values()),
        )
        dilated = "dc5" in path.name.lower()
        return Network(
            CHECKPOINT, NetworkConfig(config.precision, side=side, dilated=dilated), weights
        )


def looking_for(objects: Iterable[str], network: Network[T]) -> Network[T]:
    """An OWLv2 with these objects and the person as its categories. Any other network stays as it is."""
    if network.weights.model_type != OWLV2_TYPE:
        return network
    if network.config.side:
        raise HoipipeError("OWLv2 has one input size; set detect.side=auto")
    names = tuple(sorted({PERSON, *map(normalise_name, objects)}))
    config = NetworkConfig(network.config.precision, objects=names)
    return Network(OWLV2, config, replace(network.weights, categories=names))


DETECTORS = DetectorFamily(
    transformers=Implementation("detr:Detector", f"{PACKAGE}.detr:TransformersDetector"),
    architecture="ObjectDetection",
    aliases={
        "detr": DETR,
        "rtdetr": "PekingU/rtdetr_r50vd",
        "dfine": "ustc-community/dfine-medium-coco",
        "owlv2": "google/owlv2-base-patch16-ensemble",
    },
    other_values=("annotations",),
)
SEGMENTERS: NetworkFamily[Segmenter] = NetworkFamily(
    transformers=Implementation("sam:Segmenter", f"{PACKAGE}.sam:Sam"),
    architecture="Sam",
    aliases={"sam": "facebook/sam-vit-base"},
    other_values=("annotations", "box"),
)
POSE_ESTIMATORS: NetworkFamily[PoseEstimator] = NetworkFamily(
    transformers=Implementation("vitpose:Poser", f"{PACKAGE}.vitpose:VitPose"),
    architecture="VitPose",
    aliases={"vitpose": "usyd-community/vitpose-base-simple"},
    other_values=("annotations", "none"),
    detectron2_model="poser",
)
BACKBONES: NetworkFamily[Backbone] = NetworkFamily(
    transformers=Implementation(
        "backbones:Pretrained", f"{PACKAGE}.backbones:TransformersBackbone"
    ),
    architecture="",
    aliases={},
    other_values=("none",),
    built_in={"colours": (COLOURS, Weights(stride=4, channels=9))},
)
TEXT_MODELS: NetworkFamily[Any] = NetworkFamily(
    transformers=Implementation("close_ups:Encoder", f"{PACKAGE}.siglip:CloseUpEncoder"),
    architecture="Siglip",
    aliases={"siglip2": SIGLIP},
    other_values=(),
)
