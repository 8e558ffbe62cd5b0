"""IDN as a head: its network, trained in the paper's three phases."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.curriculum import Curriculum, Phase
from hoipipe.models.heads.idn.exchange import exchange_distances
from hoipipe.models.heads.idn.idn_network import INTER_PAIR, PHASES, IdnNetwork
from hoipipe.models.heads.idn.substitutes import Instance, build_pools
from hoipipe.models.heads.inputs import Corpus, Example


def positive_weights(corpus: Corpus, vocabulary: Vocabulary) -> np.ndarray:
    """(A,): 10·log10(pairs / a class's pairs), as the mean over each action's classes; at least 1."""
    truths = map(corpus.truth, range(len(corpus)))
    classes = [vocabulary.class_table[truth.category, truth.action] for truth in truths]
    labelled, counts = np.unique(np.concatenate(classes), return_counts=True)
    weights = 10 * np.log10(counts.sum() / counts)
    action = vocabulary.class_actions[labelled]
    actions = len(vocabulary.actions)
    means = np.bincount(action, weights, actions) / np.bincount(action, minlength=actions).clip(1)
    return means.clip(1)


class IdnCurriculum(Curriculum):
    """The auto-encoder alone; then the whole network; then that with instances exchanged among pairs."""

    def __init__(self, network: IdnNetwork, corpus: Corpus) -> None:
        self.network = network
        self.corpus = corpus
        self.pools: dict[Instance, list[Instance]] = {}

    def phases(self) -> list[Phase]:
        """Substitutes replace appearance only, so with no backbone there is no third phase."""
        settings = self.network.settings
        shares = [length / sum(settings.phases) for length in settings.phases]
        phases = list(map(Phase, PHASES, shares, settings.rates, settings.batches))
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
        """Draw each instance from itself and its substitutes."""
        if not self.pools:
            return example
        drawn = {}
        for row, instance in enumerate(example.sample.instances.id.tolist()):
            pool = self.pools.get((image, instance), [])
            choice = random.integers(len(pool) + 1)
            if choice < len(pool):
                drawn[row] = self.corpus.crop(*pool[choice])
        return replace(example, substitutes=drawn)

    def findings(self) -> dict[str, Any]:
        """The paper's D1 and D2 for each verb."""
        return {"exchange": exchange_distances(self.network, self.corpus)}


class IdnHead(IdnNetwork):
    """The Integration-Decomposition Network, with its curriculum."""

    def curriculum(self, corpus: Corpus) -> Curriculum:
        """The paper's three phases."""
        return IdnCurriculum(self, corpus)
