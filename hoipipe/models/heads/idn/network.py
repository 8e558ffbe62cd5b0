"""The Integration-Decomposition Network of "HOI Analysis" (Li et al., 2020).

The paper's verbs are our A actions. Distances are mean squared differences, as in the authors' code.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads import geometry
from hoipipe.models.heads.appearance import union_crops
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.head import AutomaticEpochs, Head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.layers import RARE_LOGIT, masked_mean
from hoipipe.settings.head_settings import IdnSettings

AUTO_ENCODER = "auto-encoder"
WHOLE = "whole"
INTER_PAIR = "inter-pair"
PHASES = (AUTO_ENCODER, WHOLE, INTER_PAIR)
LOSS_WEIGHTS = {
    "reconstruction": 0.4,
    "classification": 1.0,
    "integration": 1.0,
    "decomposition": 0.5,
    "interactiveness": 0.2,
}
CATEGORY_WIDTH = 32
PAIR_COORDINATES = 8  # the paper's location input: the corners of both boxes
# How many code values go through the banks at once in scoring. On a CPU they fit in its cache.
VALUES_AT_ONCE = {"cpu": 2**19, "cuda": 2**25}


@dataclass(frozen=True)
class PairInputs:
    """The encoder's inputs for each pair: the pieces of the isolated input, and the coherent input.

    With a backbone, an instance is its pooled crop, of D = cells² · C values, and the location feature
    has L. With none, an instance is its own location feature, and the isolated input has no other.
    """

    human: Tensor  # (P, D)
    object: Tensor  # (P, D), zero for "no object"
    isolated_location: Tensor  # (P, L), or (P, 0) with no backbone
    # (P, 2 · D + L): the union box's crop and the location; with no backbone (P, L)
    coherent: Tensor

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(
            human=torch.cat([pairs.human for pairs in batches]),
            object=torch.cat([pairs.object for pairs in batches]),
            isolated_location=torch.cat([pairs.isolated_location for pairs in batches]),
            coherent=torch.cat([pairs.coherent for pairs in batches]),
        )


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a batch of one, where torch's would raise."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.batch_norm(
            input,
            running_mean=self.running_mean,
            running_var=self.running_var,
            weight=self.weight,
            bias=self.bias,
            training=self.training and len(input) > 1,
            eps=self.eps,
        )


def linear_norm_relu(inputs: int, outputs: int) -> list[nn.Module]:
    """Build one of IDN's hidden layers, as three modules to put in a `Sequential`."""
    return [nn.Linear(inputs, outputs), BatchNorm(outputs), nn.ReLU()]


def _location_mlp(inputs: int, outputs: int) -> nn.Sequential:
    hidden = outputs // 2
    return nn.Sequential(*linear_norm_relu(inputs, hidden), *linear_norm_relu(hidden, outputs))


