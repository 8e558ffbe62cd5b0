"""A finished model's file: its card, and the head's weights."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hoipipe.cache.file_formats import EXPECTED, TensorFile
from hoipipe.cache.memo import file_checksum
from hoipipe.data.files import unchanged
from hoipipe.errors import HoipipeError, reading
from hoipipe.stages.train.model_card import ModelCard

DEFAULT_MODEL = "default"
SHIPPED = {
    name: Path(__file__).parents[2] / f"models/shipped/{name}.safetensors"
    for name in (DEFAULT_MODEL, "fast")
}


def model_path(name: str | os.PathLike[str]) -> Path:
    """The file of a shipped model, by its name; or any other, by its path."""
    if isinstance(name, str) and name in SHIPPED:
        return SHIPPED[name]
    return Path(os.path.abspath(os.path.expanduser(name)))


def read_card(path: Path) -> ModelCard:
    """The card of the model in a file."""
    description = TensorFile.open(path).description
    if "position" in description:
        raise HoipipeError(f"{path}: is a checkpoint, not a finished model")
    with reading(path, EXPECTED):
        return ModelCard.model_validate(description)


@dataclass(frozen=True)
class ModelFile:
    """A model that a user names, with the checksum by which keys know it."""

    path: Path
    checksum: str
    card: ModelCard

    @classmethod
    def open(cls, name: str | os.PathLike[str], cache: Path, setting: str) -> Self:
        """The model that the option or `setting` gives as `name`."""
        path = model_path(name)
        checksum = file_checksum(cache, path, setting)
        with unchanged({path: checksum}):
            return cls(path, checksum, read_card(path))

    def tensors(self) -> dict[str, np.ndarray]:
        """The head's weights. Raises if they are damaged, or the file has changed since it was opened."""
        with unchanged({self.path: self.checksum}):
            return TensorFile.open(self.path).tensors()
