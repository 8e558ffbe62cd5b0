"""Decoding a video into upright frames with their times. Importing this needs the optional PyAV."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from hoipipe.data.images.decoding import MAX_PIXELS
from hoipipe.data.images.image_facts import Moment
from hoipipe.errors import ImageError

# No playlists, which would make FFmpeg open other files or addresses.
CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,h264,hevc"
# Before version 19, PyAV refuses a title that is not UTF-8 unless it is told not to.
ANY_METADATA = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
DAMAGED = "is damaged or cut off"
TIME_SLACK = 0.001  # seconds; some containers round to this
END_SLACK = 0.5  # seconds by which a whole file may end before its stated length
# As in FFmpeg's own command, a clock was reset if it steps this many seconds back or ahead.
RESET_BACK = 0.1
RESET_AHEAD = 10
MARKED_EARLY = 2  # packets before a break in MPEG-TS's counter, at which FFmpeg marks it


def _upright(picture: Image.Image, frame: Any) -> Image.Image:
    """Rotate and mirror the picture as the frame's display matrix says."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    (x_to_x, x_to_y), (y_to_x, y_to_y) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]
    across, down = x_to_x, y_to_y
    if abs(x_to_y) > abs(x_to_x):
        picture = picture.transpose(Image.Transpose.TRANSPOSE)
        across, down = y_to_x, x_to_y
    if across < 0:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if down < 0:
        picture = picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return picture


def _unflag_joins(packets: Iterable[Any]) -> Iterator[Any]:
    """Yield the packets, clearing the corruption flag that FFmpeg sets where MPEG-TS clips join.

    Each clip starts its counter afresh, at a key frame. The decoder still finds real damage there.
    """
    waiting: deque[Any] = deque()
    for packet in packets:
        if len(waiting) == MARKED_EARLY:
            if packet.is_keyframe:
                waiting[0].is_corrupt = False
            yield waiting.popleft()
        waiting.append(packet)
    yield from waiting


def _with_continuous_times(packets: Iterable[Any], may_leap: bool) -> Iterator[Any]:
    """Yield the packets with continuous timestamps across clock resets, as between joined clips.

    A leap ahead counts as a pause in the recording, unless the format is one whose clock `may_leap`.
    """
    shift = 0
    end = 0  # of all frames so far
    last_dts = None
    for packet in packets:
        if packet.dts is not None:
            step = 0 if last_dts is None else (packet.dts - last_dts) * packet.time_base
            if step < -RESET_BACK or (may_leap and step > RESET_AHEAD):
                shift = end - (packet.dts if packet.pts is None else packet.pts)
            last_dts = packet.dts
            packet.dts += shift
        if packet.pts is not None:
            packet.pts += shift
            end = max(end, packet.pts + (packet.duration or 0))
        yield packet


