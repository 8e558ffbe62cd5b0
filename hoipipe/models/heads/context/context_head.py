"""The context head, which judges each pair beside its rivals.

Attention among instances and then among pairs, the focal loss and the power on detection scores
are ideas of UPT (Zhang, Campbell and Gould, 2022). Attention from pairs to the image, guided by
their boxes, is an idea of PViC (Zhang et al., 2023).
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads import geometry
from hoipipe.models.heads.appearance import drop_channels, union_crops
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.context.attention import GroupedLayer, Groups, MapAttention
from hoipipe.models.heads.context.blocks import in_blocks
from hoipipe.models.heads.head import Head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.layers import mlp, zero_linear
from hoipipe.settings.head_settings import MAIN_FEATURES, ContextSettings

RARE_LOGIT = -3.0
INTERACTIVENESS_WEIGHT = 0.1
# How fast appearance is learned: slowly in the tokens, which overfit, and fast in the linear probe.
TOKEN_GAIN, PROBE_GAIN = 1.0, 10.0


@dataclass(frozen=True)
class Reading:
    """A batch in one feature set, with the two layers that read that set."""

    means: Tensor  # (N, C): each instance's mean feature
    maps: list[Tensor]  # per image, (H, W, C)
    summary: Tensor  # (B, S)
    looks: nn.Linear  # from a mean to a token
    probe: nn.Linear  # from the person, object, union and summary to the actions


class ContextHead(Head):
    """Every layer that reads appearance starts silent, so a geometry model is a true start for it."""

    epoch_scale = 110
    sees_rivals = True
    by_vocabulary = ("categories", "actions", "probe", "more_probes")
    by_backbone = ("looks", "image", "probe")
    by_more_backbones = ("more_looks", "more_probes")
    settings: ContextSettings

    def __init__(
        self, settings: ContextSettings, vocabulary: Vocabulary, inputs: InputSizes
    ) -> None:
        super().__init__(settings, vocabulary, inputs)
        width, channels, actions = settings.width, inputs.channels, len(vocabulary.actions)
        self.categories = nn.Embedding(len(vocabulary.objects) + 1, width)
        nn.init.normal_(self.categories.weight, std=0.3)
        self.boxes = mlp(geometry.BOX_FEATURES, width, width, last=False)
        self.poses = (
            mlp(geometry.POSE_FEATURES, width, width, last=False) if inputs.keypoints else None
        )
        self.looks = zero_linear(channels, width) if channels else None
        self.instances = nn.ModuleList(GroupedLayer(width) for _ in range(settings.instance_layers))

        self.roles = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.relation = nn.Linear(geometry.PAIR_FEATURES, 2 * width)
        self.joints = nn.Linear(geometry.JOINT_FEATURES, 2 * width) if inputs.keypoints else None
        self.parts = (
            nn.Linear(geometry.PART_FEATURES * inputs.grid**2, 2 * width) if inputs.grid else None
        )
        self.pair = mlp(2 * width, width, width, last=False)
        self.pairs = nn.ModuleList(GroupedLayer(width) for _ in range(settings.pair_layers))
        self.image = (
            MapAttention(width, channels) if channels and settings.image_attention else None
        )

        self.norm = nn.LayerNorm(width)
        self.actions, self.interactiveness = nn.Linear(width, actions), nn.Linear(width, 1)
        nn.init.constant_(self.actions.bias, RARE_LOGIT)
        self.probe = zero_linear(3 * channels + inputs.summary, actions) if channels else None
        more = inputs.more_features
        self.more_looks = nn.ModuleList(zero_linear(sizes.channels, width) for sizes in more)
        self.more_probes = nn.ModuleList(
            zero_linear(3 * sizes.channels + sizes.summary, actions) for sizes in more
        )

    def _readings(self, batch: Batch) -> list[Reading]:
        """Each feature set with the layers that read it, the main one first."""
        names = [sizes.name for sizes in self.inputs.more_features]
        layers: list[tuple[str, Any, Any]] = list(
            zip(names, self.more_looks, self.more_probes, strict=True)
        )
        if self.looks and self.probe:
            layers.insert(0, (MAIN_FEATURES, self.looks, self.probe))
        readings = []
        for name, looks, probe in layers:
            appearance = self.features(batch, name)
            maps = [
                drop_channels(values[None], self.settings.dropout, self.training)[0]
                for values in appearance.maps
            ]
            readings.append(Reading(appearance.pooled(), maps, appearance.summary, looks, probe))
        return readings

    def _dropped(self, values: Tensor, gain: float) -> Tensor:
        """Dividing by the root of the width keeps a step's effect alike for every backbone."""
        dropped = functional.dropout(values, self.settings.dropout, self.training)
        return dropped * (gain / values.shape[1] ** 0.5)

    def _instances(self, batch: Batch, readings: list[Reading]) -> Tensor:
        tokens: Tensor = self.categories(batch.category)
        tokens = tokens + self.boxes(geometry.box_features(batch.box, batch.size))
        if self.poses:
            tokens = tokens + self.poses(geometry.pose_features(batch))
        for reading in readings:
            tokens = tokens + reading.looks(self._dropped(reading.means, TOKEN_GAIN))
        images = [Groups(batch.image)]
        for layer in self.instances:
            tokens = layer(tokens, images)
        return tokens

    def _pair_tokens(self, batch: Batch, instances: Tensor) -> Tensor:
        roles = self.roles(torch.cat([instances, self.categories.weight[-1:]]))
        as_human, as_object = roles.chunk(2, 1)
        target = batch.target.masked_fill(batch.alone, len(instances))
        summed = as_human.index_select(0, batch.human) + as_object.index_select(0, target)
        summed = summed + self.relation(geometry.pair_features(batch))
        if self.joints:
            summed = summed + self.joints(geometry.joints_to_object(batch))
        if self.parts:
            summed = summed + self.parts(geometry.parts_to_person(batch))
        tokens: Tensor = self.pair(summed.relu())
        return tokens

    def _pairs(self, batch: Batch, instances: Tensor) -> Tensor:
        tokens = in_blocks(
            lambda rows: self._pair_tokens(batch.pairs(rows), instances), len(batch.human)
        )
        # An image's "no object" candidates form one group, in which its people meet.
        claimed = torch.where(batch.alone, -1 - batch.image[batch.human], batch.target)
        rivals = [Groups(batch.human), Groups(claimed)]
        for layer in self.pairs:
            tokens = layer(tokens, rivals)
        return tokens

    def _probe(self, batch: Batch, reading: Reading) -> Tensor:
        """(P, A): a linear classifier on the person, the object, their union and the image."""
        channels = reading.means.shape[1]
        lengths = [channels, channels, channels, reading.summary.shape[1]]
        human, target, union, whole = reading.probe.weight.split(lengths, 1)
        summary = self._dropped(reading.summary, PROBE_GAIN) @ whole.T
        means = self._dropped(reading.means, PROBE_GAIN)
        logits = (means @ human.T + summary[batch.image])[batch.human]
        logits = logits + (means @ target.T)[batch.target] * ~batch.alone[:, None]
        unions = union_crops(batch, [values @ union.T for values in reading.maps], 1, 1)
        return logits + PROBE_GAIN / channels**0.5 * unions

    def _logits(self, batch: Batch, pairs: Tensor, readings: list[Reading]) -> Tensor:
        """(P, A + 1): those of the actions, then that of interactiveness."""
        if self.image:
            pairs = self.image(pairs, batch, readings[0].maps)
        pairs = self.norm(pairs)
        actions = self.actions(pairs)
        for reading in readings:
            actions = actions + self._probe(batch, reading)
        return torch.cat([actions, self.interactiveness(pairs)], 1)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits of the actions (P, A) and of interactiveness (P,)."""
        readings = self._readings(batch)
        pairs = self._pairs(batch, self._instances(batch, readings))
        logits = in_blocks(
            lambda rows: self._logits(batch.pairs(rows), pairs[rows], readings), len(pairs)
        )
        return logits[:, :-1], logits[:, -1]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.labels is not None
        actions, interactiveness = self(batch)
        logits, labels = actions[batch.allowed], batch.labels[batch.allowed].float()
        entropy = functional.binary_cross_entropy_with_logits
        miss = (labels - logits.sigmoid()).abs().clamp(min=1e-6)
        focal = entropy(logits, labels, reduction="none") * miss**self.settings.focus
        gate = entropy(interactiveness, self.interacts(batch), reduction="none")
        positives = labels.sum().clamp(min=len(batch.pair_counts))
        return {
            "action": focal.sum() / positives,
            "interactiveness": INTERACTIVENESS_WEIGHT
            * gate[batch.allowed.any(1)].sum()
            / positives,
        }
