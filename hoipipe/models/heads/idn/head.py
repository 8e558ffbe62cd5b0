"""IDN as a head: the paper's three phases of training, and its measurement of the distances D1 and D2."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import Curriculum, Phase
from hoipipe.models.heads.idn.network import INTER_PAIR, PHASES, IdnNetwork, PairInputs
from hoipipe.models.heads.idn.substitutes import Pools, build_pools
from hoipipe.models.heads.inputs import Corpus, Example, candidate_pairs, label_pairs

PAIRS_PER_VERB = 12


def positive_weights(corpus: Corpus, vocabulary: Vocabulary) -> np.ndarray:
    """Return the loss weight (A,) of each action's positive labels, which is higher for a rare action.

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
        """Return the phases. The third swaps appearance, so a head with no backbone has only two."""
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
        """Draw each instance's crop at random from among its own and its substitutes'."""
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
        """Measure the paper's D1 and D2 for each verb."""
        return {"exchange": exchange_distances(self.network, self.corpus)}


class IdnHead(IdnNetwork):
    """The Integration-Decomposition Network, with its curriculum.

    It scores a verb by how well that verb's transformations turn a pair's separate person and object
    into the whole pair, and back. `IdnNetwork` has the layers, scores and losses.
    """

    def curriculum(self, corpus: Corpus) -> Curriculum:
        return IdnCurriculum(self, corpus)


def _first_pairs(head: IdnNetwork, corpus: Corpus) -> dict[int, list[PairInputs]]:
    """Return, per verb, the features of its first training pairs with an object, one per image."""
    vocabulary = head.vocabulary
    device = str(head.admitted.device)
    by_verb: dict[int, list[PairInputs]] = defaultdict(list)
    for image in range(len(corpus)):
        truth = corpus.truth(image)
        with_object = vocabulary.interactive[truth.action] & (truth.category >= 0)
        verbs = set(truth.action[with_object].tolist())
        wanted = sorted(verb for verb in verbs if len(by_verb[verb]) < PAIRS_PER_VERB)
        if not wanted:
            continue
        sample = corpus.sample(image)
        pairs = candidate_pairs(sample.instances, head.admitted.cpu().numpy())
        pairs = label_pairs(pairs[pairs.object >= 0], sample.instances, truth, vocabulary)
        assert pairs.labels is not None
        for verb in wanted:
            (positives,) = pairs.labels[:, verb].nonzero()
            if len(positives):
                example = Example(sample, pairs[positives[:1]]).pruned()
                by_verb[verb].append(head.pair_inputs(collate([example]).to(device)))
    return by_verb


def _mean_distances(head: IdnNetwork, verb: int, pairs: PairInputs) -> dict[str, float]:
    """Return D1 and D2 of one verb, as means over every two of its pairs, in both orders."""
    count = len(pairs.coherent)
    different = ~torch.eye(count, dtype=torch.bool, device=pairs.coherent.device)
    first, second = different.nonzero().T
    (f_u,) = head.encode(pairs.coherent)

    def mixed(human_from: torch.Tensor, object_from: torch.Tensor) -> torch.Tensor:
        exchanged = replace(
            pairs,
            human=pairs.human[human_from],
            object=pairs.object[object_from],
            isolated_location=pairs.isolated_location[second],
        )
        return head.isolated(exchanged)

    both_ways = head.encode(mixed(first, second), mixed(second, first))
    integrated = [head.integrate.by_verb(f_ho, {verb: len(f_ho)}) for f_ho in both_ways]
    return {
        "pairs": count,
        "d1": float((f_u[first] - f_u[second]).norm(dim=1).mean()),
        "d2": float((torch.stack(integrated) - f_u[second]).norm(dim=2).mean()),
    }


@torch.inference_mode()
def exchange_distances(head: IdnNetwork, corpus: Corpus) -> dict[str, dict[str, float]]:
    """Return D1, D2 and the number of pairs, by name, for each verb with two or more training pairs.

    They are means over every two of the verb's first pairs, each from another image. D1 is the distance
    between their coherent features. D2 is the distance from the second's to the integration of the
    first's person with the second's object, and of the second's person with the first's object.
    """
    distances = {}
    for verb, pairs in sorted(_first_pairs(head, corpus).items()):
        if len(pairs) >= 2:
            name = "-".join(head.vocabulary.actions[verb])
            distances[name] = _mean_distances(head, verb, PairInputs.concatenate(pairs))
    return distances
