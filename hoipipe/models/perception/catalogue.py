"""Which network each value of `detect.*` and `extract.backbone` stands for."""

from dataclasses import dataclass, replace

from hoipipe.data.published_lists import coco_categories
from hoipipe.models.perception.network import Network, pretrained
from hoipipe.models.perception.weights.hub import DETR, NotDownloadedError
from hoipipe.models.perception.weights.zoo import from_zoo
from hoipipe.settings.run_settings import Settings


@dataclass(frozen=True)
class Job:
    """`loader` takes transformers models whose architecture's name holds `kind`."""

    loader: str
    kind: str
    aliases: dict[str, str]
    keywords: tuple[str, ...]


JOBS = {
    "detect.boxes": Job("detr:Detector", "ObjectDetection", {"detr": DETR}, ("annotations",)),
    "detect.masks": Job(
        "sam:Segmenter", "Sam", {"sam": "facebook/sam-vit-base"}, ("annotations", "box")
    ),
    "detect.keypoints": Job(
        "vitpose:Poser",
        "VitPose",
        {"vitpose": "usyd-community/vitpose-base-simple"},
        ("annotations", "none"),
    ),
    "extract.backbone": Job("backbones:Pretrained", "", {}, ("colours", "none")),
}
# Networks with no files of their own, by setting and value.
BUILT_IN = {("extract.backbone", "colours"): "backbones:Colours"}


def _find(setting: str, name: str, settings: Settings, download: bool) -> Network:
    job = JOBS[setting]
    if name == "detectron2":
        role = "poser" if setting == "detect.keypoints" else "detector"
        return from_zoo(settings.detectron2, role, download)
    if (setting, name) in BUILT_IN:
        return Network(BUILT_IN[setting, name], (), ())
    keywords = (*job.aliases, "detectron2", *job.keywords)
    return pretrained(job.loader, name, setting, keywords, job.kind, download)


def full_name(setting: str, value: str) -> str:
    """What a setting's value stands for: `detr` is a hub name."""
    return JOBS[setting].aliases.get(value, value)


def network_for(setting: str, settings: Settings, download: bool) -> Network:
    """The network that a setting names. Without `download`, one that is not here is `absent`."""
    values = settings.flat()
    name = full_name(setting, values[setting])
    try:
        network = _find(setting, name, settings, download)
    except NotDownloadedError as error:
        categories = tuple(coco_categories().values()) if name == DETR else ()
        network = Network("", (), (), categories=categories, absent=str(error))
    return replace(network, precision=values[f"{setting.partition('.')[0]}.precision"])
