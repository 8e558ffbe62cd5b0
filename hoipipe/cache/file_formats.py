"""Self-describing files with checksums: JSON for manifests and memos, and safetensors for models."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from hoipipe.cache.keys import digest
from hoipipe.cache.shard_formats import METADATA
from hoipipe.data.files import write_whole
from hoipipe.errors import HoipipeError, reading

FORMAT = 1  # of every file that does not state its own
NEWEST_FORMAT = 2  # sparse scores; every other layout is still that of format 1
EXPECTED = "a hoipipe model, as `hoipipe export --format model` writes"


def refuse_newer(path: Path, version: Any) -> None:
    """Raise if a file states a format version that only a later hoipipe can read."""
    if isinstance(version, int) and version > NEWEST_FORMAT:
        raise HoipipeError(
            f"{path}: has format version {version}, and this hoipipe reads up to {NEWEST_FORMAT}. "
            "Upgrade hoipipe to use it."
        )


def write_checked_json(path: Path, content: dict[str, Any]) -> None:
    """Write a JSON object atomically, adding its format version and its checksum (`seal`)."""
    # The checksum is of the content as a reader will see it, after a round trip through JSON.
    content = json.loads(json.dumps({"format": FORMAT, **content}))
    write_whole(path, json.dumps({**content, "seal": digest(content)}))


def read_checked_json(path: Path) -> dict[str, Any] | None:
    """Read what `write_checked_json` wrote. Return None if it is missing, damaged or foreign."""
    try:
        content = json.loads(path.read_bytes())
        seal = content.pop("seal")
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, AttributeError, TypeError):
        return None
    refuse_newer(path, content.get("format"))
    return dict(content) if seal == digest(content) else None


def serialise(tensors: dict[str, np.ndarray], description: dict[str, Any]) -> bytes:
    """Return the bytes of a safetensors file, with checksums of the tensors and the description."""
    tensors = {name: np.asarray(values, order="C") for name, values in tensors.items()}
    description = description | {"format": FORMAT, "weights": digest(tensors)}
    description = json.loads(json.dumps(description))  # as it will be read
    sealed = description | {"seal": digest(description)}
    return save(tensors, {METADATA: json.dumps(sealed, sort_keys=True)})


@dataclass(frozen=True)
class TensorFile:
    """A safetensors file that `serialise` made. The tensors are read only on request."""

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
