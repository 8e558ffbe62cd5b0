"""A vocabulary that a finished text head is asked to score, in place of the one that it trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.data.verbs.phrasing import action_phrase, wording_of, wordings_of
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.phrases import (
    Embed,
    action_embeddings,
    drawn_to_familiar,
    object_embeddings,
)
from hoipipe.versions import version_of


@dataclass(frozen=True, eq=False)
class AskedVerbs:
    """The `vocabulary`, with what the model's own adds to it."""

    vocabulary: Vocabulary
    admitted: np.ndarray  # (objects + 1, A): the combinations that are scored
    agent_side: np.ndarray  # (A,) as `Vocabulary`'s
    known: Vocabulary  # the model's own
    had_no_object: bool  # whether that has "no object" candidates

    @classmethod
    def of(cls, vocabulary: Vocabulary, known: Vocabulary, admitted: np.ndarray) -> Self:
        """For a model that `admitted` these combinations of the vocabulary `known`.

        It scores people with no object only if it has learned to.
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
        """What takes the place of the head's `by_vocabulary`."""
        phrases = [action_phrase(wording_of(*action)) for action in self.vocabulary.actions]
        trained_on = (self.known, vcoco_vocabulary(), hico_vocabulary())
        wordings = chain.from_iterable(chain.from_iterable(map(wordings_of, trained_on)))
        familiar = [action_phrase(wording) for wording in dict.fromkeys(wordings)]
        embeddings = action_embeddings(embed, phrases + familiar)
        return {
            "admitted": self.admitted,
            "had_no_object": np.array([self.had_no_object]),
            "agent_side": self.agent_side,
            "verb_embeddings": drawn_to_familiar(*np.split(embeddings, [len(phrases)])),
            "object_embeddings": object_embeddings(embed, self.vocabulary.objects),
        }

    def over(
        self, weights: dict[str, np.ndarray], buffers: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """A head's weights with those `buffers`. Objects that it knows keep their embeddings."""
        objects = buffers["object_embeddings"].copy()
        rows = self.known.object_positions(self.vocabulary.objects)
        objects[rows >= 0] = weights["object_embeddings"][rows[rows >= 0]]
        return weights | dict(buffers) | {"object_embeddings": objects}
