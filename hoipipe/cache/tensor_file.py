"""Models and checkpoints on disk: safetensors files whose metadata describes them in JSON."""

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
from hoipipe.errors import HoipipeError, reading

EXPECTED = "a hoipipe model, as `hoipipe export --format model` writes"


def serialise(tensors: dict[str, np.ndarray], description: dict[str, Any]) -> bytes:
    """The content of a file with these tensors. It has a checksum for them, and one for `description`."""
    tensors = {name: np.asarray(values, order="C") for name, values in tensors.items()}
    description = description | {"format": FORMAT, "weights": digest(tensors)}
    description = json.loads(json.dumps(description))  # as it will be read
    sealed = description | {"seal": digest(description)}
    return save(tensors, {METADATA: json.dumps(sealed, sort_keys=True)})


@dataclass(frozen=True)
class TensorFile:
    """A file that `serialise` made, with its description."""

    path: Path
    description: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read and verify the description only."""
        with reading(path, EXPECTED), safe_open(path, "np") as file:
            description = json.loads((file.metadata() or {})[METADATA])
            refuse_newer(path, description["format"])
            if description.pop("seal") != digest(description):
                raise HoipipeError(f"{path}: is damaged: its description fails its checksum")
        return cls(path, description)

    def tensors(self) -> dict[str, np.ndarray]:
        """Read and verify the tensors."""
        with reading(self.path, EXPECTED), safe_open(self.path, "np") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if digest(tensors) != self.description["weights"]:
            raise HoipipeError(f"{self.path}: is damaged: its weights fail their checksum")
        return tensors
