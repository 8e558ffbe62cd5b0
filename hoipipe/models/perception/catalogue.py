"""Which network each value of `detect.*` and `extract.backbone` stands for."""

from dataclasses import dataclass, replace

from hoipipe.models.perception.network import Network, pretrained
from hoipipe.models.perception.zoo import from_zoo
from hoipipe.settings import Settings


@dataclass(frozen=True)
class Job:
    """`loader` takes transformers models whose architecture's name holds `kind`."""

    loader: str
    kind: str
    aliases: dict[str, str]
    keywords: tuple[str, ...]


JOBS = {
    "detect.boxes": Job(
        "detr:Detector", "ObjectDetection", {"detr": "facebook/detr-resnet-50"}, ("annotations",)
    ),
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


def network_for(setting: str, settings: Settings, download: bool) -> Network:
    job, values = JOBS[setting], settings.flat()
    name = values[setting]
    if name == "detectron2":
        role = "poser" if setting == "detect.keypoints" else "detector"
        network = from_zoo(settings.detectron2, role, download)
    elif (setting, name) in BUILT_IN:
        network = Network(BUILT_IN[setting, name], (), ())
    else:
        keywords = (*job.aliases, "detectron2", *job.keywords)
        network = pretrained(
            job.loader, job.aliases.get(name, name), setting, keywords, job.kind, download
        )
    return replace(network, precision=values[f"{setting.partition('.')[0]}.precision"])
