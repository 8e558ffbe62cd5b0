"""The settings of each stage."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal

from pydantic import field_validator

from hoipipe.settings.head_settings import IDN_STREAMS, IdnStream, Precision
from hoipipe.settings.networks import built_in_words
from hoipipe.settings.section import Count, Section, setting

DEVICES = ("auto", "cpu", "cuda")
MIN_SCORE = 0.4  # below which `predict` shows nothing
FPS = 1.0  # the frames that `predict` takes from each second of a video
MOST_FPS = 1000
BoxFormat = Literal["xyxy", "xywh"]


def _describe_source(what: str, name: str) -> str:
    words = ", ".join(f"`{word}`" for word in built_in_words(name))
    return f"where {what} come from: {words}, a file, a folder or a hub name"


class LabelSettings(Section):
    """How the labels are read and checked."""

    prefix = "labels"

    box_format: BoxFormat = setting(
        "xyxy", "a box in your table or PPDM file: two corners, or x, y, width, height"
    )
    trusted: bool = setting(
        False, "skip the checks that guess: of boxes' units, class numbers and a file's coverage"
    )


class DetectSettings(Section):
    """Where boxes, masks and keypoints come from, and which boxes a head gets."""

    prefix = "detect"
    added: ClassVar = {
        "categories": "",
        "unknown_objects": "refuse",
        "side": None,
        "average": False,
        "midpoint": None,
    }

    boxes: str = setting("detr", _describe_source("boxes", "detect.boxes"))
    masks: str = setting("sam", _describe_source("masks", "detect.masks"))
    keypoints: str = setting("vitpose", _describe_source("poses", "detect.keypoints"))
    categories: str = setting(
        "",
        "names for a results file's numbers: a YOLO data.yaml, COCO's categories, `coco`, `hicodet`",
    )
    unknown_objects: Literal["refuse", "miss"] = setting(
        "refuse", "what to do with labelled objects that the detector has no name for"
    )
    precision: Precision = setting(
        "float32", "the number format of the networks for boxes, masks and poses"
    )
    side: int | None = setting(
        None,
        "the image's shorter side for the detector; `auto` is its own",
        low=64,
        high=2048,
        why="On the 137 sharp photographs of `vcoco-photos`' `trainval`, DETR at 800, 640 and 512 gave "
        "the text head a role mAP of 73.1, 73.3 and 70.8, so `default` takes 704.",
    )
    midpoint: float | None = setting(
        None, "the detector's score that counts as 0.5; 0 leaves its scores alone", low=0, high=0.99
    )
    human_score: float = setting(0.5, "lowest score of a selected person", low=0, high=1)
    object_score: float = setting(0.4, "lowest score of a selected object", low=0, high=1)
    nms: float = setting(
        0.5, "the overlap (IoU) from which a box is dropped for a better one", low=0.01, high=1
    )
    average: bool = setting(
        False,
        "move a kept box to the mean of those that were dropped for it",
        why="On `vcoco-photos`' `trainval`, it raised the text head's role mAP from 61.1 to 61.7, so "
        "that recipe has it on.",
    )
    max_people: int = setting(10, "people kept per image", low=1, high=100)
    max_objects: int = setting(15, "other objects kept per image", low=1, high=300)
    add_annotated: bool = setting(
        True, "add the labelled boxes to the detected ones, in training images"
    )

    @staticmethod
    def reset_by(changes: Collection[str]) -> dict[str, Any]:
        """Return the settings that go back to `auto` if `changes` replaces a model's detector."""
        return dict.fromkeys(
            ("detect.side", "detect.midpoint") if "detect.boxes" in changes else ()
        )


class Detectron2Settings(Section):
    """The two models that `detectron2` stands for in `detect.*` and `extract.backbone`."""

    prefix = "detectron2"

    detector: str = setting(
        "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x",
        "the detector: a name in detectron2's model zoo, or a config file",
    )
    detector_weights: str = setting("", "a weights file; empty takes the model zoo's")
    poser: str = setting("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x", "the same, for poses")
    poser_weights: str = setting("", "a weights file; empty takes the model zoo's")


