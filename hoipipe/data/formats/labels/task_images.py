"""Finding the images of Label Studio's tasks, from the addresses at which it served them."""

import base64
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from hoipipe.data.images.image_facts import ImageFacts
from hoipipe.errors import HoipipeError, listing

# An upload is stored under its project's number, with eight random digits before its name.
UPLOADED = re.compile(r"(?:/data/upload/|(?:^|/)upload/(?=\d+/))(?:\d+/)?(?:[0-9a-f]{8}-)?([^/]+)$")


def _served_path(address: str) -> str:
    """The file's path in an address. Local files, uploads and cloud storage have it in the query."""
    url = urlsplit(address)
    query = parse_qs(url.query)
    if "fileuri" in query:
        (uri,) = query["fileuri"]
        uri = uri if "://" in uri else base64.urlsafe_b64decode(f"{uri}==").decode()
        return uri.partition("://")[2]
    paths = query.get("d") or query.get("filepath") or [unquote(url.path)]
    return paths[0].replace("\\", "/")


def _as_uploaded(name: str) -> str:
    """A file's name as Django, on which Label Studio is built, stores it: `a (1).jpg` is `a_1.jpg`."""
    return re.sub(r"[^\w.-]", "", name.strip().replace(" ", "_"))


@dataclass(frozen=True)
class TaskImages:
    """The images in `folders`, of which the first is the likeliest to have a task's."""

    folders: Sequence[Path]

    @cached_property
    def _uploads(self) -> list[dict[str, set[str]]]:
        """Per folder, its files' names by those that they would have as uploads."""
        per_folder = []
        for folder in self.folders:
            names = defaultdict(set)
            for name in os.listdir(folder) if folder.is_dir() else ():
                names[_as_uploaded(name)].add(name)
                names[_as_uploaded(unicodedata.normalize("NFC", name))].add(name)
            per_folder.append(dict(names))
        return per_folder

    def _before_upload(self, name: str, stored_as: str) -> str:
        """The file that was given this name when it was uploaded, or the name itself if none was."""
        for folder, uploads in zip(self.folders, self._uploads, strict=True):
            fitting = sorted(uploads.get(name, ()))
            if len(fitting) > 1:
                raise HoipipeError(
                    f"{folder}: Label Studio's upload {stored_as} may be any of {listing(fitting)}. "
                    f"Rename the one that it is to {stored_as}"
                )
            if fitting:
                return fitting[0]
        return name

    def name(self, address: str) -> str:
        """An image's path in its folder: the longest end of its address that is there, or its upload."""
        path = _served_path(address)
        parts = re.split("/+", path.strip("/"))
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        for folder in self.folders:
            for ending in endings:
                if os.path.isfile(folder / ending):
                    return ending
        if uploaded := UPLOADED.search(path):
            return self._before_upload(uploaded[1], parts[-1])
        return endings[0].removeprefix("images/")

    def size(self, name: str) -> tuple[int, int] | None:
        """An image's width and height upright, as a browser shows it, or None if it is missing."""
        from hoipipe.data.images.decoding import read_header

        for folder in self.folders:
            if os.path.isfile(folder / name):
                header = read_header(folder / name)
                stored = ImageFacts("", header.orientation, header.width, header.height)
                shown = stored.as_read(upright=True)
                return shown.width, shown.height
        return None
