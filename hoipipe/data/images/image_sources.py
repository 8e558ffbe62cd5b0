"""Where a split's pixels come from: a folder of files, or memory."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoipipe.data.images.image_facts import ImageFacts, facts_of_pixels, read_image_facts

if TYPE_CHECKING:
    from PIL.Image import Image

# `remember(folder, names, read)` gives `read(folder / name)` for each name, or None where there is no
# such file. It reads only the files that have changed since it last did.
Remember = Callable[[Path, Sequence[str], Callable[[Path], Any]], list[Any]]


class ImageSource(ABC):
    """The pixels of one or more images, by their names. It is sent to workers, so it must pickle."""

    @abstractmethod
    def load(self, name: str, upright: bool) -> "Image":
        """An image in RGB, with its EXIF rotation applied if `upright`. Raises `ImageError`."""

    def load_reduced(self, name: str, upright: bool) -> "Image":
        """The same, for a reader that scales it down anyway. A huge image may come smaller."""
        return self.load(name, upright)

    @abstractmethod
    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        """Each image's content, size and faults as it is stored, or None if it is not there."""

    def path(self, name: str) -> Path | None:
        """The file that holds an image, if it is kept in one."""
        return None

    def broken_link(self, name: str) -> str:
        """The message for a missing image that has a link in its place, or else an empty string."""
        return ""


@dataclass(frozen=True)
class ImageFolder(ImageSource):
    """A folder of image files. An image's name is its path from `folder`."""

    folder: Path

    def path(self, name: str) -> Path:
        """The image's file, which may be missing."""
        return self.folder / name

    def load(self, name: str, upright: bool) -> "Image":
        """Decode the image's file."""
        from hoipipe.data.images.decoding import load_image

        return load_image(self.path(name), upright)

    def load_reduced(self, name: str, upright: bool) -> "Image":
        """Decode the image's file, at half its size if it is huge."""
        from hoipipe.data.images.decoding import load_image

        return load_image(self.path(name), upright, reduced=True)

    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        """Each file's facts, remembered from an earlier run where it has not changed.

        A file with a fault is read every time: the cause may pass, as a lack of permission can.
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
        """The message for a symbolic link that leads to no file."""
        path = self.path(name)
        return read_image_facts(path).problem if os.path.islink(path) else ""


@dataclass(frozen=True, eq=False)
class ImageInMemory(ImageSource):
    """One upright RGB image, under whatever name. `checksum` is that of its file, if it had one."""

    pixels: "Image"
    checksum: str = ""

    def load(self, name: str, upright: bool) -> "Image":
        """The image itself, which must not be changed."""
        return self.pixels

    def facts(self, names: Sequence[str], remember: Remember) -> list[ImageFacts | None]:
        """The image's facts, once for each name."""
        facts = facts_of_pixels(self.pixels)
        return [facts._replace(checksum=self.checksum or facts.checksum)] * len(names)
