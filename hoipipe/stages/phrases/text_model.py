"""The text head's pretrained model, which gives the embeddings of phrases."""

import base64
import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import is_remembered, remember_by_key
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.catalogue import TEXT_MODELS
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.perception.weights.hub import TEXT_MODEL, tokenizer_beside, with_commit
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.progress import progress
from hoipipe.settings.head_settings import SIGLIP, TextSettings
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.sources import NetworkSource, network_source
from hoipipe.stages.phrases.shipped_phrases import shipped_phrases
from hoipipe.versions import version_of

if TYPE_CHECKING:
    from hoipipe.models.networks.siglip import TextTower

MANY_PHRASES = 20  # from this many, embedding them gets a progress bar


@dataclass(frozen=True, eq=False)
class TextModel:
    """It is found and loaded only for a phrase that neither ships nor is in the cache."""

    source: NetworkSource[Any]

    @classmethod
    def of(cls, cache: Path, settings: Settings, download: bool) -> Self | None:
        """That of a run's head, or None if that does not read text."""
        if not isinstance(settings.head, TextSettings):
            return None
        config = NetworkConfig(settings.head.precision)
        return cls(
            network_source(cache, TEXT_MODEL, TEXT_MODELS, config, settings, download, TEXT_MODEL)
        )

    @property
    def name(self) -> str:
        """As a model's file records it."""
        return with_commit(TEXT_MODELS.full_name(self.source.value))

    @cached_property
    def checksums(self) -> list[str]:
        """Those of its weights. The default model's are known without it."""
        if self.name == with_commit(SIGLIP):
            return shipped_phrases().model
        self.source.check()
        return self.source.weight_checksums

    def check(self) -> None:
        """Raise if it is missing, or is another kind of model."""
        self.source.check()
        location = self.source.network.weights.location
        config = json.loads(Path(*location, "config.json").read_bytes()) if location else {}
        if config.get("model_type") != "siglip":
            raise HoipipeError(f"{TEXT_MODEL}={self.source.value} is no SigLIP of one image size")

    def folder(self) -> Path:
        """Its files, with its tokenizer."""
        self.check()
        weights = self.source.network.weights
        folder = Path(*weights.location)
        tokenizer_beside(folder, weights.hub_name)
        return folder

    def _tower(self) -> "TextTower":
        folder = self.folder()
        prepare_process("cpu")
        from hoipipe.models.networks.siglip import TextTower

        return TextTower(str(folder))

    def _remembered(self, phrases: Sequence[str]) -> dict[str, np.ndarray]:
        """Each phrase's embedding, through the cache. New ones are all checked before any is computed."""
        cache = self.source.cache
        keys = {text: digest(version_of("phrases"), self.checksums, text) for text in phrases}
        lacking = {text for text, key in keys.items() if not is_remembered(cache, key)}
        tower = functools.cache(self._tower)
        for phrase in lacking:
            tower().tokens(phrase)

        def compute(phrase: str) -> str:
            return base64.b64encode(tower().embed(phrase).astype("<f2").tobytes()).decode()

        embeddings = {}
        for phrase in _counted(phrases, len(lacking) >= MANY_PHRASES):
            stored = remember_by_key(cache, keys[phrase], partial(compute, phrase))
            embeddings[phrase] = np.frombuffer(base64.b64decode(stored), "<f2")
        return embeddings

    def embed(self, phrases: Sequence[str]) -> np.ndarray:
        """(N, D): the phrases' embeddings, of length 1."""
        shipped = shipped_phrases()
        known = shipped.embeddings if self.checksums == shipped.model else {}
        known = known | self._remembered(
            [text for text in dict.fromkeys(phrases) if text not in known]
        )
        return np.stack([known[phrase] for phrase in phrases])


def _counted(phrases: Sequence[str], shown: bool) -> Iterable[str]:
    if not shown:
        yield from phrases
        return
    with progress("phrases", len(phrases), "phrase") as bar:
        for phrase in phrases:
            yield phrase
            bar.update()
