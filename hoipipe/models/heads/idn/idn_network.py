"""The Integration-Decomposition Network of "HOI Analysis" (Li et al., 2020).

Distances are mean squared differences, as in the authors' code.
"""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads import geometry
from hoipipe.models.heads.appearance import union_crops
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.head import Head
from hoipipe.models.heads.idn.banks import Bank, hinge, normed
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.layers import masked_mean
from hoipipe.settings.head_settings import IdnSettings

PHASES = AUTO_ENCODER, WHOLE, INTER_PAIR = "auto-encoder", "whole", "inter-pair"
WEIGHTS = {"reconstruction": 0.4, "classification": 1.0, "integration": 1.0, "decomposition": 0.5}
WEIGHTS |= {"interactiveness": 0.2}
CATEGORY_WIDTH = 32
RARE_LOGIT = -3.0
VALUES_AT_ONCE = 2**19  # of codes in the banks, few enough to stay in the processor's cache


@dataclass(frozen=True)
class PairFeatures:
    """Per pair: the two halves of the isolated input, and the coherent input."""

    human: Tensor
    object: Tensor
    isolated_location: Tensor
    coherent: Tensor


def _location(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*normed(inputs, outputs // 2), *normed(outputs // 2, outputs))


class IdnNetwork(Head):
    """IDN's layers, scores and losses. `phase` says which of the losses apply."""

    epoch_scale = 80
    by_vocabulary = ("categories", "classifier", "integrate", "decompose")
    by_backbone = ("encoder", "decoder")
    settings: IdnSettings
    positive_weight: Tensor

    def __init__(self, settings: IdnSettings, vocabulary: Vocabulary, inputs: InputSizes) -> None:
        super().__init__(settings, vocabulary, inputs)
        verbs, located = len(vocabulary.actions), settings.location // 2 * 2
        extras = settings.extras or not inputs.channels
        self.categories = (
            nn.Embedding(len(vocabulary.objects) + 1, CATEGORY_WIDTH) if extras else None
        )
        self.location = _location(geometry.PAIR_FEATURES + CATEGORY_WIDTH if extras else 8, located)
        # With no appearance, one joint location would make both inputs equal.
        alone = geometry.BOX_FEATURES + CATEGORY_WIDTH
        self.box_location = None if inputs.channels else _location(alone, located // 2)
        size = 2 * settings.cells**2 * inputs.channels + located
        self.encoder = nn.Sequential(
            *normed(size, settings.hidden), nn.Linear(settings.hidden, settings.code)
        )
        self.decoder = nn.Sequential(
            *normed(settings.code, settings.hidden), nn.Linear(settings.hidden, size)
        )
        self.classifier, self.interactiveness = (
            nn.Linear(settings.code, verbs),
            nn.Linear(settings.code, 1),
        )
        nn.init.constant_(self.classifier.bias, RARE_LOGIT)
        self.integrate = Bank(verbs, settings.code, settings.bank)
        self.decompose = Bank(verbs, settings.code, settings.bank)
        self.register_buffer("positive_weight", torch.ones(verbs), persistent=False)
        self.phase = WHOLE

    def _described(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each instance's half of the isolated input; per pair, its rest, and the coherent input."""
        present = ~batch.alone[:, None]
        if self.categories:
            category = self.categories(self.object_categories(batch))
            location = self.location(torch.cat([geometry.pair_features(batch), category], 1))
        else:
            shares = batch.box / batch.size.repeat(1, 2)
            location = self.location(
                torch.cat([shares[batch.human], shares[batch.target] * present], 1)
            )
        if self.inputs.channels:
            cells = self.settings.cells
            appearance = self.features(batch)
            own = appearance.pooled(cells)
            union = union_crops(batch, appearance.maps, cells, 2 * cells)
            return own, location, torch.cat([union, location], 1)
        assert self.box_location and self.categories
        described = [geometry.box_features(batch.box, batch.size), self.categories(batch.category)]
        return self.box_location(torch.cat(described, 1)), location[:, :0], location

    def parts(self, batch: Batch) -> PairFeatures:
        own, *rest = self._described(batch)
        return PairFeatures(own[batch.human], own[batch.target] * ~batch.alone[:, None], *rest)

    def isolated(self, parts: PairFeatures) -> Tensor:
        """f_h ⊕ f_o. A sum fills both halves, so that the one encoder still fits."""
        halves = [parts.human, parts.object]
        if self.settings.combine == "sum":
            halves = [parts.human + parts.object] * 2
        return torch.cat([*halves, parts.isolated_location], 1)

    def encode(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """In one batch, so that the batch norm treats them in training as it will in scoring."""
        joined = torch.cat(inputs)
        if self.training and self.inputs.channels:
            seen = joined.shape[1] - self.settings.location // 2 * 2
            joined = torch.cat(
                [functional.dropout(joined[:, :seen], self.settings.dropout), joined[:, seen:]], 1
            )
        return tuple(self.encoder(joined).chunk(len(inputs)))

    def transform(self, f_u: Tensor, f_ho: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The integrated features (V, P, code), and both distances (P, V)."""
        integrated = self.integrate(f_ho)
        decomposed = self.decompose(integrated if self.settings.order == "loop" else f_u)
        return (
            integrated,
            (f_u - integrated).square().mean(2).T,
            (f_ho - decomposed).square().mean(2).T,
        )

    def distances(self, f_u: Tensor, f_ho: Tensor, allowed: Tensor) -> Tensor:
        """(2, P, V), computed only where `allowed`, and infinite elsewhere."""
        found = f_u.new_full((2, *allowed.shape), torch.inf)
        wanted, size = allowed.T.nonzero(), max(VALUES_AT_ONCE // f_u.shape[1], 1)
        for start in range(0, len(wanted), size):
            verbs, rows = wanted[start : start + size].T
            counts, union, isolated = Counter(verbs.tolist()), f_u[rows], f_ho[rows]
            integrated = self.integrate.by_verb(isolated, counts)
            source = integrated if self.settings.order == "loop" else union
            decomposed = self.decompose.by_verb(source, counts)
            found[0, rows, verbs] = union.sub_(integrated).square_().mean(1)
            found[1, rows, verbs] = isolated.sub_(decomposed).square_().mean(1)
        return found

    def score(self, batch: Batch) -> dict[str, Tensor]:
        parts = self.parts(batch)
        f_u, f_ho = self.encode(parts.coherent, self.isolated(parts))
        integration, decomposition = (-self.distances(f_u, f_ho, batch.allowed)).exp()
        return {
            "classifier": self.classifier(f_u).sigmoid(),
            "integration": integration,
            "decomposition": decomposition,
            "interactiveness": self.interactiveness(f_u)[:, 0].sigmoid(),
        }

    def _verb_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        assert batch.labels is not None
        entropy = functional.binary_cross_entropy_with_logits(
            logits, batch.labels.float(), pos_weight=self.positive_weight, reduction="none"
        )
        return masked_mean(entropy, batch.allowed)

    def _validity(self, distances: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy on the score exp(-distance), whose logit this is."""
        assert batch.labels is not None
        loss = self._verb_loss(-distances - (-(-distances - 1e-6).expm1()).log(), batch)
        if self.settings.hinge:
            loss = loss + masked_mean(hinge(distances, batch.labels, batch.allowed), batch.allowed)
        return loss

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.labels is not None
        entropy, parts = functional.binary_cross_entropy_with_logits, self.parts(batch)
        inputs = (
            [parts.coherent]
            if self.phase == AUTO_ENCODER
            else [parts.coherent, self.isolated(parts)]
        )
        f_u, *rest = self.encode(*inputs)
        interacts = self.interacts(batch)
        terms = {
            "reconstruction": functional.mse_loss(self.decoder(f_u), parts.coherent.detach()),
            "classification": self._verb_loss(self.classifier(f_u), batch),
            "interactiveness": entropy(self.interactiveness(f_u)[:, 0], interacts),
        }
        weights = dict(WEIGHTS)
        if rest:
            integrated, to_union, to_isolated = self.transform(f_u, rest[0])
            terms["integration"] = self._validity(to_union, batch)
            terms["decomposition"] = self._validity(to_isolated, batch)
            apart = self.interactiveness(rest[0])[:, 0]
            together = self.interactiveness(integrated)[..., 0].T
            together = entropy(
                together, (batch.labels & self.interactive).float(), reduction="none"
            )
            terms["interactiveness"] = (
                terms["interactiveness"]
                + entropy(apart, torch.zeros_like(apart))
                + masked_mean(together, batch.allowed & interacts.bool()[:, None])
            )
            for name in ("reconstruction", "classification"):
                weights[name] *= self.settings.auto_encoder
        return {k: v * weights[k] * (k in self.settings.losses) for k, v in terms.items()}
