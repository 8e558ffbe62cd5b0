"""Reading what a caller passes in: photographs (files, bytes, PIL images, arrays), videos and boxes."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import file_checksum, remember_from_file
from hoipipe.data.arrays import object_array, take_or
from hoipipe.data.checks.units import check_image_boxes
from hoipipe.data.files import checksum
from hoipipe.data.images.decoding import MAX_PIXELS, load_image, read_header, to_rgb
from hoipipe.data.images.extras import VIDEO
from hoipipe.data.images.image_facts import (
    ImageFacts,
    Moment,
    facts_of_pixels,
    warn_of_unread_frames,
)
from hoipipe.data.images.image_sources import ImageInMemory, ImageSource
from hoipipe.data.images.video_frames import UnreadFrames, VideoFrame
from hoipipe.data.vocabulary import Vocabulary, normalise_name
from hoipipe.errors import HoipipeError, ImageError, listing, suggest
from hoipipe.models.perception.interfaces import DetectedBoxes
from hoipipe.progress import progress
from hoipipe.versions import version_of

InMemory = bytes | bytearray | memoryview | Image.Image | np.ndarray
Photo = str | os.PathLike[str] | InMemory
NamedImage = tuple[ImageSource, str]
PATH_TYPES = (str, os.PathLike)
BOX_FORMS = (
    "a list of (box, category, score), a list of dicts with those keys, or a hoipipe.DetectedBoxes; "
    "a box is x1, y1, x2, y2 in pixels, and a category a name"
)
UNSCORED_KEYS = ("box", "category", "id")  # all that an entry with no score may have


def check_photo(photo: object) -> None:
    """Raise unless `photo` is a path, bytes, a PIL image or an array."""
    if not isinstance(photo, (*PATH_TYPES, InMemory)):
        raise HoipipeError(
            f"a photograph cannot be given as {type(photo).__name__}; give a path, a file's bytes, "
            "a PIL image or an RGB array"
        )


def each_photo(photos: Any) -> Iterator[Photo]:
    """Yield a single photograph, or lazily those of an iterable, checking the type of each."""
    is_one = isinstance(photos, (*PATH_TYPES, InMemory, io.IOBase)) or hasattr(photos, "shape")
    for photo in photos if isinstance(photos, Iterable) and not is_one else [photos]:
        check_photo(photo)
        yield photo


def _first_frame(file: Path | io.BytesIO, name: str) -> Image.Image:
    """Load a file's first frame, upright, and warn if it has more."""
    warn_of_unread_frames([name] if read_header(file, name).has_more_frames else [])
    return load_image(file, upright=True, name=name)


def _upright_pixels(photo: Photo, name: str) -> Image.Image:
    """Return an upright RGB copy of a photograph, which later changes to `photo` do not reach."""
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


def read_photo(photo: Photo, name: str) -> ImageInMemory:
    """Decode one photograph. Messages call it `name` unless it is a file."""
    pixels = _upright_pixels(photo, name)
    if isinstance(photo, PATH_TYPES):
        return ImageInMemory(pixels, checksum(Path(photo)), Path(photo))
    return ImageInMemory(pixels)


def read_frames(path: Path, name: str, fps: float) -> Iterator[ImageInMemory]:
    """Decode a photograph's file, or `fps` frames a second of a video's."""
    if not VIDEO.is_for(path):
        yield read_photo(path, name)
        return
    VIDEO.require(path)
    from hoipipe.data.images.video_decoding import sampled_frames

    for moment, picture in sampled_frames(path, fps):
        yield ImageInMemory(picture, file=path, moment=moment)


def _scan_video(path: Path, fps: float) -> dict[str, Any]:
    """Decode a video, and return each sampled frame's moment and facts, and any error's message."""
    from hoipipe.data.images.video_decoding import sampled_frames

    frames = []
    problem = ""
    with progress("reading a video", None, "frame") as bar:
        try:
            for moment, picture in sampled_frames(path, fps):
                frames.append([moment, facts_of_pixels(picture)])
                bar.update()
        except ImageError as error:
            problem = str(error).removeprefix(f"{path}: ")
    return {"frames": frames, "problem": problem}


def _video_frames(cache: Path, path: Path, name: str, fps: float) -> list[NamedImage]:
    """Return a video's sampled frames as named images. An unreadable rest becomes an `UnreadFrames`."""
    try:
        VIDEO.require(path)
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise ImageError(f"{path}: is no file that can be read")
    except ImageError as error:
        return [(UnreadFrames(str(error)), name)]
    content = file_checksum(cache, path, "the input")
    key = digest(version_of("video"), version(VIDEO.module), content, fps)
    scanned = remember_from_file(cache, key, path, content, partial(_scan_video, path, fps))
    images: list[NamedImage] = []
    for fields, facts in scanned["frames"]:
        moment = Moment(*fields)
        frame = VideoFrame(path, name, moment, ImageFacts(*facts))
        images.append((frame, f"{name}#{moment.index_read}"))
    if scanned["problem"]:
        images.append((UnreadFrames(f"{path}: {scanned['problem']}"), name))
    return images


def with_frames(cache: Path, photos: Sequence[NamedImage], fps: float) -> list[NamedImage]:
    """Return the photographs, with `fps` frames a second in place of each video."""
    images = []
    for source, name in photos:
        path = source.path(name)
        if path and VIDEO.is_for(path):
            images += _video_frames(cache, path, name, fps)
        else:
            images.append((source, name))
    return images


def _box_fields(item: Any) -> tuple[Any, Any, Any]:
    """Return one entry's box, category and score. A missing score is 1."""
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, Mapping) and {"box", "category"} <= item.keys():
        unknown = [repr(key) for key in item if key not in UNSCORED_KEYS]
        if unknown and "score" not in item:
            raise HoipipeError(
                f"boxes: one has {listing(unknown)} and no 'score', so it would count as certain. "
                "Give its confidence as 'score'."
            )
        return item["box"], item["category"], item.get("score", 1)
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        return item[0], item[1], item[2] if len(item) == 3 else 1
    raise HoipipeError(f"boxes must be {BOX_FORMS}. One of them is {item!r:.80}")


def _listed(box: Any) -> Any:
    return box.tolist() if hasattr(box, "tolist") else box


def read_given_boxes(
    given: Any, size: tuple[int, int], vocabulary: Vocabulary, drop_unknown: bool
) -> DetectedBoxes:
    """Check a caller's boxes for an image of this `size`, and give them the model's category names."""
    if isinstance(given, DetectedBoxes):
        boxes = DetectedBoxes.of(given.box, given.score, given.category)
    elif isinstance(given, list | tuple):
        entries = [_box_fields(item) for item in given]
        boxes = DetectedBoxes.of(
            box=[_listed(box) for box, _, _ in entries],
            score=[_listed(score) for _, _, score in entries],
            category=[category for _, category, _ in entries],
        )
    else:
        raise HoipipeError(f"boxes must be {BOX_FORMS}. They are a {type(given).__name__}")
    check_image_boxes("boxes", boxes.box, boxes.score, size)
    rows = vocabulary.object_positions(boxes.category)
    if (rows < 0).any() and not drop_unknown:
        name = boxes.category[rows.argmin()]
        raise HoipipeError(
            f"boxes: the model knows no {name!r}; {suggest(name, vocabulary.objects)} "
            "With the setting detect.unknown_objects=miss, such boxes are left out."
        )
    names = object_array([normalise_name(name) for name in vocabulary.objects])
    return replace(boxes, category=take_or(names, rows, absent=""))
