"""What a dataset's labels teach a head: each pair's targets, what is unknown, and in which words."""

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

REWORDED = 0.5  # the share of actions that a step words otherwise
NOISE = 0.3  # the length of the noise on a phrase's embedding, which has length 1
CLASSES = 48  # phrases with an object, per step


@dataclass(frozen=True)
class Supervision:
    """How one dataset's labels, which `vocabulary` numbers, become a head's targets.

    Both masks are (objects + 1, actions). `phrases` are given for a head that reads them.
    """

    vocabulary: Vocabulary
    admitted: np.ndarray  # the combinations that the dataset lists
    unknown: np.ndarray  # those about which nothing is learned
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

    def targets(self, instances: SelectedInstances, truth: GroundTruth) -> Pairs:
        """Return an image's pairs, with their targets in `labels`. `allowed` marks the known ones."""
        return labelled_pairs(instances, truth, self.learned, self.unknown, self.vocabulary)

    def limited_to(self, other: Vocabulary, listed: np.ndarray) -> Self:
        """Make every combination unknown but those that another dataset has `listed`, by its numbers."""
        ours = self.vocabulary
        actions = ours.join_actions(other)
        objects = np.append(ours.object_positions(other.objects), len(ours.objects))
        known = np.zeros_like(ours.declared)
        shared = np.ix_(objects >= 0, actions >= 0)
        known[np.ix_(objects[objects >= 0], actions[actions >= 0])] = listed[shared]
        return replace(self, unknown=~known)

    def ignore_combinations_of(self, other: Vocabulary, listed: np.ndarray) -> Self:
        """Make the combinations unknown that only another dataset has `listed`.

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
        return replace(self, unknown=self.unknown | (elsewhere & ~self.admitted))

    def ignore_hicodet_combinations(self) -> Self:
        """Make those unknown that only HICO-DET lists, as that is the widest list of what people do."""
        hicodet = hico_vocabulary()
        return self.ignore_combinations_of(hicodet, hicodet.declared)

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
