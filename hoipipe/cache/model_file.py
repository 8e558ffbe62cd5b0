"""Models and checkpoints: safetensors files whose metadata describes them in JSON."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from hoipipe.cache.checked_json import FORMAT, refuse_newer
from hoipipe.cache.keys import digest
from hoipipe.cache.shard_formats import METADATA
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, reading

EXPECTED = "a hoipipe model, as `hoipipe export --format model` writes"


def serialise(tensors: dict[str, np.ndarray], about: dict[str, Any]) -> bytes:
    about = json.loads(json.dumps(about | {"format": FORMAT}))
    tensors = {name: np.asarray(values, order="C") for name, values in tensors.items()}
    about |= {"weights": digest(tensors)}
    return save(tensors, {METADATA: json.dumps(about | {"seal": digest(about)}, sort_keys=True)})


@dataclass(frozen=True)
class ModelFile:
    path: Path
    about: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read the description only."""
        with reading(path, EXPECTED), safe_open(path, "np") as file:
            about = json.loads((file.metadata() or {})[METADATA])
            refuse_newer(path, about["format"])
            if about.pop("seal") != digest(about):
                raise HoipipeError(f"{path}: is damaged: its description fails its checksum")
        return cls(path, about)

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_json(self.about["vocabulary"])

    def tensors(self) -> dict[str, np.ndarray]:
        with reading(self.path, EXPECTED), safe_open(self.path, "np") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if digest(tensors) != self.about["weights"]:
            raise HoipipeError(f"{self.path}: is damaged: its weights fail their checksum")
        return tensors

    def changed(self, about: dict[str, Any]) -> bytes:
        """The same weights under an extended description."""
        kept = {key: value for key, value in self.about.items() if key != "weights"}
        return serialise(self.tensors(), kept | about)
