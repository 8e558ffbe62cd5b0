"""Metadata of images and video frames, read before any stage runs: hashes, size, and any problem."""

import hashlib
import logging
import os
import threading
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hoipipe.data.files import checksum
from hoipipe.data.images.thumbnails import thumbnail_of
from hoipipe.errors import ImageError, listing

if TYPE_CHECKING:
    from PIL.Image import Image

LARGE_PIXELS = 20_000_000
ROWS_AT_ONCE = 512  # pixel rows that are copied at a time for hashing
ONE_LARGE_IMAGE = threading.Lock()  # files are read in threads, and these fill the memory

log = logging.getLogger(__name__)


class ImageFacts(NamedTuple):
    """One image's hashes, size and orientation, and any `problem` that makes it unusable.

    Fields that could not be read because of the problem keep their defaults.
    """

    checksum: str = ""
    orientation: int = 1  # EXIF's number for the turn that is applied; 1 is none
    width: int = 0
    height: int = 0
    pixels: str = ""  # a hash of the decoded image, which a copy with other metadata shares
    problem: str = ""  # why it cannot be used
    thumbnail: str = ""  # for recognising a re-encoded or resized copy
    has_more_frames: bool = False  # whether there are frames or pages after the first
    # Part of the image's key unless 1, as 0.2.0 could decode turned, 16-bit or huge images differently.
    decoder_version: int = 1

    def as_read(self, upright: bool) -> "ImageFacts":
        """Return a copy with the orientation and size that a split reads: `upright`, or as stored."""
        if self.orientation == 1:
            return self
        if not upright:
            return self._replace(orientation=1)
        if self.orientation > 4:  # a quarter turn
            return self._replace(width=self.height, height=self.width)
        return self


class Moment(NamedTuple):
    """A frame's position in its video, with the key frame from which it can be decoded."""

    frame: int  # from 0
    time: float  # in seconds from the start
    index_read: int  # its index among the frames that can be decoded
    key_index: int  # the `index_read` of the last key frame up to it
    key_stamp: int | None  # that frame's time stamp, in the stream's own unit


def ignore_image_warnings() -> None:
    """Silence Pillow in this process. It warns of odd metadata and large sizes, which do no harm."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def warn_of_unread_frames(files: Sequence[str]) -> None:
    """Warn that only the first frame or page of these files is read, if there are any."""
    if files:
        log.warning("only the first frame or page is read of %s", listing(files))


def hash_pixels(image: "Image") -> str:
    """Hash a decoded image and its size. Lossless copies in other formats get the same hash."""
    content = hashlib.sha256()
    for top in range(0, image.height, ROWS_AT_ONCE):
        bottom = min(top + ROWS_AT_ONCE, image.height)
        content.update(image.crop((0, top, image.width, bottom)).tobytes())
    content.update(f"{image.width}x{image.height}".encode())
    return content.hexdigest()[:16]


def facts_of_pixels(image: "Image") -> ImageFacts:
    """Return the facts of a decoded image. The hash of its pixels stands in for a checksum."""
    pixels = hash_pixels(image)
    width, height = image.size
    return ImageFacts(pixels, 1, width, height, pixels, thumbnail=thumbnail_of(image))


def read_image_facts(path: Path) -> ImageFacts:
    """Read the facts of an image file. A file that cannot be decoded gets a `problem`.

    The file is decoded whole with the stages' own loader, so that what passes here passes there.
    """
    from hoipipe.data.images.decoding import HUGE_PIXELS, load_image, read_header

    facts = ImageFacts()
    if not os.path.isfile(path):
        what = "a link that leads to no file" if os.path.islink(path) else "not a file"
        return facts._replace(problem=f"{path}: is {what}")
    try:
        header = read_header(path)
        is_huge = header.width * header.height > HUGE_PIXELS
        facts = ImageFacts(
            checksum(path),
            header.orientation,
            header.width,
            header.height,
            has_more_frames=header.has_more_frames,
            decoder_version=2 if header.orientation != 1 or header.is_deep or is_huge else 1,
        )
        with ONE_LARGE_IMAGE if header.width * header.height > LARGE_PIXELS else nullcontext():
            decoded = facts_of_pixels(load_image(path, upright=False))
    except ImageError as error:
        return facts._replace(problem=str(error))
    return facts._replace(pixels=decoded.pixels, thumbnail=decoded.thumbnail)
