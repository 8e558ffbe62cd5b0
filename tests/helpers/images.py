"""Images as people save them, and as networks take them."""

import numpy as np
from PIL import Image

from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.data.images.image_sources import ImageInMemory
from hoipipe.data.split import photo_split
from hoipipe.models.perception.catalogue import BACKBONES, looking_for
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.detect.source_choice import DETECT_TABLES


def save_copies(photo, folder):
    """The photograph in each form that people have. The names of those without colour say so."""
    exif, grey = Image.Exif(), photo.convert("L")
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(folder / "rotated.jpg", exif=exif, quality=95)
    photo.convert("CMYK").save(folder / "cmyk.jpg", quality=95)
    photo.quantize(256).save(folder / "palette.png")
    photo.convert("RGBA").save(folder / "alpha.png")
    photo.save(folder / "plain.png")
    photo.save(folder / "plain.webp", quality=95)
    grey.save(folder / "grey.jpg", quality=95)
    Image.fromarray(np.asarray(grey, np.uint16) * 257).save(folder / "grey-16-bit.png")
    return sorted(folder.iterdir())


def as_input(pixels):
    """A PIL image as a detector, segmenter, pose estimator or backbone takes it."""
    split = photo_split([(ImageInMemory(pixels), "image")], vcoco_vocabulary())
    split.images.size[0] = pixels.size
    return InputImage(split, 0)


def as_instances(boxes, categories=None):
    return DetectedBoxes.of(
        boxes, [1] * len(boxes), ["person"] * len(boxes) if categories is None else categories
    )


def find_network(setting, value, changes=None, download=True, objects=()):
    """The network that `setting=value` names, among these other settings."""
    settings = Settings.of({setting: value, **(changes or {})})
    if setting == "extract.backbone":
        family = BACKBONES
        config = NetworkConfig(settings.extract.precision, side=settings.extract.side)
    else:
        family, config = DETECT_TABLES[setting].family, NetworkConfig(settings.detect.precision)
        if settings.detect.side:
            config = NetworkConfig(settings.detect.precision, side=settings.detect.side)
    return looking_for(
        objects, family.find(setting, str(value), config, settings.detectron2, download)
    )


def load_network(setting, value, changes=None, device="cpu"):
    return find_network(setting, value, changes).load(device)
