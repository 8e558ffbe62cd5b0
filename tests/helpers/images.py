"""Images as people save them, and as networks take them."""

import numpy as np
from PIL import Image

from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.data.images.image_sources import ImageInMemory
from hoipipe.data.split import photo_split
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.networks import NetworkSpec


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
    network = NetworkSpec.of(None, setting, settings, download, objects)
    assert network.weights and network.config  # so that their errors are raised here
    return network


def load_network(setting, value, changes=None, device="cpu"):
    return find_network(setting, value, changes).open(device)
