"""Videos among a run's photographs, each as its sampled frames. A cache decodes it once to list them."""

import os
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import file_checksum, remember_from_file
from hoipipe.data.images.extras import VIDEO
from hoipipe.data.images.image_facts import ImageFacts, Moment, facts_of_pixels
from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.images.video_frames import UnreadFrames, VideoFrame
from hoipipe.errors import ImageError
from hoipipe.progress import progress
from hoipipe.versions import version_of

NamedImage = tuple[ImageSource, str]


def _scan(path: Path, fps: float) -> dict[str, Any]:
    """Each sampled frame's moment and facts; and the video's problem, less its path."""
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


def _frames(cache: Path, path: Path, name: str, fps: float) -> list[NamedImage]:
    try:
        VIDEO.require(path)
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise ImageError(f"{path}: is no file that can be read")
    except ImageError as error:
        return [(UnreadFrames(str(error)), name)]
    checksum = file_checksum(cache, path, "the input")
    key = digest(version_of("video"), version(VIDEO.module), checksum, fps)
    scanned = remember_from_file(cache, key, path, checksum, partial(_scan, path, fps))
    images: list[NamedImage] = []
    for fields, facts in scanned["frames"]:
        moment = Moment(*fields)
        frame = VideoFrame(path, name, moment, ImageFacts(*facts))
        images.append((frame, f"{name}#{moment.index_read}"))
    if scanned["problem"]:
        images.append((UnreadFrames(f"{path}: {scanned['problem']}"), name))
    return images


def with_frames(cache: Path, photos: Sequence[NamedImage], fps: float) -> list[NamedImage]:
    """The photographs, with `fps` frames a second in place of each video."""
    images = []
    for source, name in photos:
        path = source.path(name)
        images += (
            _frames(cache, path, name, fps) if path and VIDEO.is_for(path) else [(source, name)]
        )
    return images
