"""Encoding pictures as an MP4 that browsers play. Importing it imports PyAV."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

TIME_BASE = Fraction(1, 90_000)
ENCODING = {"preset": "veryfast", "tune": "zerolatency", "crf": "23"}
# Players guess the colours of an untagged video from its height, so they are converted and stated.
COLOURS = {
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "bt709",
    "color_range": "tv",
}
INDEX_FIRST = {"movflags": "faststart"}  # so that it plays before it has all arrived


def write_video(path: Path, pictures: Iterable[tuple[float, Image.Image]], fps: float) -> None:
    """Write pictures, each with its time in seconds, one at a time. All take the first one's size."""
    rate = max(Fraction(fps).limit_denominator(1000), Fraction(1, 1000))
    with av.open(f"file:{path.absolute()}", "w", format="mp4", options=INDEX_FIRST) as container:
        stream = container.add_stream("h264", rate=rate, options=ENCODING | COLOURS)
        codec = stream.codec_context
        codec.time_base = TIME_BASE
        for number, (time, picture) in enumerate(pictures):
            if not number:  # H.264 needs even sides
                codec.width, codec.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(picture).reformat(
                codec.width,
                codec.height,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
            )
            frame.time_base = TIME_BASE
            frame.pts = round(time / TIME_BASE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