class VideoReader:
    """An open video. `fault` describes any damage met, and `reached` is the time read, in seconds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fault = ""
        self.reached = -math.inf
        options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
        try:
            address = f"file:{os.path.abspath(path)}"
            self.container = av.open(address, container_options=options, **ANY_METADATA)
        except av.FFmpegError as error:
            raise ImageError(f"{path}: is no video, or is cut off: {error.strerror}") from None
        self.stream = self.container.streams.best("video")
        codec = self.stream and self.stream.codec_context
        if not codec or codec.width * codec.height > MAX_PIXELS:
            self.container.close()
            raise ImageError(f"{path}: has no pictures that can be decoded")
        codec.options = {"err_detect": "explode"}  # or it would paint over the damage

    def _stored_packets(self) -> Iterator[Any]:
        """Yield the video stream's packets as the file has them."""
        try:
            for packet in self.container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None:
                    end = (stamp + (packet.duration or 0)) * packet.time_base
                    self.reached = max(self.reached, float(end))
                if packet.stream is self.stream and packet.size:
                    yield packet
        except av.FFmpegError:
            self.fault = DAMAGED

    def _packets(self) -> Iterator[Any]:
        """Yield the video stream's packets as one continuous clip, then None to drain the decoder."""
        may_leap = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        yield from _with_continuous_times(_unflag_joins(self._stored_packets()), may_leap)
        yield None

    def _decode(self, packet: Any) -> list[Any] | None:
        """Return the frames that a packet completes, or None if it is damaged."""
        if packet is not None and packet.is_corrupt:
            return None
        try:
            return list(self.stream.decode(packet))
        except av.FFmpegError:
            return None

    def frames(self) -> Iterator[Any]:
        """Yield the intact frames from here on. After damage, skip to the next key frame."""
        damaged_at = None
        for packet in self._packets():
            decoded = self._decode(packet)
            if decoded is None:
                self.fault = DAMAGED
                damaged_at = 0 if packet is None else packet.pts or 0
                continue
            for frame in decoded:
                if damaged_at is not None and frame.key_frame:
                    is_later = frame.pts is None or frame.pts > damaged_at
                    damaged_at = None if is_later else damaged_at
                if damaged_at is None:
                    yield frame

    def frames_from(self, key_stamp: int) -> Iterator[Any]:
        """Seek to the key frame with this timestamp, and yield from there; nothing if seeking fails."""
        try:
            self.container.seek(key_stamp, stream=self.stream)
        except av.FFmpegError:
            return
        yield from (frame for frame in self.frames() if (frame.pts or 0) >= key_stamp)

    def picture(self, frame: Any) -> Image.Image:
        """Convert a frame to RGB as a player shows it: upright, and with square pixels."""
        width = round(frame.width * (self.stream.sample_aspect_ratio or 1))
        try:
            picture = frame.to_image(width=min(width, 4 * frame.width))
        except av.FFmpegError:
            raise ImageError(
                f"{self.path}: FFmpeg cannot turn its colours into RGB, as with a YCgCo or ICtCp "
                "matrix; save it again as BT.709"
            ) from None
        return _upright(picture, frame)

    def frame_rate(self) -> float:
        """Return frames per second. A bare stream has no container, so its codec's header is used."""
        stream = self.stream
        is_bare = self.container.format.flags & av.format.Flags.no_timestamps.value
        stated = stream.codec_context.framerate if is_bare else stream.average_rate
        return float(stated or stream.guessed_rate or 25)

    def ends_early(self) -> bool:
        """Return whether the data read so far ends before the duration that the file states."""
        stated = (self.container.duration or 0) / av.time_base
        return stated > 0 and self.reached < stated - END_SLACK

    def close(self) -> None:
        self.container.close()


def sampled_frames(path: Path, fps: float) -> Iterator[tuple[Moment, Image.Image]]:
    """Yield the first frame of every `1 / fps` seconds. Damage raises `ImageError` only at the end."""
    reader = VideoReader(path)
    stream = reader.stream
    rate = reader.frame_rate()
    start = stream.start_time
    key_index, key_stamp = 0, None
    last_interval = -1
    time = None
    try:
        for index, frame in enumerate(reader.frames()):
            if frame.key_frame and frame.pts is not None:
                key_index, key_stamp = index, frame.pts
            time = index / rate
            if frame.pts is not None:
                start = frame.pts if start is None else start
                time = float((frame.pts - start) * stream.time_base)
            interval = math.floor((time + TIME_SLACK) * fps)
            if interval > last_interval:
                last_interval = interval
                number = max(index, round(time * rate)) if reader.fault else index
                moment = Moment(number, round(time, 6), index, key_index, key_stamp)
                yield moment, reader.picture(frame)
        fault = reader.fault or ("is cut off" if reader.ends_early() else "")
    finally:
        reader.close()
    if time is None:
        raise ImageError(f"{path}: {fault or 'is empty'}, and no frame could be read")
    if fault:
        raise ImageError(f"{path}: {fault}. Its sound frames are read; the last is at {time:.2f} s")