class PartsSettings(Section):
    """How objects and people are cut into parts."""

    prefix = "parts"

    grid: int = setting(
        3, "bins per side into which an object's mask is cut; the paper's R", low=1, high=16
    )
    min_fill: float = setting(
        1 / 16,
        "the share of a bin that the mask must fill, for a part; the paper's r",
        low=0,
        high=1,
    )
    size: float = setting(
        0.1, "a part's side, as a share of its box's longer one; the paper's γ", low=0.01, high=1
    )


class ExtractSettings(Section):
    """A feature set: a backbone, and how it is run and stored. `features.<name>.*` are further ones."""

    prefix = "extract"

    backbone: str = setting(
        "facebook/dinov2-base",
        "the network that gives the features: a hub name, a folder, `detectron2`, `colours` or `none`",
        why="Cross-validated on half of `vcoco-mini`'s `trainval`, a linear classifier of actions got a "
        "mean agent AP of 69.7 from it, 68.2 from DINOv2-small, 65.2 from SigLIP and 56.7 from "
        "ResNet-50. On `vcoco-photos`' `trainval`, the text head loses only 0.2 role mAP with "
        "DINOv2-small.",
    )
    side: int = setting(392, "the image's longer side, as the backbone sees it", low=64, high=2048)
    precision: Precision = setting("float32", "the backbone's number format")
    storage: Literal["uint8", "float16"] = setting("uint8", "how features are stored")


class TrainSettings(Section):
    """Which head is trained, on what pairs, and for how long."""

    prefix = "train"
    added: ClassVar = {"anchor": 0, "precision": "float32", "weak_boxes": False}

    head: str = setting(
        "spatial", "the network to train: `spatial`, `idn`, `context`, `text`, or FILE.py:Class"
    )
    seed: int = setting(0, "seeds the weights, the order and the sampling", low=0, high=2**32 - 1)
    epochs: int | None = setting(
        None,
        "passes over the images; `auto` suits their number",
        low=0,
        why="For 300, 4,000 and 36,000 images, `spatial` takes 10, 12 and 12; `idn` 30, 20 and 10; "
        "and `context` 19, 9 and 18. Those had the best held-out mAP, or were within noise of it, on "
        "`vcoco-photos`, `vcoco-boxes` and HICO-DET's labels in turn. `idn`, and `context` on the most, "
        "may gain from more than was tried.",
    )
    steps: int = setting(0, "if above 0, train for this many steps, whatever `epochs` says", low=0)
    batch: int | None = setting(None, "images per step; `auto` suits their number", low=1)
    optimizer: Literal["adamw", "sgd"] = setting(
        "adamw", "the optimizer; AdamW's rate falls along a cosine"
    )
    rate: float = setting(1e-3, "learning rate", low=0)
    drops: tuple[Count, ...] = setting((), "steps at which SGD's rate falls to a tenth")
    weight_decay: float = setting(0.05, "weight decay, on all but biases and norms", low=0)
    init: str = setting("", "`default`, `fast` or a model file to start from")
    anchor: int = setting(
        0,
        "last, average the weights with `init`'s, which count for this many images",
        low=0,
        why="Shipped models set 30. Over six tasks of 20 or 30 photographs from `vcoco-mini`'s "
        "`trainval`, a `context` model's mean mAP was 76.5 before fine-tuning, 75.7 after it, and 77.3 "
        "with this average.",
    )
    holdout: float = setting(
        0.1, "the share of training images to hold out; 2,000 at most", low=0, high=0.5
    )
    positives: int = setting(
        32, "the most interacting pairs per image and step; 0 takes all", low=0
    )
    negatives: int = setting(3, "other pairs per interacting one; 0 takes all", low=0)
    background: bool = setting(True, "also train on boxes that match no label, as not interacting")
    mirror: bool = setting(True, "mirror half of the images")
    jitter: float = setting(0.05, "move and resize boxes by up to this share", low=0, high=0.5)
    weak_boxes: bool = setting(
        False, "when training on labelled boxes alone, give them a detector's faults"
    )
    no_object: bool = setting(True, "also score each person with no object")
    agents: bool = setting(True, "also learn V-COCO's agent scores, which judge the person alone")
    compatibility: bool = setting(
        True, "score an object only for the verbs that go with it in the dataset"
    )
    zero_shot: Literal["none", "RF-UC", "NF-UC", "UO", "UV"] = setting(
        "none", "which of HICO-DET's standard sets of classes to keep out of training"
    )
    precision: Literal["float32", "tf32", "bfloat16"] = setting(
        "float32", "the number format of the training steps"
    )
    threads: int = setting(
        1,
        "CPU threads; their number changes the rounding",
        low=1,
        high=256,
        why="With one, a model does not depend on the machine's cores.",
    )


