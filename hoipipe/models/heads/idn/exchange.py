"""The IDN paper's check of the inter-pair transformation, D1 against D2, in the plain L2 norm."""

from collections import defaultdict
from dataclasses import replace

import torch

from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.idn.idn_network import IdnNetwork
from hoipipe.models.heads.inputs import Corpus, Example, candidate_pairs
from hoipipe.models.heads.labelling import label_pairs

PAIRS_PER_VERB = 12


@torch.inference_mode()
def exchange_distances(head: IdnNetwork, corpus: Corpus) -> dict[str, dict[str, float]]:
    """Per verb, over every two of its first training pairs, each from another image.

    D1 is the distance between their coherent features. D2 is the distance from the second's to the
    integration of the first's person with the second's object, and the reverse.
    """
    vocabulary, device = head.vocabulary, str(head.admitted.device)
    gathered: dict[int, list[list[torch.Tensor]]] = defaultdict(list)
    for image in range(len(corpus)):
        truth = corpus.truth(image)
        verbs = set(
            truth.action[vocabulary.interactive[truth.action] & (truth.category >= 0)].tolist()
        )
        if not (verbs := {verb for verb in verbs if len(gathered[verb]) < PAIRS_PER_VERB}):
            continue
        sample = corpus.sample(image)
        pairs = candidate_pairs(sample.instances, head.admitted.cpu().numpy())
        pairs = label_pairs(pairs[pairs.object >= 0], sample.instances, truth, vocabulary)
        assert pairs.labels is not None
        for verb in (verb for verb in sorted(verbs) if pairs.labels[:, verb].any()):
            first = pairs.labels[:, verb].nonzero()[0][:1]
            parts = head.parts(collate([Example(sample, pairs[first]).pruned()]).to(device))
            gathered[verb].append(list(vars(parts).values()))
            template = parts
    found = {}
    for verb, rows in sorted(gathered.items()):
        if len(rows) < 2:
            continue
        human, target, location, coherent = (
            torch.cat(column) for column in zip(*rows, strict=True)
        )
        own, other = (~torch.eye(len(rows), dtype=torch.bool, device=device)).nonzero().T
        (f_u,) = head.encode(coherent)
        mixed = [
            replace(template, human=human[a], object=target[b], isolated_location=location[other])
            for a, b in ((own, other), (other, own))
        ]
        moved = [
            head.integrate.by_verb(f, {verb: len(f)})
            for f in head.encode(*map(head.isolated, mixed))
        ]
        found["-".join(vocabulary.actions[verb])] = {
            "pairs": len(rows),
            "d1": float((f_u[own] - f_u[other]).norm(dim=1).mean()),
            "d2": float((torch.stack(moved) - f_u[other]).norm(dim=2).mean()),
        }
    return found
