"""What is known about an image's file before any stage runs: its content, its size, its faults."""

import hashlib
import os
import threading
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hoipipe.data.files import checksum
from hoipipe.errors import ImageError

if TYPE_CHECKING:
    from PIL.Image import Image

LARGE_PIXELS = 20_000_000
ONE_LARGE_IMAGE = threading.Lock()  # files are read in threads, and these fill the memory


class ImageFacts(NamedTuple):
    """What is known of one image's file: its hashes, its size, and any fault.

    The fields that `problem` kept from being read have their defaults.
    """

    checksum: str = ""
    orientation: int = 1  # EXIF's number for the turn that is applied; 1 is none
    width: int = 0
    height: int = 0
    pixels: str = ""  # a hash of the decoded image, which a copy with other metadata shares
    problem: str = ""  # why it cannot be used

    def as_read(self, upright: bool) -> "ImageFacts":
        """These facts with the orientation and size that a split reads: `upright`, or as stored."""
        if self.orientation == 1:
            return self
        if not upright:
            return self._replace(orientation=1)
        if self.orientation > 4:  # a quarter turn
            return self._replace(width=self.height, height=self.width)
        return self


def ignore_image_warnings() -> None:
    """Silence Pillow in this process. It warns of odd metadata and large sizes, which do no harm."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def hash_pixels(image: "Image") -> str:
    """A hash of a decoded image and its size, which copies in other formats share."""
    content = hashlib.sha256(image.tobytes())
    content.update(f"{image.width}x{image.height}".encode())
    return content.hexdigest()[:16]


def inspect_image(path: Path) -> ImageFacts:
    """The facts of an image file.

    It is decoded whole with the stages' own loader, so that what passes here passes there.
    """
    from hoipipe.data.images.decoding import load_image, read_header

    facts = ImageFacts()
    if not os.path.isfile(path):
        what = "a link that leads to no file" if os.path.islink(path) else "not a file"
        return facts._replace(problem=f"{path}: is {what}")
    try:
        width, height, orientation = read_header(path)
        facts = ImageFacts(checksum(path), orientation, width, height)
        with ONE_LARGE_IMAGE if width * height > LARGE_PIXELS else nullcontext():
            pixels = hash_pixels(load_image(path, upright=False))
    except ImageError as error:
        return facts._replace(problem=str(error))
    return facts._replace(pixels=pixels)
