"""The table of networks: what each word in a setting such as `detect.boxes=detr` stands for.

To ship a network, write its class in a file under `hoipipe/models/networks/`, and add a line to
`NETWORKS`. The settings' help, their messages and the keys all follow from that line.
"""

from dataclasses import dataclass, replace

DETR = "facebook/detr-resnet-50"
SIGLIP = "google/siglip2-base-patch16-224"
TEXT_MODEL = "text.model"
DETECTRON2 = "detectron2"
ANY_MODEL = ""  # in place of a word: any other folder or hub name of a transformers model


@dataclass(frozen=True)
class NetworkType:
    """An entry of `NETWORKS`: a network's class, and what is known of it without its weights.

    The class is called with its weights' folder (if it has weights), a `NetworkConfig` and a device.
    """

    implementation: str  # `module:Class`, under `hoipipe.models.networks`
    hub_name: str = ""  # of its weights; empty if it has none, or they are detectron2's
    key: str = ""  # its name in keys and in `versions.py`, if that is not `implementation`
    architecture: str = ""  # what the architecture in a model's config.json must contain
    # The `model_type`s in a config.json that make any folder or hub name this kind of network.
    model_types: tuple[str, ...] = ()
    has_int8: bool = True
    # The detector's score from which its boxes are usually taken, if that is far below DETR's 0.5, as
    # after a focal loss. These are the customary values, and are not measured here.
    midpoint: float = 0
    prompted: bool = False  # whether the detector is told in text which objects to look for
    # What a config.json would say, for a network that has none: a detector's names, a backbone's map.
    categories: tuple[str, ...] = ()
    stride: int | None = None
    channels: int | None = None


_DETECTOR = NetworkType(
    "detr:TransformersDetector", key="detr:Detector", architecture="ObjectDetection"
)
_SEGMENTER = NetworkType("sam:Sam", key="sam:Segmenter", architecture="Sam")
_POSE_ESTIMATOR = NetworkType("vitpose:VitPose", key="vitpose:Poser", architecture="VitPose")
_TEXT_MODEL = NetworkType("siglip:CloseUpEncoder", key="close_ups:Encoder", architecture="Siglip")
_RCNN = NetworkType("rcnn:Rcnn", has_int8=False)
# What a `.pth` file in `detect.boxes` stands for.
DETR_CHECKPOINT = NetworkType("detr_checkpoint:CheckpointDetector", key="detr:Detector")

NETWORKS = {
    "detect.boxes": {
        ANY_MODEL: _DETECTOR,
        "detr": replace(_DETECTOR, hub_name=DETR),
        "rtdetr": replace(
            _DETECTOR,
            hub_name="PekingU/rtdetr_r50vd",
            model_types=("rt_detr", "rt_detr_v2"),
            midpoint=0.3,
        ),
        "dfine": replace(
            _DETECTOR,
            hub_name="ustc-community/dfine-medium-coco",
            model_types=("d_fine",),
            midpoint=0.3,
        ),
        "owlv2": NetworkType(
            "owlv2:PromptedDetector",
            hub_name="google/owlv2-base-patch16-ensemble",
            key="owlv2:Detector",
            model_types=("owlv2",),
            midpoint=0.1,
            prompted=True,
        ),
        DETECTRON2: _RCNN,
    },
    "detect.masks": {
        ANY_MODEL: _SEGMENTER,
        "sam": replace(_SEGMENTER, hub_name="facebook/sam-vit-base"),
        DETECTRON2: _RCNN,
    },
    "detect.keypoints": {
        ANY_MODEL: _POSE_ESTIMATOR,
        "vitpose": replace(_POSE_ESTIMATOR, hub_name="usyd-community/vitpose-base-simple"),
        DETECTRON2: _RCNN,
    },
    "extract.backbone": {
        ANY_MODEL: NetworkType("backbones:TransformersBackbone", key="backbones:Pretrained"),
        DETECTRON2: _RCNN,
        "colours": NetworkType(
            "backbones:ColourBackbone",
            key="backbones:Colours",
            has_int8=False,
            stride=4,
            channels=9,
        ),
    },
    TEXT_MODEL: {
        ANY_MODEL: _TEXT_MODEL,
        "siglip2": replace(_TEXT_MODEL, hub_name=SIGLIP),
    },
}
# The words of each setting that stand for no network.
OTHER_WORDS = {
    "detect.boxes": ("annotations",),
    "detect.masks": ("annotations", "box"),
    "detect.keypoints": ("annotations", "none"),
    "extract.backbone": ("none",),
}


def table_setting(setting: str) -> str:
    """Return a setting's name in `NETWORKS` and in keys, where every backbone is `extract.backbone`."""
    return "extract.backbone" if setting.startswith("features.") else setting


def built_in_words(setting: str) -> list[str]:
    """Return the words that a setting takes, besides paths, hub names and plug-ins."""
    setting = table_setting(setting)
    networks = [word for word in NETWORKS.get(setting, ()) if word != ANY_MODEL]
    return [*networks, *OTHER_WORDS.get(setting, ())]


def hub_name_of(setting: str, value: str) -> str:
    """Return the hub name that a word such as `detr` stands for. Any other value stays as it is."""
    named = NETWORKS[table_setting(setting)].get(value)
    return named.hub_name if named and named.hub_name else value
