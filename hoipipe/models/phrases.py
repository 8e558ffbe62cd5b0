"""A vocabulary as a head reads it: by the embeddings of its phrases. No torch here."""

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
PULL = 2.0  # their weight against the phrase's own, at a cosine of 1
SAME_PHRASE = 0.9999


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6))


def _directions(embed: Embed, phrases: Sequence[str], reference: Sequence[str]) -> np.ndarray:
    """(N, D), of length 1: what sets each phrase apart from the mean of the `reference` ones.

    Captions of one form have nearly the same embedding, so the difference is all that has a meaning.
    """
    embeddings = embed([*reference, *phrases]).astype(np.float32)
    apart = embeddings[len(reference) :] - embeddings[: len(reference)].mean(0)
    return _unit(apart)


def action_embeddings(embed: Embed, phrases: Sequence[str]) -> np.ndarray:
    """(N, D): of captions of actions, against those of HICO-DET's verbs."""
    reference = [action_phrase(wording_of(*action)) for action in hico_vocabulary().actions]
    return _directions(embed, phrases, reference)


def drawn_to_familiar(embeddings: np.ndarray, familiar: np.ndarray) -> np.ndarray:
    """Embeddings (N, D), each drawn towards the nearest `familiar` ones (F, D), by how near they are.

    A head makes more of a wording that it has trained on than of a new one with the same meaning.
    """
    similarity = embeddings @ familiar.T
    nearest = similarity.max(1, keepdims=True)
    weights = np.exp((similarity - nearest) / TEMPERATURE)
    neighbours = _unit(weights @ familiar)
    pull = np.where(nearest > SAME_PHRASE, 0, PULL * nearest.clip(0))
    return _unit(embeddings + pull * neighbours)


def object_embeddings(embed: Embed, names: Sequence[str]) -> np.ndarray:
    """(O, D): of the named objects, against COCO's."""
    reference = [object_phrase(name) for name in hico_vocabulary().objects]
    return _directions(embed, [object_phrase(name) for name in names], reference)


@dataclass(frozen=True)
class EmbeddedVocabulary:
    """All the phrases by which a dataset's labels are taught: R wordings of A actions, and K classes."""

    wordings: np.ndarray  # (R, D) action by action, each one's own first
    wording_counts: np.ndarray  # (A,)
    objects: np.ndarray  # (O, D)
    classes: np.ndarray  # (K, D) of phrases such as "riding a horse"
    class_action: np.ndarray  # (K,)
    class_object: np.ndarray  # (K,)

    @classmethod
    def of(cls, embed: Embed, vocabulary: Vocabulary, observed: np.ndarray) -> Self:
        """`observed` (objects + 1, A) marks the labelled combinations.

        Those have phrases of their own where a class is a verb with an object.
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
            wording_counts=np.array([len(own) for own in wordings]),
            objects=object_embeddings(embed, vocabulary.objects),
            classes=embeddings[len(phrases) :],
            class_action=class_action,
            class_object=class_object,
        )

    def verbs(self, choice: np.ndarray | int = 0) -> np.ndarray:
        """(A, D): each action in the wording of this number. 0 is its own."""
        return np.asarray(
            self.wordings[self.wording_counts.cumsum() - self.wording_counts + choice]
        )
