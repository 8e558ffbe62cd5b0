"""The optional packages that HEIC images and videos need."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from hoipipe.errors import ImageError


@dataclass(frozen=True)
class Extra:
    """One of hoipipe's pip extras: its name, the module that it installs, and its file suffixes."""

    name: str
    module: str
    suffixes: frozenset[str]

    def is_for(self, path: Path | str) -> bool:
        """Return whether a file's suffix is one that needs this extra."""
        return Path(path).suffix.lower() in self.suffixes

    @property
    def installed(self) -> bool:
        """Whether the extra's module can be imported."""
        return find_spec(self.module) is not None

    @property
    def command(self) -> str:
        """The pip command that installs the extra, for a message."""
        return f'`pip install "hoipipe[{self.name}]"`'

    def require(self, path: Path | str) -> None:
        """Raise an `ImageError` about `path` unless the extra is installed."""
        if not self.installed:
            raise ImageError(f"{path}: cannot be read without {self.command}")


HEIC = Extra("heic", "pillow_heif", frozenset({".heic", ".heif", ".hif"}))
VIDEO_SUFFIXES = (
    ".mp4 .m4v .mov .qt .3gp .3g2 .f4v .mkv .webm .avi .wmv .asf .flv .ogv "
    ".mpg .mpeg .m2v .vob .ts .mts .m2t .m2ts .h264 .264 .h265 .265 .hevc"
)
VIDEO = Extra("video", "av", frozenset(VIDEO_SUFFIXES.split()))
