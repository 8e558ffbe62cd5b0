"""The text head, which scores each pair against the embedding of a phrase."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.batch import Batch, BatchPhrases
from hoipipe.models.heads.head import AutomaticEpochs, Head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.text.appearance import (
    BackboneMeans,
    BackboneReader,
    CloseUpReader,
    PairCloseUps,
    mean_close_up,
)
from hoipipe.models.heads.text.network import PairNetwork, ScreenedPairs, screen_pairs
from hoipipe.settings.head_settings import TextSettings

SIMILARITY_SCALE = 20.0  # brings a close-up's cosine with a phrase to a spread of about 1
SCREENED_OUT = -30.0  # the logit of a pair that the screen pruned
INTERACTIVENESS_WEIGHT = 0.2
CLASS_WEIGHT = 0.5  # the loss weight of phrases that name an object too
# The loss weight of a verb-object combination that its dataset omits: seldom true, but never checked.
UNLISTED_WEIGHT = 0.3


@dataclass(frozen=True)
class MemberLogits:
    """The logits that the ensemble's M members give to a batch's Q screened pairs."""

    pairs: ScreenedPairs
    screens: Tensor  # (M, P) of all the pairs
    phrases: Tensor  # (M, Q, phrases)
    interactiveness: Tensor  # (M, Q)


class TextHead(Head):
    """An ensemble of the context head's transformers, whose vocabulary is an input and not a shape.

    Categories enter as the embeddings of their names, beside the detector's scores. A cheap screen
    prunes the pairs. The others attend to their rivals, and each token is scored against a vector made
    from the verb's phrase. The cosine similarity of that phrase to a close-up of the pair is added.

    Every layer that adds appearance starts at zero, and is left out for a batch that has no pixels.
    """

    Settings = TextSettings
    schedule = AutomaticEpochs(on_few=19, on_some=12, on_many=6)
    sees_rivals = True
    least_score = 1e-6
    stored_in_half = True
    by_backbone = ("backbone_readers",)
    by_more_backbones = ()
    by_vocabulary = (
        "admitted",
        "verb_embeddings",
        "object_embeddings",
        "agent_side",
        "had_no_object",
    )
    settings: TextSettings
    verb_embeddings: Tensor  # (A, D) of the actions that it scores
    object_embeddings: Tensor  # (O, D)
    agent_side: Tensor  # (A,)
    had_no_object: Tensor  # (1,) set with new verbs, if the trained ones had "no object" candidates
    close_up_mean: Tensor  # (D,); 0 until it has trained on close-ups

    def __init__(self, settings: TextSettings, vocabulary: Vocabulary, inputs: InputSizes) -> None:
        super().__init__(settings, vocabulary, inputs)
        members = range(settings.members)
        width = settings.width
        self.networks = nn.ModuleList(PairNetwork(settings, inputs.text) for _ in members)
        self.backbone_readers = nn.ModuleList(
            BackboneReader(width, inputs, settings.dropout) for _ in members if inputs.channels
        )
        self.close_up_readers = nn.ModuleList(
            CloseUpReader(width, inputs.text, settings.dropout) for _ in members if inputs.close_ups
        )
        self.register_buffer("verb_embeddings", torch.zeros(len(vocabulary.actions), inputs.text))
        self.register_buffer("object_embeddings", torch.zeros(len(vocabulary.objects), inputs.text))
        self.register_buffer("agent_side", torch.tensor(vocabulary.agent_side))
        self.register_buffer("had_no_object", torch.tensor([False]))
        self.register_buffer("close_up_mean", torch.zeros(inputs.text))

    def paired(self) -> Tensor:
        """Pair every category, as in training, so that rivals do not depend on the verbs asked for."""
        no_object = self.admitted[-1].any() | self.had_no_object
        return torch.cat([torch.ones_like(self.admitted[:-1, 0]), no_object])

    def prepare(self, batches: Iterable[Batch]) -> None:
        """Set `close_up_mean`, unless the starting model has set it."""
        if not self.close_up_mean.any() and (mean := mean_close_up(batches)) is not None:
            self.close_up_mean.copy_(mean)

    def _member_logits(
        self, batch: Batch, phrases: Tensor, agent_side: Tensor, objects: Tensor
    ) -> MemberLogits:
        """Score a batch against `phrases` (A, D). The members' mean screen chooses the pairs for all."""
        networks: list[PairNetwork] = list(self.networks)  # type: ignore[arg-type]
        readers: list[BackboneReader] = list(self.backbone_readers)  # type: ignore[arg-type]
        means = BackboneMeans.of(self.features(batch)) if batch.features else None
        roles = [
            network.encode_instances(
                batch, objects, readers[m].instance_term(means) if means else 0
            )
            for m, network in enumerate(networks)
        ]
        screens = torch.stack(
            [
                network.screen_logits(batch, member_roles)
                for network, member_roles in zip(networks, roles, strict=True)
            ]
        )
        pairs = screen_pairs(batch, screens.mean(0), self.settings.pairs)
        close_ups = (
            None if batch.close_up is None else PairCloseUps.of(pairs.batch, self.close_up_mean)
        )

        phrase_logits = []
        interactiveness = []
        for m, network in enumerate(networks):
            before, after = (
                self.close_up_readers[m](close_ups)
                if close_ups and self.inputs.close_ups
                else (0, 0)
            )
            tokens = network.encode_pairs(pairs.batch, roles[m], before) + after
            if means:
                tokens = tokens + readers[m].pair_term(pairs.batch, means)
            phrase_logits.append(network.phrase_logits(tokens, phrases, agent_side))
            interactiveness.append(network.interactiveness(tokens)[:, 0])
        logits = torch.stack(phrase_logits)
        if close_ups:
            similarity = close_ups.per_pair(close_ups.embeddings @ phrases.T)
            logits = logits + self.settings.likeness * SIMILARITY_SCALE * similarity
        return MemberLogits(pairs, screens, logits, torch.stack(interactiveness))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the members' mean logits of the actions (P, A) and of interactiveness (P,)."""
        members = self._member_logits(
            batch, self.verb_embeddings, self.agent_side, self.object_embeddings
        )

        def scatter_mean(logits: Tensor) -> Tensor:
            mean = logits.float().mean(0)
            every = mean.new_full((len(batch.human), *mean.shape[1:]), SCREENED_OUT)
            return every.index_copy(0, members.pairs.rows, mean)

        return scatter_mean(members.phrases), scatter_mean(members.interactiveness)

    def _targets(self, batch: Batch, phrases: BatchPhrases) -> tuple[Tensor, Tensor]:
        """Return the labels and the loss weights (Q, A + K) of the actions, and then of the classes."""
        assert batch.labels is not None
        category = batch.category[batch.target].masked_fill(batch.alone, len(phrases.objects))
        weights = batch.allowed * torch.where(phrases.admitted[category], 1, UNLISTED_WEIGHT)
        has_object = category[:, None] == phrases.class_object
        class_labels = batch.labels[:, phrases.class_action] & has_object
        class_weights = CLASS_WEIGHT * batch.allowed[:, phrases.class_action]
        labels = torch.cat([batch.labels, class_labels], 1)
        return labels.float(), torch.cat([weights, class_weights], 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return cross-entropies, taken per member: of the phrases, interactiveness and the screen.

        They are sums, divided by the number of positive labels, or of images if that is larger.
        """
        phrases = batch.phrases
        assert phrases and batch.labels is not None
        members = self._member_logits(
            batch,
            phrases=torch.cat([phrases.verbs, phrases.classes]),
            agent_side=functional.pad(phrases.agent_side, (0, len(phrases.classes))),
            objects=phrases.objects,
        )
        rows = members.pairs.rows
        interacts = (batch.labels & phrases.interactive).any(1).float()
        is_known = batch.allowed.any(1)
        positives = batch.labels.sum().clamp(min=len(batch.pair_counts))

        def loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
            total = functional.binary_cross_entropy_with_logits(
                logits.float(), labels.expand_as(logits), weights.float(), reduction="sum"
            )
            return total / (positives * len(logits))

        interactiveness = loss(members.interactiveness, interacts[rows], is_known[rows])
        return {
            "action": loss(members.phrases, *self._targets(members.pairs.batch, phrases)),
            "interactiveness": INTERACTIVENESS_WEIGHT * interactiveness,
            "screen": INTERACTIVENESS_WEIGHT * loss(members.screens, interacts, is_known),
        }