def _coder(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Build the encoder or the decoder of the auto-encoder."""
    return nn.Sequential(*linear_norm_relu(inputs, hidden), nn.Linear(hidden, outputs))


class Bank(nn.Module):
    """A two-layer MLP for each of A verbs: the paper's T_I or T_D.

    The MLPs share one batch norm, whose statistics pool the batch and the verbs.
    """

    def __init__(self, verbs: int, width: int, hidden: int) -> None:
        super().__init__()
        bound = (width * hidden) ** -0.5
        self.first = nn.Parameter(torch.empty(verbs, width, hidden).uniform_(-bound, bound))
        self.first_bias = nn.Parameter(torch.zeros(verbs, hidden))
        self.norm = BatchNorm(hidden)
        self.second = nn.Parameter(torch.empty(verbs, hidden, width).uniform_(-bound, bound))
        self.second_bias = nn.Parameter(torch.zeros(verbs, width))

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply every verb's MLP, to one input (P, width) or one per verb, giving (A, P, width)."""
        per_verb = inputs.expand(len(self.first), -1, -1)
        hidden = torch.baddbmm(self.first_bias[:, None], per_verb, self.first)
        hidden = self.norm(hidden.flatten(0, 1)).relu().view_as(hidden)
        return torch.baddbmm(self.second_bias[:, None], hidden, self.second)

    def by_verb(self, inputs: Tensor, counts: dict[int, int]) -> Tensor:
        """Pass each row of (rows, width) through one verb's MLP only, giving (rows, width).

        `counts` says how many consecutive rows each verb takes, in turn.
        """
        hidden = _linear_by_verb(inputs, self.first, self.first_bias, counts)
        return _linear_by_verb(self.norm(hidden).relu_(), self.second, self.second_bias, counts)


def _linear_by_verb(
    inputs: Tensor, weights: Tensor, biases: Tensor, counts: dict[int, int]
) -> Tensor:
    runs = zip(counts, inputs.split(list(counts.values())), strict=True)
    return torch.cat([torch.addmm(biases[verb], rows, weights[verb]) for verb, rows in runs])


def hinge(distances: Tensor, labels: Tensor, allowed: Tensor) -> Tensor:
    """Return the hinge loss (P, A) of each pair and verb, from three tensors of that shape.

    A positive pays for how far it lies beyond its verb's nearest negative, and a negative for how far
    it lies within the farthest positive. A verb that lacks positives or negatives in the batch gives 0.
    Gradients flow through the thresholds too: as constants they are chased ever higher, and the
    distances grow without limit.
    """
    negatives = allowed & ~labels
    nearest_negative = distances.masked_fill(~negatives, torch.inf).amin(0)
    farthest_positive = distances.masked_fill(~labels, -torch.inf).amax(0)
    too_far = (distances - nearest_negative).relu() * labels
    too_near = (farthest_positive - distances).relu() * negatives
    return too_far + too_near


class IdnNetwork(Head):
    """IDN's layers, scores and losses, which treat a verb as a transformation of features.

    One auto-encoder compresses a pair seen as a whole to f_u (coherent), and its person and object seen
    apart to f_ho (isolated). For each verb, T_I integrates f_ho and should arrive at f_u; T_D decomposes
    the result and should return to f_ho. A verb is likely where both distances are small, and where a
    classifier on f_u says so. `phase` says which of the losses apply.
    """

    Settings = IdnSettings
    schedule = AutomaticEpochs(on_few=30, on_some=20, on_many=10)
    by_more_backbones = ()
    by_backbone = ("encoder", "decoder")
    settings: IdnSettings
    positive_weight: Tensor  # (A,): how much a positive label counts in each verb's cross-entropy

    def __init__(self, settings: IdnSettings, vocabulary: Vocabulary, inputs: InputSizes) -> None:
        super().__init__(settings, vocabulary, inputs)
        verbs = len(vocabulary.actions)
        categories = len(vocabulary.objects) + 1

        # The location features.
        self.location_width = settings.location // 2 * 2  # even, so that two boxes can share it
        extras = settings.extras or not inputs.channels
        self.categories = nn.Embedding(categories, CATEGORY_WIDTH) if extras else None
        pair_width = geometry.PAIR_FEATURES + CATEGORY_WIDTH if extras else PAIR_COORDINATES
        self.location = _location_mlp(pair_width, self.location_width)
        self.box_location = None
        # With no appearance, one joint location would make both inputs equal.
        if not inputs.channels:
            box_width = geometry.BOX_FEATURES + CATEGORY_WIDTH
            self.box_location = _location_mlp(box_width, self.location_width // 2)

        # The auto-encoder, and the two classifiers on its code.
        input_width = 2 * settings.cells**2 * inputs.channels + self.location_width
        self.encoder = _coder(input_width, settings.hidden, settings.code)
        self.decoder = _coder(settings.code, settings.hidden, input_width)
        self.classifier = nn.Linear(settings.code, verbs)
        self.interactiveness = nn.Linear(settings.code, 1)
        nn.init.constant_(self.classifier.bias, RARE_LOGIT)

        # T_I and T_D.
        self.integrate = Bank(verbs, width=settings.code, hidden=settings.bank)
        self.decompose = Bank(verbs, width=settings.code, hidden=settings.bank)
        self.register_buffer("positive_weight", torch.ones(verbs), persistent=False)
        self.phase = WHOLE

    def score(self, batch: Batch) -> dict[str, Tensor]:
        """Return the three streams' probabilities of each verb (P, A), and `interactiveness` (P,).

        The two streams that come from distances are 0 where the verb is not allowed.
        """
        pairs = self.pair_inputs(batch)
        f_u, f_ho = self.encode(pairs.coherent, self.isolated(pairs))
        integration, decomposition = (-self.distances(f_u, f_ho, batch.allowed)).exp()
        return {
            "classifier": self.classifier(f_u).sigmoid(),
            "integration": integration,
            "decomposition": decomposition,
            "interactiveness": self.interactiveness(f_u)[:, 0].sigmoid(),
        }

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the auto-encoder's weighted losses, and after its phase also the transformations'."""
        pairs = self.pair_inputs(batch)
        if self.phase == AUTO_ENCODER:
            (f_u,) = self.encode(pairs.coherent)
            terms = self._auto_encoder_losses(batch, pairs.coherent, f_u)
        else:
            f_u, f_ho = self.encode(pairs.coherent, self.isolated(pairs))
            terms = self._auto_encoder_losses(batch, pairs.coherent, f_u)
            integrated, d_u, d_ho = self.transform(f_u, f_ho)
            terms["integration"] = self._validity_loss(d_u, batch)
            terms["decomposition"] = self._validity_loss(d_ho, batch)
            terms["interactiveness"] = (
                terms["interactiveness"]
                + self._isolated_loss(f_ho)
                + self._integrated_loss(integrated, batch)
            )
        return {name: loss * self._loss_weight(name) for name, loss in terms.items()}

    def pair_inputs(self, batch: Batch) -> PairInputs:
        location = self._pair_location(batch)
        if self.inputs.channels:
            cells = self.settings.cells
            appearance = self.features(batch)
            instances = appearance.pooled(cells)
            # Twice an instance's cells, so that the coherent input is as long as the isolated one.
            union = union_crops(batch, appearance.maps, rows=cells, columns=2 * cells)
            isolated_location = location
            coherent = torch.cat([union, location], 1)
        else:
            instances = self._instance_location(batch)
            isolated_location = location[:, :0]
            coherent = location
        return PairInputs(
            human=instances[batch.human],
            object=instances[batch.target] * ~batch.alone[:, None],
            isolated_location=isolated_location,
            coherent=coherent,
        )

    def isolated(self, pairs: PairInputs) -> Tensor:
        """Return the isolated input, f_h ⊕ f_o with the location, in the shape of the coherent one.

        Where ⊕ is a sum, it fills both halves, so that the one encoder still fits.
        """
        if self.settings.combine == "sum":
            summed = pairs.human + pairs.object
            return torch.cat([summed, summed, pairs.isolated_location], 1)
        return torch.cat([pairs.human, pairs.object, pairs.isolated_location], 1)

    def encode(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the code (P, code) of each coherent or isolated input.

        The inputs form one batch, so that the batch norm treats them in training as it will in scoring.
        """
        joined = torch.cat(inputs)
        if self.training and self.inputs.channels:
            appearance_width = joined.shape[1] - self.location_width
            appearance = functional.dropout(joined[:, :appearance_width], self.settings.dropout)
            joined = torch.cat([appearance, joined[:, appearance_width:]], 1)
        return tuple(self.encoder(joined).chunk(len(inputs)))

    def transform(self, f_u: Tensor, f_ho: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Integrate and decompose the codes (P, code) with every verb, as training does.

        Returns the integrated features (A, P, code), their distances to f_u (P, A), and the distances of
        the decomposed features to f_ho (P, A).
        """
        integrated = self.integrate(f_ho)
        decomposed = self.decompose(integrated if self.settings.order == "loop" else f_u)
        d_u = (f_u - integrated).float().square().mean(2).T
        d_ho = (f_ho - decomposed).float().square().mean(2).T
        return integrated, d_u, d_ho

    def distances(self, f_u: Tensor, f_ho: Tensor, allowed: Tensor) -> Tensor:
        """Return both distances of `transform` (2, P, A), for scoring.

        They are computed only where `allowed` (P, A), and are infinite elsewhere.
        """
        distances = f_u.new_full((2, *allowed.shape), torch.inf)
        wanted = allowed.T.nonzero()  # rows of (verb, pair), sorted by verb
        at_once = max(VALUES_AT_ONCE["cuda" if f_u.is_cuda else "cpu"] // f_u.shape[1], 1)
        for start in range(0, len(wanted), at_once):
            verbs, pairs = wanted[start : start + at_once].T
            counts = Counter(verbs.tolist())
            coherent = f_u[pairs]
            isolated = f_ho[pairs]
            integrated = self.integrate.by_verb(isolated, counts)
            source = integrated if self.settings.order == "loop" else coherent
            decomposed = self.decompose.by_verb(source, counts)
            distances[0, pairs, verbs] = coherent.sub_(integrated).square_().mean(1)
            distances[1, pairs, verbs] = isolated.sub_(decomposed).square_().mean(1)
        return distances

    def _pair_location(self, batch: Batch) -> Tensor:
        """Return the location feature (P, L) of each pair's two boxes together."""
        if self.categories:
            category = self.categories(self.object_categories(batch))
            return self.location(torch.cat([geometry.pair_features(batch), category], 1))
        relative = batch.box / batch.size.repeat(1, 2)
        human = relative[batch.human]
        target = relative[batch.target] * ~batch.alone[:, None]
        return self.location(torch.cat([human, target], 1))

    def _instance_location(self, batch: Batch) -> Tensor:
        """Return each instance's location feature (N, L / 2), which stands in for its appearance."""
        assert self.box_location and self.categories
        box = geometry.box_features(batch.box, batch.size)
        category = self.categories(batch.category)
        return self.box_location(torch.cat([box, category], 1))

    def _loss_weight(self, name: str) -> float:
        """Return a loss's weight in the current phase. A loss that is switched off has weight 0."""
        if name not in self.settings.losses:
            return 0.0
        if self.phase != AUTO_ENCODER and name in ("reconstruction", "classification"):
            return LOSS_WEIGHTS[name] * self.settings.auto_encoder
        return LOSS_WEIGHTS[name]

    def _auto_encoder_losses(
        self, batch: Batch, coherent: Tensor, f_u: Tensor
    ) -> dict[str, Tensor]:
        """Return the losses of predicting the coherent input, the verbs and interactiveness from f_u."""
        return {
            "reconstruction": functional.mse_loss(self.decoder(f_u), coherent.detach()),
            "classification": self._verb_loss(self.classifier(f_u), batch),
            "interactiveness": functional.binary_cross_entropy_with_logits(
                self.interactiveness(f_u)[:, 0], self.interacts(batch)
            ),
        }

    def _verb_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return the mean cross-entropy of logits (P, A), over the allowed verbs."""
        assert batch.labels is not None
        losses = functional.binary_cross_entropy_with_logits(
            logits, batch.labels.float(), pos_weight=self.positive_weight, reduction="none"
        )
        return masked_mean(losses, batch.allowed)

    def _validity_loss(self, distances: Tensor, batch: Batch) -> Tensor:
        """Return the cross-entropy of the scores exp(-distance) (P, A), plus the hinge if that is on."""
        assert batch.labels is not None
        log_score = -distances
        one_minus_score = -(-distances - 1e-6).expm1()
        loss = self._verb_loss(log_score - one_minus_score.log(), batch)
        if self.settings.hinge:
            loss = loss + masked_mean(hinge(distances, batch.labels, batch.allowed), batch.allowed)
        return loss

    def _isolated_loss(self, f_ho: Tensor) -> Tensor:
        """Penalise interactiveness in f_ho: a person and an object seen apart never interact."""
        logits = self.interactiveness(f_ho)[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, torch.zeros_like(logits))

    def _integrated_loss(self, integrated: Tensor, batch: Batch) -> Tensor:
        """Train an interacting pair to be interactive once integrated with its verbs, and no others."""
        assert batch.labels is not None
        logits = self.interactiveness(integrated)[..., 0].T
        labels = (batch.labels & self.interactive).float()
        losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return masked_mean(losses, batch.allowed & self.interacts(batch).bool()[:, None])
