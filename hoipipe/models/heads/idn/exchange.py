"""The IDN paper's check of the inter-pair transformation, D1 against D2, in the plain L2 norm."""

from collections import defaultdict
from dataclasses import replace

import torch

from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.idn.idn_network import IdnNetwork, PairFeatures
from hoipipe.models.heads.inputs import Corpus, Example, candidate_pairs
from hoipipe.models.heads.labelling import label_pairs

PAIRS_PER_VERB = 12


def _first_pairs(head: IdnNetwork, corpus: Corpus) -> dict[int, list[PairFeatures]]:
    """Per verb, the features of its first training pairs that have an object, each from another image."""
    vocabulary = head.vocabulary
    device = str(head.admitted.device)
    by_verb: dict[int, list[PairFeatures]] = defaultdict(list)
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
                by_verb[verb].append(head.parts(collate([example]).to(device)))
    return by_verb


def _mean_distances(head: IdnNetwork, verb: int, pairs: PairFeatures) -> dict[str, float]:
    """D1 and D2 of one verb, as means over every two of its pairs, in both orders."""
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
    """D1, D2 and the number of pairs, by the name of each verb that has at least two training pairs.

    They are means over every two of the verb's first pairs, each from another image. D1 is the distance
    between their coherent features. D2 is the distance from the second's to the integration of the
    first's person with the second's object, and of the second's person with the first's object.
    """
    distances = {}
    for verb, pairs in sorted(_first_pairs(head, corpus).items()):
        if len(pairs) >= 2:
            name = "-".join(head.vocabulary.actions[verb])
            distances[name] = _mean_distances(head, verb, PairFeatures.concatenate(pairs))
    return distances
