"""The options and weight files from which a network is built. No torch is imported here."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError


class NotDownloadedError(HoipipeError):
    """A network's weights are missing, and the command is not allowed to download them."""


@dataclass(frozen=True)
class NetworkConfig:
    """A network's options. Those that are set enter the cache key under their field names."""

    precision: str = "float32"
    # As the network sees the image: a detector's shorter side, or a backbone's longer one. 0: default.
    side: int = 0
    dilated: bool | None = None  # of a DETR checkpoint: whether it is a DC5
    objects: tuple[str, ...] = ()  # that a detector is prompted with

    def keyed(self) -> dict[str, Any]:
        """Return the options that go into a key: the precision, and any other that is set."""
        unset = vars(NetworkConfig())
        options = {name: value for name, value in vars(self).items() if value != unset[name]}
        return {"precision": self.precision} | options


@dataclass(frozen=True)
class Weights:
    """A network's files, and what they say about it before it is loaded."""

    location: tuple[str, ...] = ()  # its folder; or its config and its weights
    files: tuple[Path, ...] = ()  # all that its output depends on
    packages: tuple[str, ...] = ()  # that loading it imports
    categories: tuple[str, ...] = ()  # a detector's names, if they are known
    stride: int | None = None  # of a backbone's map, if it is known
    channels: int | None = None  # of that map, if they are known
    model_type: str = ""  # as a transformers config has it
    hub_name: str = ""  # `name@commit`, if it came from the hub
    absent: str = ""  # why it has no files yet, for commands that download nothing


def require(package: str) -> None:
    """Raise, with the command that installs it, if a package is missing."""
    if not find_spec(package):
        remedy = f"run `pip install {package}`"
        if package == "detectron2":
            remedy = "run `make setup-detectron2`, then add VENV=.venv-detectron2 to make commands"
        raise HoipipeError(f"the package {package} is not installed; {remedy}")
