"""The context head, which scores each pair beside its rivals: those that share its person or object.

Attention among instances and then among pairs, the focal loss and the power on detection scores are
ideas of UPT (Zhang, Campbell and Gould, 2022). Attention from pairs to the image, guided by their boxes,
is an idea of PViC (Zhang et al., 2023).
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads import geometry
from hoipipe.models.heads.appearance import drop_channels, union_crops
from hoipipe.models.heads.attention import GroupedLayer, MapAttention, image_groups, rival_groups
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.head import AutomaticEpochs, Head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.layers import RARE_LOGIT, in_blocks, mlp, rows_where, zero_linear
from hoipipe.settings.head_settings import MAIN_FEATURES, ContextSettings

INTERACTIVENESS_WEIGHT = 0.1
# How fast appearance is learned: slowly in the tokens, which overfit, and fast in the linear probe.
TOKEN_GAIN = 1.0
PROBE_GAIN = 10.0


@dataclass(frozen=True)
class AppearanceInput:
    """A batch's appearance in one feature set, with the two layers that read that set."""

    means: Tensor  # (N, C): each instance's mean feature
    maps: list[Tensor]  # per image, (H, W, C)
    summary: Tensor  # (B, S)
    to_token: nn.Linear  # from an instance's mean feature to its token
    probe: nn.Linear  # from the person, object, union and summary to the actions


