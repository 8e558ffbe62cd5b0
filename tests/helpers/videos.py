"""Clips that are made from pictures."""

import av
import numpy as np


def save_clip(
    path, pictures, rate=5, repeats=1, rotation=0, mirrored=False, codec="h264", start=0, **options
):
    """Each picture is `repeats` frames. A player turns them anticlockwise by `rotation`, then mirrors."""
    muxing = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    if start:  # its clock's first second
        muxing["output_ts_offset"] = str(start)
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, rate=rate, options=options)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for number, picture in enumerate(pictures):
            if not number:
                stream.codec_context.width, stream.codec_context.height = picture.size
                stream.codec_context.pix_fmt = "rgb24" if codec == "libx264rgb" else "yuv420p"
            for _ in range(repeats):
                container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def save_lossless(path, pictures, **arguments):
    return save_clip(path, pictures, codec="libx264rgb", qp="0", preset="ultrafast", **arguments)


def moving_noise(count, size=(64, 48)):
    """Pictures that all differ, and that an encoder predicts from one another."""
    from PIL import Image

    noise = np.random.default_rng(0).integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)
    base = np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))
    return (
        Image.fromarray(np.roll(base, number, 1) // 2 + number % 128) for number in range(count)
    )
