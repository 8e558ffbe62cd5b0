"""Turning a dataset's labels into a head's targets, with the classes that it leaves unknown."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.data.verbs.phrasing import wordings_of
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.batch import Batch, BatchPhrases
from hoipipe.models.heads.inputs import GroundTruth, Pairs, SelectedInstances
from hoipipe.models.phrases import EmbeddedVocabulary
from hoipipe.models.training.sampling import labelled_pairs

REWORDED = 0.5  # the share of actions that a step rewords
NOISE = 0.3  # the length of the noise on a phrase's embedding, which has length 1
CLASSES = 48  # phrases with an object, per step


@dataclass(frozen=True)
class Supervision:
    """The rules by which one dataset's labels, numbered by `vocabulary`, become a head's targets.

    Both masks are (objects + 1, actions). `phrases` are given for a head that reads them.
    """

    vocabulary: Vocabulary
    admitted: np.ndarray  # the combinations that the dataset lists
    unknown: np.ndarray  # the combinations that stay out of the loss
    phrases: EmbeddedVocabulary | None = None
    no_object: bool = False  # the head scores people with no object, though this dataset may not

    @cached_property
    def learned(self) -> np.ndarray:
        """A mask of the combinations in the loss. With phrases, a verb is learned for every object."""
        if not self.phrases:
            return self.admitted
        mask = self.admitted.copy()
        mask[:-1] = ~self.vocabulary.agent
        mask[-1] |= self.no_object & ~self.vocabulary.agent
        return mask

    def targets(self, instances: SelectedInstances, truth: GroundTruth) -> Pairs:
        """Return an image's pairs, with their targets in `labels`. `allowed` marks the known ones."""
        return labelled_pairs(instances, truth, self.learned, self.unknown, self.vocabulary)

    def limited_to(self, other: Vocabulary, listed: np.ndarray) -> Self:
        """Return a copy in which only the combinations `listed` in the vocabulary `other` are known."""
        ours = self.vocabulary
        actions = ours.join_actions(other)
        objects = np.append(ours.object_positions(other.objects), len(ours.objects))
        known = np.zeros_like(ours.declared)
        shared = np.ix_(objects >= 0, actions >= 0)
        known[np.ix_(objects[objects >= 0], actions[actions >= 0])] = listed[shared]
        return replace(self, unknown=~known)

    def ignore_combinations_of(self, other: Vocabulary, listed: np.ndarray) -> Self:
        """Return a copy in which combinations that only another dataset has `listed` are unknown.

        V-COCO never says that a surfboard is ridden, which is no reason to learn that none is. Two
        actions match if the first wording of either is among the other's wordings.
        """
        ours = wordings_of(self.vocabulary)
        same_action = np.array(
            [
                [wordings[0] in theirs or theirs[0] in wordings for wordings in ours]
                for theirs in wordings_of(other)
            ]
        )
        same_action[other.agent_side] = False
        rows = np.append(other.object_positions(self.vocabulary.objects), len(other.objects))
        elsewhere = (listed[rows] @ same_action) & (rows >= 0)[:, None]
        return replace(self, unknown=self.unknown | (elsewhere & ~self.admitted))

    def ignore_hicodet_combinations(self) -> Self:
        """Apply `ignore_combinations_of` to HICO-DET, which has the widest list of interactions."""
        hicodet = hico_vocabulary()
        return self.ignore_combinations_of(hicodet, hicodet.declared)

    def _classes_for(self, batch: Batch, random: np.random.Generator) -> np.ndarray:
        """Sample `CLASSES` rows of the class phrases: those in the batch's labels first, then others."""
        assert self.phrases and batch.labels is not None
        pair, action = np.nonzero(batch.labels.numpy() & ~batch.alone.numpy()[:, None])
        present = np.zeros_like(self.admitted)
        present[batch.category[batch.target].numpy()[pair], action] = True
        is_present = present[self.phrases.class_object, self.phrases.class_action]
        return np.argsort(random.random(len(is_present)) - is_present)[:CLASSES]

    def phrases_for(self, batch: Batch, random: np.random.Generator, augment: bool) -> BatchPhrases:
        """Return a batch's phrase embeddings. `augment` rewords verbs, adds noise and samples classes."""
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
