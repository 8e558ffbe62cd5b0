"""Open-vocabulary support: embedding phrases, and asking a text head for verbs it was not trained on."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoipipe.cache.file_formats import TensorFile, serialise
from hoipipe.cache.keys import digest
from hoipipe.cache.memo import is_remembered, remember_by_key
from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.data.verbs.phrasing import action_phrase, wording_of, wordings_of
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.weights import tokenizer_beside, with_commit
from hoipipe.models.phrases import (
    Embed,
    action_embeddings,
    object_embeddings,
    pull_towards_familiar,
)
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.progress import progress
from hoipipe.settings.networks import SIGLIP, TEXT_MODEL
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.versions import version_of

if TYPE_CHECKING:
    from hoipipe.models.networks.siglip import TextTower

PHRASES_FILE = Path(__file__).parents[1] / "models/shipped/phrases.safetensors"
MANY_PHRASES = 20  # from this many, embedding them gets a progress bar


@dataclass(frozen=True)
class ShippedPhrases:
    """Embeddings (D,) by phrase, with the checksums of the weights that gave them."""

    model: list[str]
    embeddings: dict[str, np.ndarray]

    def serialised(self) -> bytes:
        """Return the content of `PHRASES_FILE` for these embeddings."""
        stacked = np.stack(list(self.embeddings.values()))
        description = {"model": self.model, "phrases": list(self.embeddings)}
        return serialise({"embeddings": stacked}, description)


@cache
def shipped_phrases() -> ShippedPhrases:
    """Read the phrase embeddings that ship in the package."""
    file = TensorFile.open(PHRASES_FILE)
    embeddings = zip(file.description["phrases"], file.tensors()["embeddings"], strict=True)
    return ShippedPhrases(file.description["model"], dict(embeddings))


@dataclass(frozen=True, eq=False)
class TextModel:
    """The image-text model that embeds phrases.

    It is found and loaded only for a phrase whose embedding is neither shipped nor cached.
    """

    network: NetworkSpec[Any]

    @cached_property
    def checksums(self) -> list[str]:
        """The checksums of the model's weights. The default model's are known without downloading it."""
        if self.network.full_name == with_commit(SIGLIP):
            return shipped_phrases().model
        self.network.check()
        return self.network.weight_checksums

    def check(self) -> None:
        """Raise if the model is missing, or is not a fixed-resolution SigLIP."""
        self.network.check()
        location = self.network.weights.location
        config = json.loads(Path(*location, "config.json").read_bytes()) if location else {}
        if config.get("model_type") != "siglip":
            raise HoipipeError(f"{TEXT_MODEL}={self.network.value} is no SigLIP of one image size")

    def folder(self) -> Path:
        """Return the model's folder, after making sure that it has the tokenizer."""
        self.check()
        weights = self.network.weights
        folder = Path(*weights.location)
        tokenizer_beside(folder, weights.hub_name)
        return folder

    def _tower(self) -> "TextTower":
        folder = self.folder()
        prepare_process("cpu")
        from hoipipe.models.networks.siglip import TextTower

        return TextTower(str(folder))

    def _remembered(self, phrases: Sequence[str]) -> dict[str, np.ndarray]:
        """Return each phrase's embedding, memoised. Tokenise all new ones first, to fail early."""
        folder = self.network.cache
        keys = {text: digest(version_of("phrases"), self.checksums, text) for text in phrases}
        lacking = {text for text, key in keys.items() if not is_remembered(folder, key)}
        tower = cache(self._tower)
        for phrase in lacking:
            tower().tokens(phrase)

        def compute(phrase: str) -> str:
            return base64.b64encode(tower().embed(phrase).astype("<f2").tobytes()).decode()

        embeddings = {}
        for phrase in _with_progress(phrases, len(lacking) >= MANY_PHRASES):
            stored = remember_by_key(folder, keys[phrase], partial(compute, phrase))
            embeddings[phrase] = np.frombuffer(base64.b64decode(stored), "<f2")
        return embeddings

    def embed(self, phrases: Sequence[str]) -> np.ndarray:
        """Return the phrases' embeddings (N, D), each of length 1."""
        shipped = shipped_phrases()
        known = shipped.embeddings if self.checksums == shipped.model else {}
        known = known | self._remembered(
            [text for text in dict.fromkeys(phrases) if text not in known]
        )
        return np.stack([known[phrase] for phrase in phrases])


def _with_progress(phrases: Sequence[str], shown: bool) -> Iterable[str]:
    if not shown:
        yield from phrases
        return
    with progress("phrases", len(phrases), "phrase") as bar:
        for phrase in phrases:
            yield phrase
            bar.update()


@dataclass(frozen=True, eq=False)
class AskedVerbs:
    """A `vocabulary` that a text head is asked to score, in place of the one that it was trained on."""

    vocabulary: Vocabulary
    admitted: np.ndarray  # (objects + 1, A): the combinations that are scored
    agent_side: np.ndarray  # (A,) as `Vocabulary`'s
    known: Vocabulary  # the vocabulary that the model was trained on
    had_no_object: bool  # whether it was trained with "no object" candidates

    @classmethod
    def of(cls, vocabulary: Vocabulary, known: Vocabulary, admitted: np.ndarray) -> Self:
        """Ask for `vocabulary` from a model that was trained on `known`, with the mask `admitted`.

        The model scores people with no object only if it has learned to.
        """
        asked = vocabulary.declared.copy()
        if not vocabulary.by_object and vocabulary.agent.any():
            asked[-1] = True  # V-COCO's roles may lack their object
        had_no_object = bool(admitted[-1].any())
        asked[-1] &= had_no_object
        rows = known.action_positions(vocabulary.actions)
        agent_side = vocabulary.agent_side | (known.agent_side[rows] & (rows >= 0))
        return cls(vocabulary, asked, agent_side, known, had_no_object)

    @cached_property
    def key(self) -> str:
        """A hash of all that the scores depend on. The model's file stands for its text model."""
        names = self.vocabulary.actions, self.vocabulary.objects
        return digest(version_of("phrases"), names, self.admitted, self.agent_side)

    def buffers(self, embed: Embed) -> dict[str, np.ndarray]:
        """Return the arrays that replace the head's `by_vocabulary` buffers."""
        phrases = [action_phrase(wording_of(*action)) for action in self.vocabulary.actions]
        trained_on = (self.known, vcoco_vocabulary(), hico_vocabulary())
        wordings = chain.from_iterable(chain.from_iterable(map(wordings_of, trained_on)))
        familiar = [action_phrase(wording) for wording in dict.fromkeys(wordings)]
        embeddings = action_embeddings(embed, phrases + familiar)
        return {
            "admitted": self.admitted,
            "had_no_object": np.array([self.had_no_object]),
            "agent_side": self.agent_side,
            "verb_embeddings": pull_towards_familiar(*np.split(embeddings, [len(phrases)])),
            "object_embeddings": object_embeddings(embed, self.vocabulary.objects),
        }

    def over(
        self, weights: dict[str, np.ndarray], buffers: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return a head's weights with `buffers` swapped in. Known objects keep their embeddings."""
        objects = buffers["object_embeddings"].copy()
        rows = self.known.object_positions(self.vocabulary.objects)
        objects[rows >= 0] = weights["object_embeddings"][rows[rows >= 0]]
        return weights | dict(buffers) | {"object_embeddings": objects}
