"""The settings of each stage."""

from dataclasses import dataclass

from hoipipe.errors import HoipipeError
from hoipipe.settings.head_settings import HEADS
from hoipipe.settings.section import Section, setting

PRECISIONS = ("float32", "float16", "bfloat16")
DEVICES = ("auto", "cpu", "cuda")
MIN_SCORE = 0.4  # below which `predict` shows nothing
ZERO_SHOT = ("none", "RF-UC", "NF-UC", "UO", "UV")
STREAMS = ("classifier", "integration", "decomposition")


@dataclass(frozen=True)
class DetectSettings(Section):
    boxes: str = setting(
        "detr", "`detr`, `detectron2`, `annotations`, a COCO results file, a hub name or a folder"
    )
    masks: str = setting(
        "sam", "`sam`, `detectron2`, `annotations`, `box`, a results file, a hub name or a folder"
    )
    keypoints: str = setting(
        "vitpose",
        "`vitpose`, `detectron2`, `annotations`, `none`, a results file, a name or folder",
    )
    categories: str = setting(
        "", "names for a results file's numbers: a YOLO data.yaml, COCO's categories, or `coco`"
    )
    unknown_objects: str = setting(
        "refuse", "labelled objects that the boxes' source has no name for", ("refuse", "miss")
    )
    precision: str = setting("float32", "arithmetic of the three models", PRECISIONS)
    human_score: float = setting(0.5, "lowest score of a selected person", low=0, high=1)
    object_score: float = setting(0.4, "lowest score of a selected object", low=0, high=1)
    nms: float = setting(0.5, "IoU at which a box gives way to a better one", low=0.01, high=1)
    max_people: int = setting(10, "people kept per image", low=1, high=100)
    max_objects: int = setting(15, "other objects kept per image", low=1, high=300)
    add_annotated: bool = setting(True, "training images also get the boxes of their pairs")


@dataclass(frozen=True)
class Detectron2Settings(Section):
    detector: str = setting(
        "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x", "a model zoo name or a config file"
    )
    detector_weights: str = setting("", "a weights file; empty takes the model zoo's")
    poser: str = setting("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x", "the same, for keypoints")
    poser_weights: str = setting("", "a weights file; empty takes the model zoo's")


@dataclass(frozen=True)
class PartsSettings(Section):
    grid: int = setting(3, "R: an object's mask is cut into R×R bins", low=1, high=16)
    min_fill: float = setting(
        1 / 16, "r: the share of a bin that the mask must pass", low=0, high=1
    )
    size: float = setting(0.1, "γ: a part's side, over its instance's longer one", low=0.01, high=1)


@dataclass(frozen=True)
class ExtractSettings(Section):
    backbone: str = setting(
        "facebook/dinov2-base", "a hub name or folder, `detectron2`, `colours` or `none`"
    )
    side: int = setting(392, "the image's longer side, as the backbone sees it", low=64, high=2048)
    precision: str = setting("float32", "arithmetic of the backbone", PRECISIONS)
    storage: str = setting("uint8", "how features are stored", ("uint8", "float16"))


@dataclass(frozen=True)
class TrainSettings(Section):
    head: str = setting("spatial", "the head to train", tuple(HEADS))
    seed: int = setting(0, "seeds the weights, the order and the sampling", low=0, high=2**32 - 1)
    epochs: int | None = setting(None, "passes over the images; `auto` suits their number", low=0)
    steps: int = setting(0, "if above 0, the schedule's length in batches instead", low=0)
    batch: int | None = setting(None, "images per step; `auto` suits their number", low=1)
    optimizer: str = setting("adamw", "`adamw` with a cosine schedule, or `sgd`", ("adamw", "sgd"))
    rate: float = setting(1e-3, "learning rate", low=0)
    drops: tuple[int, ...] = setting((), "steps at which SGD's rate falls to a tenth", low=1)
    weight_decay: float = setting(0.05, "weight decay, on all but biases and norms", low=0)
    init: str = setting("", "a model file; its sub-modules that fit are loaded")
    holdout: float = setting(0.1, "share of images held out, 2,000 at most", low=0.01, high=0.5)
    positives: int = setting(32, "most positive pairs per image and step; 0 takes all", low=0)
    negatives: int = setting(3, "negative pairs per positive one; 0 takes all", low=0)
    background: bool = setting(True, "boxes that match no annotation serve as negatives")
    mirror: bool = setting(True, "mirror half of the images")
    jitter: float = setting(0.05, "move and resize boxes by up to this share", low=0, high=0.5)
    no_object: bool = setting(True, 'each person also has a "no object" candidate')
    agents: bool = setting(True, "learn V-COCO's scores of the action alone")
    compatibility: bool = setting(True, "score only the verbs that an object admits")
    zero_shot: str = setting("none", "HICO-DET classes kept out of training", ZERO_SHOT)
    threads: int = setting(1, "CPU threads; their number changes the rounding", low=1, high=256)


@dataclass(frozen=True)
class ScoreSettings(Section):
    pairs: str = setting("all", "`annotated` classifies labelled pairs only", ("all", "annotated"))


@dataclass(frozen=True)
class RegroupSettings(Section):
    method: str = setting(
        "soft", "how rivals are settled", ("none", "max-object", "exclusive", "soft")
    )
    prior: str = setting(
        "labels", "exclusive classes: counted, or the paper's", ("labels", "paper")
    )
    beta: float = setting(0.95, "β: a class is exclusive above this share", low=0, high=1)
    min_score: float | None = setting(0.5, "S_min: a better pair locks its object", low=0, high=1)
    object_rivalry: float | None = setting(
        None, "`soft`: power for a claimed object", low=0, high=8
    )
    person_rivalry: float | None = setting(
        None, "`soft`: power for a claimed person", low=0, high=8
    )
    power: float | None = setting(1.0, "the power of the detection scores", low=0, high=16)
    gate: float | None = setting(1.0, "the power of the interactiveness score", low=0, high=16)
    lis: bool = setting(False, "map detection scores through LIS")
    nis: float | None = setting(0.0, "NIS: drop pairs of lower interactiveness", low=0, high=1)
    streams: tuple[str, ...] = setting(STREAMS, "IDN's streams to average", STREAMS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.streams:
            raise HoipipeError(f"regroup.streams needs one or more of {', '.join(STREAMS)}")