class ContextHead(Head):
    """A transformer that scores each pair beside its rivals: the pairs that share its person or object.

    Each instance becomes a token, and attends to the others of its image. Each pair's token is made from
    its two instances' tokens and their geometry; it attends to its rivals, and then to the image's map.
    A linear layer gives the logits, and a linear probe on mean features adds to those of the actions.

    Every layer that adds appearance starts at zero. So a head that starts from a model trained on
    geometry alone at first scores exactly as that model does.
    """

    Settings = ContextSettings
    schedule = AutomaticEpochs(on_few=19, on_some=9, on_many=18)
    sees_rivals = True
    by_backbone = ("looks", "image", "probe")
    by_more_backbones = ("more_looks", "more_probes")
    settings: ContextSettings

    def __init__(
        self, settings: ContextSettings, vocabulary: Vocabulary, inputs: InputSizes
    ) -> None:
        super().__init__(settings, vocabulary, inputs)
        width = settings.width
        channels = inputs.channels
        actions = len(vocabulary.actions)

        # An instance's token is the sum of its category, box, pose and appearance (`looks`).
        self.categories = nn.Embedding(len(vocabulary.objects) + 1, width)
        nn.init.normal_(self.categories.weight, std=0.3)
        self.boxes = mlp(geometry.BOX_FEATURES, width, width, last_relu=False)
        self.poses = None
        if inputs.keypoints:
            self.poses = mlp(geometry.POSE_FEATURES, width, width, last_relu=False)
        self.looks = zero_linear(channels, width) if channels else None
        self.instances = nn.ModuleList(GroupedLayer(width) for _ in range(settings.instance_layers))

        # A pair's token comes from its instances, in their roles of person and object, and its geometry.
        self.roles = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.relation = nn.Linear(geometry.PAIR_FEATURES, 2 * width)
        self.joints = nn.Linear(geometry.JOINT_FEATURES, 2 * width) if inputs.keypoints else None
        part_features = geometry.PART_FEATURES * inputs.grid**2
        self.parts = nn.Linear(part_features, 2 * width) if inputs.grid else None
        self.pair = mlp(2 * width, width, width, last_relu=False)
        self.pairs = nn.ModuleList(GroupedLayer(width) for _ in range(settings.pair_layers))
        self.image = None
        if channels and settings.image_attention:
            self.image = MapAttention(width, channels)

        # The classifiers.
        self.norm = nn.LayerNorm(width)
        self.actions = nn.Linear(width, actions)
        self.interactiveness = nn.Linear(width, 1)
        nn.init.constant_(self.actions.bias, RARE_LOGIT)
        self.probe = zero_linear(3 * channels + inputs.summary, actions) if channels else None

        # Each further feature set has its own `looks` and `probe`.
        more = inputs.more_features
        self.more_looks = nn.ModuleList(zero_linear(sizes.channels, width) for sizes in more)
        self.more_probes = nn.ModuleList(
            zero_linear(3 * sizes.channels + sizes.summary, actions) for sizes in more
        )

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        appearances = self._appearance_inputs(batch)
        instances = self._encode_instances(batch, appearances)
        pairs = self._encode_pairs(batch, instances)

        def classify(rows: slice) -> Tensor:
            return self._logits(batch.pairs(rows), pairs[rows], appearances)

        logits = in_blocks(classify, len(pairs))
        return logits[:, :-1], logits[:, -1]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the focal loss of the allowed actions, and the cross-entropy of interactiveness.

        Both are sums, divided by the number of positive labels, or of images if that is larger.
        """
        assert batch.labels is not None
        actions, interactiveness = self(batch)
        cross_entropy = functional.binary_cross_entropy_with_logits
        cells = rows_where(batch.allowed.flatten(), batch.totals.allowed)
        logits = actions.flatten()[cells].float()
        labels = batch.labels.flatten()[cells].float()
        error = (labels - logits.sigmoid()).abs().clamp(min=1e-6)
        focal = cross_entropy(logits, labels, reduction="none") * error**self.settings.focus
        per_pair = cross_entropy(interactiveness, self.interacts(batch), reduction="none")
        interactiveness_loss = (per_pair * batch.allowed.any(1)).sum()
        positives = labels.sum().clamp(min=len(batch.pair_counts))
        return {
            "action": focal.sum() / positives,
            "interactiveness": INTERACTIVENESS_WEIGHT * interactiveness_loss / positives,
        }

    def _appearance_inputs(self, batch: Batch) -> list[AppearanceInput]:
        """Return each feature set with its layers, the main one first. Empty with no backbone."""
        layers: list[tuple[str, Any, Any]] = []
        if self.looks and self.probe:
            layers.append((MAIN_FEATURES, self.looks, self.probe))
        more_names = [sizes.name for sizes in self.inputs.more_features]
        layers.extend(zip(more_names, self.more_looks, self.more_probes, strict=True))
        appearances = []
        for name, to_token, probe in layers:
            features = self.features(batch, name)
            maps = [
                drop_channels(values[None], self.settings.dropout, self.training)[0]
                for values in features.maps
            ]
            appearances.append(
                AppearanceInput(
                    means=features.pooled(),
                    maps=maps,
                    summary=features.summary,
                    to_token=to_token,
                    probe=probe,
                )
            )
        return appearances

    def _drop_and_scale(self, values: Tensor, gain: float) -> Tensor:
        """Apply dropout to features (rows, C), and multiply them by `gain` / √C.

        The root keeps a training step's effect alike for backbones of every width.
        """
        dropped = functional.dropout(values, self.settings.dropout, self.training)
        return dropped * (gain / values.shape[1] ** 0.5)

    def _encode_instances(self, batch: Batch, appearances: list[AppearanceInput]) -> Tensor:
        """Return the instances' tokens (N, width), after attention within each image."""
        tokens = self.categories(batch.category)
        tokens = tokens + self.boxes(geometry.box_features(batch.box, batch.size))
        if self.poses:
            tokens = tokens + self.poses(geometry.pose_features(batch))
        for appearance in appearances:
            tokens = tokens + appearance.to_token(
                self._drop_and_scale(appearance.means, TOKEN_GAIN)
            )
        same_image = image_groups(batch)
        for layer in self.instances:
            tokens = layer(tokens, [same_image])
        return tokens

    def _encode_pairs(self, batch: Batch, instances: Tensor) -> Tensor:
        """Turn the instances' tokens (N, width) into the pairs' (P, width), and attend among rivals."""

        def embed(rows: slice) -> Tensor:
            return self._embed_pairs(batch.pairs(rows), instances)

        tokens = in_blocks(embed, len(batch.human))
        rivals = rival_groups(batch, batch.totals)
        for layer in self.pairs:
            tokens = layer(tokens, rivals)
        return tokens

    def _embed_pairs(self, batch: Batch, instances: Tensor) -> Tensor:
        """Return the pairs' tokens (P, width) before attention, from the instances' (N, width)."""
        no_object = self.categories.weight[-1:]  # its token follows those of the instances
        as_human, as_object = self.roles(torch.cat([instances, no_object])).chunk(2, 1)
        target = batch.target.masked_fill(batch.alone, len(instances))
        summed = as_human.index_select(0, batch.human) + as_object.index_select(0, target)
        summed = summed + self.relation(geometry.pair_features(batch))
        if self.joints:
            summed = summed + self.joints(geometry.joints_to_object(batch))
        if self.parts:
            summed = summed + self.parts(geometry.parts_to_person(batch))
        return self.pair(summed.relu())

    def _logits(self, batch: Batch, pairs: Tensor, appearances: list[AppearanceInput]) -> Tensor:
        """Return logits (P, A + 1) of the pairs' tokens (P, width): actions, then interactiveness."""
        if self.image:
            pairs = self.image(pairs, batch, appearances[0].maps)
        pairs = self.norm(pairs)
        actions = self.actions(pairs)
        for appearance in appearances:
            actions = actions + self._probe(batch, appearance)
        return torch.cat([actions, self.interactiveness(pairs)], 1)

    def _probe(self, batch: Batch, appearance: AppearanceInput) -> Tensor:
        """Return the action logits (P, A) of a linear probe on the person, object, union box and image.

        Being linear, it is applied per instance, cell and image, and only summed per pair.
        """
        channels = appearance.means.shape[1]
        lengths = [channels, channels, channels, appearance.summary.shape[1]]
        on_human, on_object, on_union, on_image = appearance.probe.weight.split(lengths, 1)
        image_logits = self._drop_and_scale(appearance.summary, PROBE_GAIN) @ on_image.T
        means = self._drop_and_scale(appearance.means, PROBE_GAIN)
        logits = (means @ on_human.T + image_logits[batch.image])[batch.human]
        logits = logits + (means @ on_object.T)[batch.target] * ~batch.alone[:, None]
        logit_maps = [values @ on_union.T for values in appearance.maps]
        union_logits = union_crops(batch, logit_maps, rows=1, columns=1)
        return logits + PROBE_GAIN / channels**0.5 * union_logits
