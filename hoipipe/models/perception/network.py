"""A pretrained network before it is loaded: its code, its config and its weights. No torch here."""

from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from hoipipe.data.files import file_version
from hoipipe.errors import HoipipeError
from hoipipe.models.runtime.process import loaded_once

T = TypeVar("T", covariant=True)


class NotDownloadedError(HoipipeError):
    """Raised in place of a download, for commands that only look."""


@dataclass(frozen=True)
class NetworkConfig:
    """A network's options. Each that is set is in the key of what it computes, under its name."""

    precision: str = "float32"
    # As the network sees the image: a detector's shorter side, or a backbone's longer one. 0 is its own.
    side: int = 0
    dilated: bool | None = None  # of a DETR checkpoint: whether it is a DC5
    objects: tuple[str, ...] = ()  # that a detector is prompted with

    def keyed(self) -> dict[str, Any]:
        """The options that go into a key: the precision, and any other that is set."""
        unset = vars(NetworkConfig())
        options = {name: value for name, value in vars(self).items() if value != unset[name]}
        return {"precision": self.precision} | options


@dataclass(frozen=True)
class Weights:
    """A network's files, and what is known of it from them before it is loaded."""

    location: tuple[str, ...] = ()  # its folder; or its config and its weights
    files: tuple[Path, ...] = ()  # all that its output depends on
    packages: tuple[str, ...] = ()  # that loading it imports
    categories: tuple[str, ...] = ()  # a detector's names, if they are known
    stride: int | None = None  # of a backbone's map, if it is known
    channels: int | None = None  # likewise
    model_type: str = ""  # as a transformers config has it
    hub_name: str = ""  # `name@commit`, if it came from the hub
    absent: str = ""  # why it has no files yet, for commands that download nothing


@dataclass(frozen=True)
class Implementation:
    """A network's class, which is called with its weights' `location`, its config and a device."""

    name: str  # in keys and in `versions.py`, so it never changes
    path: str  # as `package.module:Class`
    has_int8: bool = True


@dataclass(frozen=True)
class Network(Generic[T]):
    """A network that is not loaded yet. Loaded, it is a T: one of the classes of `interfaces`."""

    implementation: Implementation
    config: NetworkConfig
    weights: Weights

    def check(self) -> None:
        """Raise if its weights, or a package that it needs, are not here."""
        if self.weights.absent:
            raise NotDownloadedError(self.weights.absent)
        for package in self.weights.packages:
            require(package)
        if self.config.precision == "int8":
            require("openvino")

    def load(self, device: str) -> T:
        """The network, which a process loads once for as long as its files stay the same."""
        versions = tuple(map(file_version, self.weights.files))
        return loaded_once((self, device, versions), partial(self._load, device))

    def _load(self, device: str) -> T:
        location = self.weights.location
        try:
            loaded: T = resolve_name(self.implementation.path)(*location, self.config, device)
        except HoipipeError:
            raise
        except Exception as error:  # each library has error types of its own
            raise HoipipeError(f"{' with '.join(location)}: cannot be loaded: {error}") from error
        return loaded


def require(package: str) -> None:
    """Raise, with the command that installs it, if a package is missing."""
    if not find_spec(package):
        remedy = f"run `pip install {package}`"
        if package == "detectron2":
            remedy = "run `make setup-detectron2`, then add VENV=.venv-detectron2 to make commands"
        raise HoipipeError(f"the package {package} is not installed; {remedy}")
