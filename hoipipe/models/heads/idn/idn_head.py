"""IDN as a head: its network, trained in the paper's three phases."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.curriculum import Curriculum, Phase
from hoipipe.models.heads.idn.exchange import exchange_distances
from hoipipe.models.heads.idn.idn_network import INTER_PAIR, PHASES, IdnNetwork
from hoipipe.models.heads.idn.substitutes import Pools, build_pools
from hoipipe.models.heads.inputs import Corpus, Example


def positive_weights(corpus: Corpus, vocabulary: Vocabulary) -> np.ndarray:
    """The weight (A,) of a positive label of each action, which is higher for a rare one.

    It is 10·log10(all pairs / a class's pairs), as the mean over the action's classes, and at least 1.
    """
    truths = map(corpus.truth, range(len(corpus)))
    classes = [vocabulary.class_table[truth.category, truth.action] for truth in truths]
    labelled_classes, counts = np.unique(np.concatenate(classes), return_counts=True)
    class_weights = 10 * np.log10(counts.sum() / counts)
    class_actions = vocabulary.class_actions[labelled_classes]
    actions = len(vocabulary.actions)
    totals = np.bincount(class_actions, weights=class_weights, minlength=actions)
    classes_per_action = np.bincount(class_actions, minlength=actions)
    return (totals / classes_per_action.clip(min=1)).clip(min=1)


class IdnCurriculum(Curriculum):
    """IDN's three phases of training.

    The auto-encoder learns alone; then the whole network; then the whole network with the inter-pair
    transformation, which replaces people and objects by similar ones from other images.
    """

    def __init__(self, network: IdnNetwork, corpus: Corpus) -> None:
        self.network = network
        self.corpus = corpus
        self.pools: Pools = {}

    def phases(self) -> list[Phase]:
        """The phases, in order. With no backbone there is no third: substitutes replace appearance."""
        settings = self.network.settings
        shares = [length / sum(settings.phases) for length in settings.phases]
        per_phase = zip(PHASES, shares, settings.rates, settings.batches, strict=True)
        phases = [
            Phase(name, epochs=share, rate=rate, batch=batch)
            for name, share, rate, batch in per_phase
        ]
        if settings.inter_pair and self.network.inputs.channels:
            return phases
        return phases[:2]

    def begin(self, phase: str) -> None:
        """Choose the phase's losses, and for the third, find each instance's substitutes."""
        network = self.network
        network.phase = phase
        self.pools = {}
        if phase == INTER_PAIR:
            self.pools = build_pools(self.corpus, network.vocabulary, network.settings.substitutes)
        if network.settings.class_weights:
            weights = positive_weights(self.corpus, network.vocabulary)
            network.positive_weight.copy_(torch.tensor(weights))

    def augment(self, example: Example, image: int, random: np.random.Generator) -> Example:
        """The example, with each instance's crop drawn at random from its own and its substitutes'."""
        if not self.pools:
            return example
        drawn = {}
        for row, instance_id in enumerate(example.sample.instances.id.tolist()):
            pool = self.pools.get((image, instance_id), [])
            choice = random.integers(len(pool) + 1)  # the last choice is the instance itself
            if choice < len(pool):
                drawn[row] = self.corpus.crop(*pool[choice])
        return replace(example, substitutes=drawn)

    def findings(self) -> dict[str, Any]:
        """The paper's D1 and D2 for each verb."""
        return {"exchange": exchange_distances(self.network, self.corpus)}


class IdnHead(IdnNetwork):
    """The Integration-Decomposition Network, with its curriculum.

    It scores a verb by how well that verb's transformations turn a pair's separate person and object
    into the whole pair, and back. `IdnNetwork` has the layers, scores and losses.
    """

    def curriculum(self, corpus: Corpus) -> Curriculum:
        """The paper's three phases."""
        return IdnCurriculum(self, corpus)
