"""`predict`'s folder of pictures and labelled videos."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path, PurePosixPath

from PIL import Image

from hoipipe.cache.keys import digest
from hoipipe.data.files import TEMPORARY_SUFFIX, unchanged, write_whole
from hoipipe.data.images.decoding import load_image
from hoipipe.data.images.extras import VIDEO
from hoipipe.data.images.finding import OUTPUT_MARK
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.errors import HoipipeError
from hoipipe.pipeline.output.drawing import STYLE, draw
from hoipipe.pipeline.output.files import OutputKind, Outputs
from hoipipe.pipeline.output.results import Result

PICTURES = "pictures"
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


def picture_kind(name: str) -> OutputKind:
    """Return the kind of output, `video` or `picture`, for an input or output of this name."""
    return "video" if VIDEO.is_for(name) else "picture"


def picture_names(names: Iterable[str]) -> dict[str, str]:
    """Map each photograph's or video's name to its picture's, which ends in `.jpg` or `.mp4`.

    Where two would clash, ignoring case, the later gets a number: `a.jpg` and `a-2.jpg`.
    """
    plain = {
        name: str(PurePosixPath(name).with_suffix(".mp4" if VIDEO.is_for(name) else ".jpg"))
        for name in names
    }
    wanted = {picture.casefold() for picture in plain.values()}
    taken = set()
    chosen = {}
    for name in sorted(plain, key=lambda name: plain[name] != name):
        stem, suffix = os.path.splitext(plain[name])
        numbered = (f"{stem}-{number}{suffix}" for number in itertools.count(2))
        free = (picture for picture in numbered if picture.casefold() not in wanted)
        candidates = itertools.chain([plain[name]], free)
        chosen[name] = next(picture for picture in candidates if picture.casefold() not in taken)
        taken.add(chosen[name].casefold())
    return chosen


@dataclass(frozen=True)
class PictureFolder:
    """The `pictures/` folder among `predict`'s `outputs`. `names` come from `picture_names`."""

    outputs: Outputs
    names: dict[str, str]

    @property
    def folder(self) -> Path:
        return self.outputs.folder / PICTURES

    def output_name(self, name: str) -> str:
        """Return the path from `--out` to a photograph's picture, or to a video's labelled copy."""
        return f"{PICTURES}/{self.names[name]}"

    def claim(self, photos: Sequence[tuple[ImageFolder, str]]) -> None:
        """Raise if drawing these photographs, each a folder and a name, would replace a user's file."""
        folder = self.folder
        real_folder = os.path.realpath(folder)
        real_photos = (Path(os.path.realpath(source.path(name))) for source, name in photos)
        if any(photo.is_relative_to(real_folder) for photo in real_photos):
            raise HoipipeError(f"some of the photographs are in {folder}; choose another --out")
        # The mark would hide a user's own folder from a later search for photographs.
        is_used = folder.exists() and any(
            not path.name.endswith(TEMPORARY_SUFFIX) for path in folder.iterdir()
        )
        if is_used and not (folder / OUTPUT_MARK).exists():
            raise HoipipeError(
                f"{folder} holds files that hoipipe did not write; choose another --out"
            )
        for _, name in photos:
            self.outputs.claim(self.output_name(name), picture_kind(name))

    def mark(self) -> None:
        """Write the marker file that keeps `predict` from taking these pictures for photographs."""
        if not (self.folder / OUTPUT_MARK).exists():
            text = "`hoipipe predict` rewrites the pictures in this folder.\n"
            write_whole(self.folder / OUTPUT_MARK, text)

    def others(self, names: Iterable[str]) -> list[str]:
        """Return the paths from `--out` to all in the folder but these photographs' pictures."""
        wanted = set(map(self.output_name, names))
        paths = (path.relative_to(self.outputs.folder) for path in self.folder.rglob("*"))
        return sorted({path.as_posix() for path in paths} - wanted)

    def write(self, result: Result) -> None:
        """Draw a photograph's result, unless the same picture is already there."""
        name = self.output_name(result.name)
        shows = digest(STYLE, result.checksum, result.shown)
        if self.outputs.made_from(name, "picture") == shows:
            return
        assert result.path
        with unchanged({result.path: result.checksum}):
            pixels = load_image(result.path, upright=True, reduced=True)
        picture = draw(pixels, result.shown, result.size)
        picture.info.clear()  # the photograph's comment is not the picture's
        with self.outputs.replacing(name, "picture", shows) as path:
            picture.save(path, "JPEG", quality=88)

    def write_video(self, frames: Sequence[Result], fps: float) -> None:
        """Draw the results of a video's frames, as one video in which each is at its own time."""
        drawn = ((result.time or 0, result.plot()) for result in frames)
        with self.outputs.replacing(self.output_name(frames[0].name), "video") as path:
            write_video(path, drawn, fps)


def write_video(path: Path, pictures: Iterable[tuple[float, Image.Image]], fps: float) -> None:
    """Encode a stream of (seconds, picture) as H.264. Every frame takes the first picture's size."""
    import av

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
