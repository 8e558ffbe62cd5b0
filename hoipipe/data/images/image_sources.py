"""Where a split's pixels come from: a folder of files, or memory."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoipipe.data.images.image_facts import ImageFacts, Moment, facts_of_pixels, read_image_facts

if TYPE_CHECKING:
    from PIL.Image import Image

# `remember(folder, names, read)` gives `read(folder / name)` for each name, or None where there is no
# such file. It reads only the files that have changed since it last did.
Remember = Callable[[Path, Sequence[str], Callable[[Path], Any]], list[Any]]


class ImageSource(ABC):
    """Base class of things that load images by name. A source is sent to workers, so must pickle."""

    @abstractmethod
    def load(self, name: str, upright: bool) -> "Image":
        """Load an image in RGB, with its EXIF rotation applied if `upright`. Raises `ImageError`."""

    def load_reduced(self, name: str, upright: bool) -> "Image":
        """Load an image for a caller that scales it down anyway, so a huge one may come smaller."""
        return self.load(name, upright)

    @abstractmethod
    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        """Return each image's `ImageFacts` as it is stored, or None if the image is missing."""

    def path(self, name: str) -> Path | None:
        """Return the path of an image's file, which may be missing; or None if it has no file."""
        return None

    def broken_link(self, name: str) -> str:
        """Return an error message if a missing image is a dangling symbolic link, or else ""."""
        return ""


@dataclass(frozen=True)
class ImageFolder(ImageSource):
    """A folder of image files. An image's name is its path from `folder`."""

    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / name

    def load(self, name: str, upright: bool) -> "Image":
        from hoipipe.data.images.decoding import load_image

        return load_image(self.path(name), upright)

    def load_reduced(self, name: str, upright: bool) -> "Image":
        from hoipipe.data.images.decoding import load_image

        return load_image(self.path(name), upright, reduced=True)

    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        """Return each file's facts, from an earlier run if the file has not changed.

        A file with a problem is read every time, as the cause (a lack of permission, say) may have
        passed.
        """
        remembered = remember(self.folder, names, read_image_facts)
        per_image: list[ImageFacts | None] = []
        for name, fields in zip(names, remembered, strict=True):
            facts = ImageFacts(*fields) if fields else None
            if facts and facts.problem:
                facts = read_image_facts(self.path(name))
            per_image.append(facts)
        return per_image

    def broken_link(self, name: str) -> str:
        path = self.path(name)
        return read_image_facts(path).problem if os.path.islink(path) else ""


@dataclass(frozen=True, eq=False)
class ImageInMemory(ImageSource):
    """One upright RGB image, under whatever name. `checksum` is that of its file, if it had one."""

    pixels: "Image"
    checksum: str = ""
    file: Path | None = None  # that it was decoded from, and is not read from again
    moment: Moment | None = None  # its place there, if that is a video

    def load(self, name: str, upright: bool) -> "Image":
        """Return the image itself, not a copy, so the caller must not change it."""
        return self.pixels

    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        facts = facts_of_pixels(self.pixels)
        return [facts._replace(checksum=self.checksum or facts.checksum)] * len(names)
