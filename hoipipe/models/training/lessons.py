"""What one dataset teaches a head: its vocabulary, which combinations count, and in what words."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.data.verbs.phrasing import wordings_of
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.batch import Batch, BatchPhrases
from hoipipe.models.phrases import EmbeddedVocabulary

REWORDED = 0.5  # the share of actions that a step words otherwise
NOISE = 0.3  # the length of the noise on a phrase's embedding, which has length 1
CLASSES = 48  # phrases with an object, per step


@dataclass(frozen=True)
class Lesson:
    """A dataset's labels are numbered by `vocabulary`. Both masks are (objects + 1, actions).

    `phrases` are given for a head that reads verbs as text.
    """

    vocabulary: Vocabulary
    admitted: np.ndarray  # the combinations that the dataset lists
    hidden: np.ndarray  # those about which nothing is learned
    phrases: EmbeddedVocabulary | None = None
    no_object: bool = False  # the head scores people with no object, though this dataset may not

    @cached_property
    def learned(self) -> np.ndarray:
        """The combinations in the loss. A phrase may be asked of any object, so it learns from all."""
        if not self.phrases:
            return self.admitted
        mask = self.admitted.copy()
        mask[:-1] = ~self.vocabulary.agent
        mask[-1] |= self.no_object & ~self.vocabulary.agent
        return mask

    def deferring_to(self, other: Vocabulary, listed: np.ndarray) -> Self:
        """The lesson, less the combinations that only another dataset has `listed`.

        V-COCO never says that a surfboard is ridden, which is no reason to learn that none is. Actions
        are the same if one's own wording is among the other's.
        """
        ours = wordings_of(self.vocabulary)
        same_action = np.array(
            [
                [own[0] in theirs or theirs[0] in own for own in ours]
                for theirs in wordings_of(other)
            ]
        )
        same_action[other.agent_side] = False
        rows = np.append(other.object_positions(self.vocabulary.objects), len(other.objects))
        elsewhere = (listed[rows] @ same_action) & (rows >= 0)[:, None]
        return replace(self, hidden=self.hidden | (elsewhere & ~self.admitted))

    def with_common_sense(self) -> Self:
        """The lesson, deferring to HICO-DET's classes, which are the widest list of what people do."""
        hicodet = hico_vocabulary()
        return self.deferring_to(hicodet, hicodet.declared)

    def _classes_for(self, batch: Batch, random: np.random.Generator) -> np.ndarray:
        """The rows of some classes: first those that the batch has, and then others."""
        assert self.phrases and batch.labels is not None
        pair, action = np.nonzero(batch.labels.numpy() & ~batch.alone.numpy()[:, None])
        present = np.zeros_like(self.admitted)
        present[batch.category[batch.target].numpy()[pair], action] = True
        is_present = present[self.phrases.class_object, self.phrases.class_action]
        return np.argsort(random.random(len(is_present)) - is_present)[:CLASSES]

    def phrases_for(self, batch: Batch, random: np.random.Generator, augment: bool) -> BatchPhrases:
        """The batch's vocabulary. To `augment` is to reword its verbs, and to add noise and classes."""
        phrases = self.phrases
        assert phrases
        verbs = phrases.verbs()
        classes = np.zeros(0, int)
        if augment:
            is_reworded = random.random(len(verbs)) < REWORDED
            verbs = phrases.verbs(random.integers(phrases.wording_counts) * is_reworded)
            noise = random.standard_normal(verbs.shape, np.float32)
            verbs = verbs + noise * np.float32(NOISE / verbs.shape[1] ** 0.5)
            classes = self._classes_for(batch, random)
        return BatchPhrases(
            verbs=torch.tensor(verbs),
            objects=torch.tensor(phrases.objects),
            agent_side=torch.tensor(self.vocabulary.agent_side),
            interactive=torch.tensor(self.vocabulary.interactive),
            admitted=torch.tensor(self.admitted),
            classes=torch.tensor(phrases.classes[classes]),
            class_action=torch.tensor(phrases.class_action[classes]),
            class_object=torch.tensor(phrases.class_object[classes]),
        )
