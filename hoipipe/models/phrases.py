"""Text embeddings of a vocabulary's actions and objects, for the text head. Torch is not imported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.data.verbs.phrasing import action_phrase, object_phrase, wording_of, wordings_of
from hoipipe.data.vocabulary import Vocabulary

Embed = Callable[[Sequence[str]], np.ndarray]  # from N phrases to their embeddings (N, D)
TEMPERATURE = 0.05  # of the softmax over cosines that finds a phrase's neighbours
PULL = 2.0  # the neighbours' weight relative to the phrase itself, at a cosine of 1
SAME_PHRASE = 0.9999  # the cosine above which a phrase counts as one that was trained on


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6))


def _directions(embed: Embed, phrases: Sequence[str], reference: Sequence[str]) -> np.ndarray:
    """Embed the phrases, subtract the mean of the `reference` phrases, and normalise: (N, D).

    Captions of one form have nearly the same embedding, so only the difference has a meaning.
    """
    embeddings = embed([*reference, *phrases]).astype(np.float32)
    apart = embeddings[len(reference) :] - embeddings[: len(reference)].mean(0)
    return _unit(apart)


def action_embeddings(embed: Embed, phrases: Sequence[str]) -> np.ndarray:
    """Embed captions of actions (N, D), centred on the captions of HICO-DET's verbs."""
    reference = [action_phrase(wording_of(*action)) for action in hico_vocabulary().actions]
    return _directions(embed, phrases, reference)


def pull_towards_familiar(embeddings: np.ndarray, familiar: np.ndarray) -> np.ndarray:
    """Pull embeddings (N, D) towards the nearest `familiar` ones (F, D), the more the nearer they are.

    A head does better with a wording that it has trained on than with a new one of the same meaning.
    """
    similarity = embeddings @ familiar.T
    nearest = similarity.max(1, keepdims=True)
    weights = np.exp((similarity - nearest) / TEMPERATURE)
    neighbours = _unit(weights @ familiar)
    pull = np.where(nearest > SAME_PHRASE, 0, PULL * nearest.clip(0))
    return _unit(embeddings + pull * neighbours)


def object_embeddings(embed: Embed, names: Sequence[str]) -> np.ndarray:
    """Embed the named objects (O, D), centred on COCO's objects."""
    reference = [object_phrase(name) for name in hico_vocabulary().objects]
    return _directions(embed, [object_phrase(name) for name in names], reference)


@dataclass(frozen=True)
class EmbeddedVocabulary:
    """The embeddings of a dataset's training phrases: R wordings of A actions, O objects, K classes."""

    wordings: np.ndarray  # (R, D) action by action, each with its main wording first
    wording_counts: np.ndarray  # (A,)
    objects: np.ndarray  # (O, D)
    classes: np.ndarray  # (K, D) of phrases such as "riding a horse"
    class_action: np.ndarray  # (K,)
    class_object: np.ndarray  # (K,)

    @classmethod
    def of(cls, embed: Embed, vocabulary: Vocabulary, observed: np.ndarray) -> Self:
        """Embed a vocabulary, of which `observed` (objects + 1, A) marks the labelled combinations.

        Where a class is a verb with an object, each of those combinations gets a phrase too.
        """
        wordings = wordings_of(vocabulary)
        is_class = observed[:-1] & vocabulary.declared[:-1] & vocabulary.interactive
        class_object, class_action = np.nonzero(is_class & vocabulary.by_object)
        classes = [
            action_phrase(wordings[action][0], vocabulary.objects[category])
            for action, category in zip(class_action, class_object, strict=True)
        ]
        phrases = [action_phrase(wording) for wording in chain(*wordings)]
        embeddings = action_embeddings(embed, phrases + classes)
        return cls(
            wordings=embeddings[: len(phrases)],
            wording_counts=np.array([len(of_action) for of_action in wordings]),
            objects=object_embeddings(embed, vocabulary.objects),
            classes=embeddings[len(phrases) :],
            class_action=class_action,
            class_object=class_object,
        )

    def verbs(self, choice: np.ndarray | int = 0) -> np.ndarray:
        """Return each action's embedding (A, D) in its wording number `choice`. 0 is the main one."""
        return np.asarray(
            self.wordings[self.wording_counts.cumsum() - self.wording_counts + choice]
        )
