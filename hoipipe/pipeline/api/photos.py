"""A caller's photographs: files, bytes, PIL images and arrays."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from hoipipe.data.images.decoding import MAX_PIXELS, load_image, read_header, to_rgb
from hoipipe.data.images.extras import VIDEO
from hoipipe.data.images.image_facts import warn_of_unread_frames
from hoipipe.errors import HoipipeError

InMemory = bytes | bytearray | memoryview | Image.Image | np.ndarray
Photo = str | os.PathLike[str] | InMemory
PATH_TYPES = (str, os.PathLike)


def check_photo(photo: object) -> None:
    """Refuse what is of no type that is read."""
    if not isinstance(photo, (*PATH_TYPES, InMemory)):
        raise HoipipeError(
            f"a photograph cannot be given as {type(photo).__name__}; give a path, a file's bytes, "
            "a PIL image or an RGB array"
        )


def each_photo(photos: Any) -> Iterator[Photo]:
    """One photograph, or those of any iterable, which is read only as they are asked for."""
    is_one = isinstance(photos, (*PATH_TYPES, InMemory, io.IOBase)) or hasattr(photos, "shape")
    for photo in photos if isinstance(photos, Iterable) and not is_one else [photos]:
        check_photo(photo)
        yield photo


def _first_frame(file: Path | io.BytesIO, name: str) -> Image.Image:
    """A file's image, upright. A warning says if the file has more."""
    warn_of_unread_frames([name] if read_header(file, name).has_more_frames else [])
    return load_image(file, upright=True, name=name)


def upright_pixels(photo: Photo, name: str) -> Image.Image:
    """A photograph as an upright RGB image of its own, which no later change to `photo` reaches."""
    if isinstance(photo, PATH_TYPES):
        path = Path(photo)
        if not path.is_file():
            cause = "is a folder, which `stream` takes" if path.is_dir() else "no such file"
            raise HoipipeError(f"{path}: {cause}")
        if VIDEO.is_for(path):
            raise HoipipeError(f"{path}: is a video, which `stream` takes")
        return _first_frame(path, str(path))
    if isinstance(photo, bytes | bytearray | memoryview):
        return _first_frame(io.BytesIO(photo), f"image {name}")
    if isinstance(photo, np.ndarray):
        is_picture = photo.ndim >= 2 and photo.shape[2:] in ((), (3,), (4,)) and photo.size > 0
        if photo.dtype != np.uint8 or not is_picture:
            raise HoipipeError(
                f"image {name} is a {photo.dtype} array of shape {photo.shape}; "
                "give uint8 of shape (height, width, 3), in RGB order"
            )
        photo = Image.fromarray(photo)
    if not 0 < photo.width * photo.height <= MAX_PIXELS:
        raise HoipipeError(
            f"image {name} is {photo.width}x{photo.height}; "
            f"give one of 1 pixel to {MAX_PIXELS // 10**6} megapixels"
        )
    try:
        return to_rgb(ImageOps.exif_transpose(photo))
    except (OSError, ValueError) as error:  # Pillow reads a file's pixels only now
        raise HoipipeError(f"image {name} cannot be decoded: {error}") from error
