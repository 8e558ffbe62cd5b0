"""The embeddings that ship: those of both benchmarks' phrases, by the default text model."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from hoipipe.cache.file_formats import TensorFile, serialise

PHRASES_FILE = Path(__file__).parents[2] / "models/shipped/phrases.safetensors"


@dataclass(frozen=True)
class ShippedPhrases:
    """Embeddings (D,) by phrase, with the checksums of the weights that gave them."""

    model: list[str]
    embeddings: dict[str, np.ndarray]

    def serialised(self) -> bytes:
        """The content of its file."""
        stacked = np.stack(list(self.embeddings.values()))
        description = {"model": self.model, "phrases": list(self.embeddings)}
        return serialise({"embeddings": stacked}, description)


@cache
def shipped_phrases() -> ShippedPhrases:
    """Those in the package."""
    file = TensorFile.open(PHRASES_FILE)
    embeddings = zip(file.description["phrases"], file.tensors()["embeddings"], strict=True)
    return ShippedPhrases(file.description["model"], dict(embeddings))
