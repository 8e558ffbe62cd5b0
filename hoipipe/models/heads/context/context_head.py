"""The context head, which judges each pair beside its rivals.

Attention among instances and then among pairs, the focal loss and the power on detection scores
are ideas of UPT (Zhang, Campbell and Gould, 2022). Attention from pairs to the image, guided by
their boxes, is an idea of PViC (Zhang et al., 2023).
"""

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
from hoipipe.settings.head_settings import ContextSettings

RARE_LOGIT = -3.0
INTERACTIVENESS_WEIGHT = 0.1
# How fast appearance is learned: slowly in the tokens, which overfit, and fast in the linear probe.
TOKEN_GAIN, PROBE_GAIN = 1.0, 10.0


class ContextHead(Head):
    """Every layer that reads appearance starts silent, so a geometry model is a true start for it."""

    epoch_scale = 110
    sees_rivals = True
    by_vocabulary = ("categories", "actions", "probe")
    by_backbone = ("looks", "image", "probe")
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

    def _dropped(self, values: Tensor, gain: float) -> Tensor:
        """Dividing by the root of the width keeps a step's effect alike for every backbone."""
        dropped = functional.dropout(values, self.settings.dropout, self.training)
        return dropped * (gain / values.shape[1] ** 0.5)

    def _instances(self, batch: Batch, means: Tensor | None) -> Tensor:
        tokens: Tensor = self.categories(batch.category)
        tokens = tokens + self.boxes(geometry.box_features(batch.box, batch.size))
        if self.poses:
            tokens = tokens + self.poses(geometry.pose_features(batch))
        if self.looks and means is not None:
            tokens = tokens + self.looks(self._dropped(means, TOKEN_GAIN))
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

    def _probe(self, batch: Batch, means: Tensor, maps: list[Tensor]) -> Tensor:
        """A linear classifier on the person, the object, their union and the image."""
        assert self.probe
        channels, gain = self.inputs.channels, PROBE_GAIN
        human, target, union, whole = self.probe.weight.split(
            [channels] * 3 + [self.inputs.summary], 1
        )
        summary = self._dropped(self.appearance.summary(batch), gain) @ whole.T
        means, scale = self._dropped(means, gain), gain / channels**0.5
        logits = (means @ human.T + summary[batch.image])[batch.human]
        logits = logits + (means @ target.T)[batch.target] * ~batch.alone[:, None]
        return logits + scale * union_crops(batch, [values @ union.T for values in maps], 1, 1)

    def _logits(
        self, batch: Batch, pairs: Tensor, means: Tensor | None, maps: list[Tensor]
    ) -> Tensor:
        """(P, A + 1): those of the actions, then that of interactiveness."""
        if self.image:
            pairs = self.image(pairs, batch, maps)
        pairs = self.norm(pairs)
        actions = self.actions(pairs)
        if means is not None:
            actions = actions + self._probe(batch, means, maps)
        return torch.cat([actions, self.interactiveness(pairs)], 1)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits of the actions (P, A) and of interactiveness (P,)."""
        means = self.appearance.pooled(batch.crops) if batch.crops else None
        maps = [
            drop_channels(values[None], self.settings.dropout, self.training)[0]
            for values in self.appearance.maps(batch)
        ]
        pairs = self._pairs(batch, self._instances(batch, means))
        logits = in_blocks(
            lambda rows: self._logits(batch.pairs(rows), pairs[rows], means, maps), len(pairs)
        )
        return logits[:, :-1], logits[:, -1]

    def losses(self, batch: Batch, phase: str) -> dict[str, Tensor]:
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
