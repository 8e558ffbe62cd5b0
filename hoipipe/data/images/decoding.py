"""Decoding image files to RGB with Pillow. Every stage loads its images through here."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from hoipipe.data.images.extras import HEIC
from hoipipe.errors import ImageError

MAX_PIXELS = 250_000_000
HUGE_PIXELS = 80_000_000  # from about here, Pillow objects to a size
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
SUFFIXES |= {".ppm", ".pgm", ".avif"}
HEIC_SIGNATURE = re.compile(rb"....ftyp(....)*?he[iv][cxms]", re.DOTALL)  # among its brands
# What makes an image upright, by its EXIF orientation. `ImageOps.exif_transpose` also rewrites the
# metadata, which could fail on a file that `read_image_facts` has passed.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)  # of floats, and of 8 to 16 bits
_PILLOWS_LIMIT = threading.Lock()


class ImageHeader(NamedTuple):
    """An image's size and properties, as read without decoding its pixels."""

    width: int  # as stored
    height: int
    orientation: int  # EXIF's number; 1 is upright
    is_deep: bool  # whether its values have more than 8 bits
    has_more_frames: bool  # or pages, of which only the first is read


def _open(file: Path | BinaryIO, path: Path | str) -> Image.Image:
    """Open an image. HEIC's plug-in is not registered, as that would change Pillow process-wide."""
    with file.open("rb") if isinstance(file, Path) else nullcontext(file) as opened:
        opened.seek(0)
        start = opened.read(64)
        opened.seek(0)
    if not HEIC_SIGNATURE.match(start):
        return Image.open(file, formats=FORMATS)
    HEIC.require(path)
    from pillow_heif import HeifImageFile

    return HeifImageFile(file)


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Lift Pillow's size limit during a block, and restore it, as it is global to the process."""
    with _PILLOWS_LIMIT:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _opened(file: Path | BinaryIO, path: Path | str) -> Iterator[Image.Image]:
    """Open an image file without decoding it. Any error becomes an `ImageError` that names `path`."""
    try:
        with ExitStack() as stack:
            try:
                image = stack.enter_context(_open(file, path))
            except Image.DecompressionBombError:
                with _without_pillows_limit():
                    image = stack.enter_context(_open(file, path))
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(
                    f"{path}: over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
                )
            if image.width * image.height > HUGE_PIXELS:
                stack.enter_context(_without_pillows_limit())
            yield image
    except UnidentifiedImageError:
        raise ImageError(f"{path}: not an image in any of {', '.join(FORMATS)}, HEIC") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise ImageError(f"{path}: cannot be decoded: {error}") from error


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these upright by itself
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in EXIF_TRANSPOSES else 1


def _has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _has_deep_colour(image: Image.Image) -> bool:
    """Return whether an undecoded file has 16 bits per channel, of which Pillow keeps the upper 8."""
    return any(re.search("RGB.?;16", str(tile.args)) for tile in getattr(image, "tile", ()))


def read_header(file: Path | BinaryIO, name: str = "") -> ImageHeader:
    """Read an image file's header. The previews in a camera's JPEG do not count as frames."""
    with _opened(file, name or str(file)) as image:
        is_deep = _has_deep_mode(image) or _has_deep_colour(image)
        orientation = _orientation(image)
        has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        return ImageHeader(image.width, image.height, orientation, is_deep, has_more_frames)


def _in_8_bits(values: np.ndarray) -> Image.Image:
    """Scale integer or float pixels of unknown range to an 8-bit image.

    White is the least of `WHITE_LEVELS` that holds all the values; or, if they fall far short of that
    level, the largest value.
    """
    values = np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    brightest = float(values.max())
    white = next((level for level in WHITE_LEVELS if level / 4 <= brightest <= level), brightest)
    values *= 255 / (white or 1)
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def to_rgb(image: Image.Image) -> Image.Image:
    """Convert any mode to 8-bit RGB, with transparency as white. May return the image itself."""
    if _has_deep_mode(image):
        image = _in_8_bits(np.array(image, np.float32))
    if image.has_transparency_data:
        on_white = Image.new("RGB", image.size, "white")
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        on_white.paste(image, mask=image)
        return on_white
    return image if image.mode == "RGB" else image.convert("RGB")


def _halved(image: Image.Image) -> Image.Image:
    """Decode an image at half its size. A JPEG is never decoded at full size."""
    size = max(image.width // 2, 1), max(image.height // 2, 1)
    image.draft(None, size)
    return image.resize(size, Image.Resampling.NEAREST)


def load_image(
    file: Path | BinaryIO, upright: bool, name: str = "", reduced: bool = False
) -> Image.Image:
    """Decode to RGB, applying the EXIF rotation if `upright`. An open file needs a `name`.

    If `reduced`, an image of over `HUGE_PIXELS` comes at half its size, which saves gigabytes.
    """
    with _opened(file, name or str(file)) as image:
        has_deep_colour = _has_deep_colour(image)
        orientation = _orientation(image) if upright else 1
        is_halved = reduced and image.width * image.height > HUGE_PIXELS
        pixels = to_rgb(_halved(image) if is_halved else image)
        pixels.load()
    if has_deep_colour:
        pixels = _in_8_bits(np.array(pixels, np.float32) * 257)
    if orientation in EXIF_TRANSPOSES:
        pixels = pixels.transpose(EXIF_TRANSPOSES[orientation])
        pixels.info.clear()  # or whoever reads its EXIF would turn it again
    return pixels
