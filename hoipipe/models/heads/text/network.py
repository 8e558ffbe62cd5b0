"""One member of the text head's ensemble. None of its weights has a row per verb or per category."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from hoipipe.models.heads import geometry
from hoipipe.models.heads.attention import PADDED_AT_ONCE, GroupedLayer, image_groups, rival_groups
from hoipipe.models.heads.batch import Batch, BatchCounts
from hoipipe.models.heads.layers import RARE_LOGIT, in_blocks, mlp
from hoipipe.models.runtime.tensors import upload
from hoipipe.settings.head_settings import TextSettings

SCORE_FEATURES = 3
SPARE_PAIRS = 12  # kept per image on top of those per instance, so that a simple scene loses none


def _score_features(scores: Tensor) -> Tensor:
    """Encode detection scores (N,) on three scales, as (N, 3). The logit separates confident boxes."""
    scores = scores.clamp(0.001, 0.999)
    return torch.stack([2 * scores - 1, scores.log(), scores.logit() / 3], 1)


@dataclass(frozen=True)
class ScreenedPairs:
    """The Q of a batch's P pairs that passed the screen."""

    rows: Tensor  # (Q,)
    batch: Batch  # with only those pairs


class PairNetwork(nn.Module):
    """A transformer that makes a token per pair, and scores it against vectors made from phrases."""

    def __init__(self, settings: TextSettings, text: int) -> None:
        super().__init__()
        width = settings.width
        self.categories = nn.Linear(text, width)
        nn.init.normal_(self.categories.weight, std=0.3)
        self.no_object = nn.Parameter(0.3 * torch.randn(width))
        self.boxes = mlp(geometry.BOX_FEATURES + SCORE_FEATURES, width, width, last_relu=False)
        self.instances = nn.ModuleList(GroupedLayer(width) for _ in range(settings.instance_layers))

        self.roles = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.relation = nn.Linear(geometry.PAIR_FEATURES, 2 * width)
        self.screen = nn.Linear(2 * width, 1)
        self.pair = mlp(2 * width, width, width, last_relu=False)
        self.pairs = nn.ModuleList(GroupedLayer(width) for _ in range(settings.pair_layers))
        self.norm = nn.LayerNorm(width)

        # A phrase gives a vector and a bias. "Holds" and "holds nothing that was found" are one phrase
        # on one token, so the first is scored against the token turned by `agent_side`.
        self.verbs = nn.Linear(text, width + 1)
        nn.init.normal_(self.verbs.weight, std=0.05)
        self.agent_side = nn.Linear(width, width)
        self.interactiveness = nn.Linear(width, 1)

    def encode_instances(self, batch: Batch, objects: Tensor, appearance: Tensor | float) -> Tensor:
        """Return each instance's terms (N + 1, 4 · width) as person and as object. "No object" is last.

        `objects` (O, D) are the categories' embeddings. `appearance` (N, width) is added to the tokens.
        """
        boxes = geometry.box_features(batch.box, batch.size)
        tokens = self.categories(objects).index_select(0, batch.category) + appearance
        tokens = tokens + self.boxes(torch.cat([boxes, _score_features(batch.score)], 1))
        same_image = image_groups(batch)
        for layer in self.instances:
            tokens = layer(tokens, [same_image])
        roles: Tensor = self.roles(torch.cat([tokens, self.no_object[None]]))
        return roles

    def _joined(self, batch: Batch, roles: Tensor) -> Tensor:
        """Combine each pair's instances and geometry, (P, 2 · width), by sums and a small product."""
        as_human, as_object = roles.chunk(2, 1)
        target = batch.target.masked_fill(batch.alone, len(roles) - 1)
        summed = as_human.index_select(0, batch.human) + as_object.index_select(0, target)
        return torch.relu(summed + self.relation(geometry.pair_features(batch)))

    def screen_logits(self, batch: Batch, roles: Tensor) -> Tensor:
        """Return a cheap logit (P,) of each pair's interactiveness."""

        def judge(rows: slice) -> Tensor:
            logits: Tensor = self.screen(self._joined(batch.pairs(rows), roles))
            return logits[:, 0]

        return in_blocks(judge, len(batch.human))

    def encode_pairs(self, batch: Batch, roles: Tensor, appearance: Tensor | float) -> Tensor:
        """Return the tokens (Q, width) of screened pairs, after attention among rivals."""
        tokens = self.pair(self._joined(batch, roles)) + appearance
        rivals = rival_groups(batch, totals_after_screening(batch))
        for layer in self.pairs:
            tokens = layer(tokens, rivals)
        normalised: Tensor = self.norm(tokens)
        return normalised

    def phrase_logits(self, tokens: Tensor, phrases: Tensor, agent_side: Tensor) -> Tensor:
        """Return the logits (Q, A) of tokens (Q, width) against the phrases' embeddings (A, D)."""
        vectors, biases = self.verbs(phrases).split([tokens.shape[1], 1], 1)
        vectors = torch.where(agent_side[:, None], self.agent_side(vectors), vectors)
        logits: Tensor = tokens @ vectors.T + biases.T + RARE_LOGIT
        return logits


def screen_pairs(batch: Batch, logits: Tensor, per_instance: int) -> ScreenedPairs:
    """Keep the pairs that `best_pairs` chooses by these `logits` (P,)."""
    rows, counts = best_pairs(batch, logits, per_instance)
    return ScreenedPairs(rows, batch.with_pairs(rows, counts))


def best_pairs(batch: Batch, logits: Tensor, per_instance: int) -> tuple[Tensor, list[int]]:
    """Return the rows, ascending, of each image's pairs with the top `logits` (P,), and their counts.

    The "no object" candidates rank above all others. The device is not waited for.
    """
    counts = np.array(batch.pair_counts)
    kept = np.minimum(counts, SPARE_PAIRS + per_instance * np.array(batch.instance_counts))
    order = (
        logits.detach().masked_fill(batch.alone, torch.inf).argsort(descending=True, stable=True)
    )
    order = order[batch.image[batch.human[order]].argsort(stable=True)]
    firsts = counts.cumsum() - counts
    ranks = np.concatenate([np.arange(count) for count in kept]) + firsts.repeat(kept)
    return order[upload(ranks, order.device)].sort().values, kept.tolist()


def totals_after_screening(batch: Batch) -> BatchCounts | None:
    """Return the counts from before screening, as upper bounds, or None to have them recounted.

    Recounting would wait for a GPU, so there the old counts are kept while their padding is small.
    """
    totals = batch.totals
    largest = max(math.prod(totals.by_person), math.prod(totals.by_object))
    return totals if batch.box.is_cuda and largest <= PADDED_AT_ONCE else None
