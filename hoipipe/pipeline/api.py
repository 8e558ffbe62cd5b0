"""`hoipipe.predict`: from a caller's photographs and arguments to triplets."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from io import IOBase
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from hoipipe.cache.locks import lease
from hoipipe.data.images.decoding import MAX_PIXELS, to_rgb
from hoipipe.data.images.finding import find_photos
from hoipipe.data.images.image_sources import ImageInMemory, ImageSource
from hoipipe.errors import HoipipeError
from hoipipe.models.allocator import as_guest
from hoipipe.pipeline.execution.build import settle_unusable_images
from hoipipe.pipeline.execution.executor import Executor, Resources
from hoipipe.pipeline.predictor import Predictor, Triplet, named_triplets
from hoipipe.settings.stage_settings import DEVICES, MIN_SCORE

Photo = str | os.PathLike[str] | Image.Image | np.ndarray
IN_MEMORY = (Image.Image, np.ndarray)
PHOTO_TYPES = (str, os.PathLike, *IN_MEMORY)


def _in_memory(photo: Image.Image | np.ndarray, name: str) -> tuple[ImageSource, str]:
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
    return ImageInMemory(to_rgb(ImageOps.exif_transpose(photo))), name


def _listed(photos: Any) -> list[Photo]:
    """The photographs of a call, each of a type that is read."""
    is_list = isinstance(photos, Iterable) and not isinstance(
        photos, (*PHOTO_TYPES, bytes, bytearray, IOBase)
    )
    given = list(photos) if is_list else [photos]
    for photo in given:
        if not isinstance(photo, PHOTO_TYPES):
            raise HoipipeError(
                f"a photograph cannot be given as {type(photo).__name__}; give a path, a PIL image "
                "or an RGB array. PIL.Image.open(io.BytesIO(data)) makes an image of a file's bytes."
            )
    return given


def _check_arguments(model: Any, min_score: Any, cache: Any, device: Any, settings: Any) -> None:
    for name, path in (("model", model), ("cache", cache)):
        if not isinstance(path, str | os.PathLike | None):
            raise HoipipeError(f"{name} must be a path, not {type(path).__name__}")
    if not (isinstance(min_score, Real) and 0 <= float(min_score) <= 1):
        raise HoipipeError(f"min_score must be a number from 0 to 1, not {min_score!r}")
    if device not in DEVICES:
        raise HoipipeError(f"device must be one of {', '.join(DEVICES)}, not {device!r}")
    named = isinstance(settings, Mapping) and all(isinstance(name, str) for name in settings)
    if not (settings is None or named):
        raise HoipipeError(
            'settings must be a dict of names and values, such as {"detect.object_score": 0.2}, '
            f"not {settings!r:.80}"
        )


def predict(
    photos: Photo | Sequence[Photo],
    model: str | os.PathLike[str] | None = None,
    min_score: float = MIN_SCORE,
    cache: str | os.PathLike[str] | None = None,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
) -> list[Triplet]:
    """The interactions in photographs: paths of files or folders, PIL images, or RGB uint8 arrays.

    An image from memory is named by its position in `photos`. Work is kept only if `cache` names
    a folder. `model` is a file from `hoipipe export --format model`.
    """
    given = _listed(photos)
    _check_arguments(model, min_score, cache, device, settings)
    paths = [Path(photo) for photo in given if not isinstance(photo, IN_MEMORY)]
    sources: list[tuple[ImageSource, str]] = list(find_photos(paths)) if paths else []
    for number, photo in enumerate(given):
        if isinstance(photo, IN_MEMORY):
            sources.append(_in_memory(photo, str(number)))
    if not sources:
        return []
    with tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch, as_guest():
        home = Path(os.path.abspath(cache or scratch))
        predictor = Predictor.open(Path(model) if model else None, settings or {}, home)
        images = predictor.images(sources, skip_bad=False)
        with lease(home), Executor(Resources(workers=1, device=device), home) as executor:
            predictions = predictor.predict(images, executor, min_score)
    settle_unusable_images([images])
    return named_triplets(predictions, images.labels)


__all__ = ["Triplet", "predict"]