class DataSettings(Section):
    """A further dataset to train on. Each is under a name of the user's choice: `data.<name>.*`."""

    prefix = "data"

    dataset: str = setting("", "as `--dataset`; empty takes the name")
    root: str = setting("", "its folder; empty is data/<dataset>")
    split: tuple[str, ...] = setting((), "as `--train-split`")
    box_format: BoxFormat = setting("xyxy", "as `labels.box_format`")
    pixels: bool = setting(
        True, "treat its images as the main dataset's; false reads only its labels"
    )
    batch: int = setting(16, "its images per step", low=1)
    weight: float = setting(1.0, "weight of its losses", low=0)


class ScoreSettings(Section):
    """Which pairs are scored, by what code, and how a file of predictions is numbered."""

    prefix = "score"

    pairs: Literal["all", "annotated"] = setting(
        "all", "score every pair, or only the labelled ones"
    )
    edited_code: Literal["refuse", "allow"] = setting(
        "refuse", "what to do if your head or backbone was edited after the model was exported"
    )
    numbering: Literal["auto", "ppdm", "cdn", "genvlkt"] = setting(
        "auto", "whose class numbers a JSON file of `--predictions` has"
    )


class RegroupSettings(Section):
    """How a head's scores become final ones. A setting that is `auto` is fitted on held-out images."""

    prefix = "regroup"
    added: ClassVar = {"calibrate": False}

    method: Literal["none", "max-object", "exclusive", "soft"] = setting(
        "soft",
        "how to decide between pairs that share a person or an object",
        why="[Deleting pairs loses more than it gains](results.md#regrouping).",
    )
    prior: Literal["labels", "paper"] = setting(
        "labels", "`exclusive`: count which classes are so, or take the paper's list"
    )
    beta: float = setting(
        0.95,
        "`exclusive`: a class is so if more than this share of its objects have one person (β)",
        low=0,
        high=1,
    )
    min_score: float | None = setting(
        0.5,
        "`exclusive`: a pair above this score keeps its object from others (S_min)",
        low=0,
        high=1,
    )
    object_rivalry: float | None = setting(
        None, "`soft`: how hard to lower pairs that share an object", low=0, high=8
    )
    person_rivalry: float | None = setting(
        None, "`soft`: how hard to lower pairs that share a person", low=0, high=8
    )
    power: float | None = setting(
        1.0, "the power to which the detector's scores are raised", low=0, high=16
    )
    gate: float | None = setting(
        1.0, "the same, for the head's score that a pair interacts at all", low=0, high=16
    )
    lis: bool = setting(False, "lower weak detections further, as IDN does (LIS)")
    nis: float | None = setting(
        0.0, "drop pairs whose score for interacting at all is lower (NIS)", low=0, high=1
    )
    streams: tuple[IdnStream, ...] = setting(IDN_STREAMS, "which of IDN's three scores to average")
    calibrate: bool = setting(False, "map scores to the share that is right on held-out images")

    @field_validator("streams")
    @classmethod
    def _some_stream(cls, streams: tuple[IdnStream, ...]) -> tuple[IdnStream, ...]:
        if not streams:
            raise ValueError(f"needs one or more of {', '.join(IDN_STREAMS)}")
        return streams
