"""A video's frames as a source of images. They are decoded when asked for, and never stored."""

import atexit
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoipipe.data.images.image_facts import ImageFacts, Moment, hash_pixels
from hoipipe.data.images.image_sources import ImageSource, Remember
from hoipipe.errors import HoipipeError, ImageError

if TYPE_CHECKING:
    from PIL.Image import Image

    from hoipipe.data.images.video_decoding import VideoReader


class _Playhead:
    """A process's position in one open video, so that decoding a later frame need not start over."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reader: VideoReader | None = None
        self.frames: Iterator[Any] = iter(())
        self.next_index = 0
        self.can_seek = True

    def close(self) -> None:
        self.frames = iter(())
        if self.reader:
            self.reader.close()
        self.reader = None

    def open(self, path: Path, can_seek: bool) -> None:
        """Open a video at its start, closing the previous one."""
        from hoipipe.data.images.video_decoding import VideoReader

        self.close()
        self.reader = VideoReader(path)
        self.frames = self.reader.frames()
        self.next_index = 0
        self.can_seek = can_seek

    def picture_at(self, path: Path, moment: Moment) -> "Image | None":
        """Decode up to a frame, from here or from its key frame, whichever is nearer."""
        if not (self.reader and self.reader.path == path):
            self.open(path, can_seek=True)
        assert self.reader
        is_on_the_way = moment.key_index <= self.next_index <= moment.index_read
        if not is_on_the_way and self.can_seek and moment.key_stamp is not None:
            self.frames = self.reader.frames_from(moment.key_stamp)
            self.next_index = moment.key_index
        if self.next_index > moment.index_read:
            self.open(path, self.can_seek)
        frame = next(islice(self.frames, moment.index_read - self.next_index, None), None)
        self.next_index = moment.index_read + 1
        return None if frame is None else self.reader.picture(frame)


_PLAYHEAD = _Playhead()
atexit.register(_PLAYHEAD.close)


@dataclass(frozen=True)
class VideoFrame(ImageSource):
    """One frame of the file `video`, which the user knows as `video_name`.

    Its cache key is the hash of its pixels, so cached results serve any `--fps` that samples it.
    """

    video: Path
    video_name: str
    moment: Moment
    content: ImageFacts

    def load(self, name: str, upright: bool) -> "Image":
        """Decode exactly the frame that was hashed. If seeking gives another, read from the start."""
        with _PLAYHEAD.lock:
            for from_the_start in (False, True):
                if from_the_start:
                    _PLAYHEAD.open(self.video, can_seek=False)
                picture = _PLAYHEAD.picture_at(self.video, self.moment)
                if picture and hash_pixels(picture) == self.content.pixels:
                    return picture
        raise HoipipeError(
            f"{self.video} changed during the run. Finished work is kept; run the same command again."
        )

    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        return [self.content] * len(names)


@dataclass(frozen=True)
class UnreadFrames(ImageSource):
    """A placeholder for the unreadable part of a video, which a run reports as an unusable image."""

    problem: str

    def load(self, name: str, upright: bool) -> "Image":
        raise ImageError(self.problem)

    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        return [ImageFacts(problem=self.problem)] * len(names)
