"""The head of "HOI Detection using Two-Direction Spatial Enhancement and Exclusive Object Prior"."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.skeleton import KEYPOINTS
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads import geometry
from hoipipe.models.heads.appearance import Appearance, drop_channels, union_crops
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.head import Head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.layers import masked_mean, mlp, zero_linear
from hoipipe.models.heads.spatial.directions import CELLS, Offsets, PartAppearance
from hoipipe.models.heads.spatial.pose_map import pose_maps
from hoipipe.models.roi_align import crop
from hoipipe.settings.head_settings import SpatialSettings

HOLISTIC_CELLS = 7
ATTENTION_WIDTH = 64
RESIZED_SIDES, FINEST_STRIDE = (800, 1333), 4  # the paper's coordinate map
RARE_LOGIT = -3.0


class Branch(nn.Module):
    """Two layers, on the sum of a linear map of each input that it has."""

    def __init__(self, sizes: dict[str, int], hidden: int, width: int) -> None:
        super().__init__()
        self.first = nn.ModuleDict({k: nn.Linear(n, hidden) for k, n in sizes.items() if n})
        self.second = mlp(hidden, width)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        summed = torch.stack([layer(inputs[name]) for name, layer in self.first.items()]).sum(0)
        output: Tensor = self.second(summed.relu())
        return output


class HumanToObject(nn.Module):
    """f^ho: the 17 body parts, weighted by attention, and the object; offsets are from its centre."""

    def __init__(self, settings: SpatialSettings, channels: int, posed: bool) -> None:
        super().__init__()
        hidden, parts = settings.part_width, KEYPOINTS * posed
        channels *= settings.part_appearance
        fan_in = (parts + 1) * CELLS**2 * (channels + 2)
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.parts = PartAppearance(parts, channels, hidden, fan_in) if channels and posed else None
        self.object = nn.Linear(CELLS**2 * channels, hidden, bias=False) if channels else None
        self.offsets = Offsets(parts + 1, hidden, fan_in) if settings.human_object else None
        self.second = mlp(hidden, hidden // 2)

    def forward(
        self,
        batch: Batch,
        crops: Tensor | None,
        part_crops: Tensor | None,
        attention: Tensor,
        unit: Tensor,
    ) -> Tensor:
        present, target = ~batch.alone[:, None], batch.box[batch.target]
        summed = self.bias.expand(len(target), -1)
        boxes, weights = target[:, None], present.to(target.dtype)
        if batch.body_box is not None and batch.body_valid is not None:
            attention = attention * batch.body_valid[batch.human]
            boxes = torch.cat([batch.body_box[batch.human], boxes], 1)
            weights = torch.cat([attention, weights], 1)
        if self.parts:
            summed = summed + self.parts(part_crops, batch.body_valid, batch.human, attention)
        if self.object and crops is not None:
            summed = summed + self.object(smaller(crops).flatten(1))[batch.target] * present
        if self.offsets:
            summed = summed + self.offsets(boxes, geometry.centre(target), unit, weights)
        output: Tensor = self.second(summed.relu())
        return output


class ObjectToHuman(nn.Module):
    """f^oh: the offsets of the object's R² parts and of the person, from the person's centre."""

    def __init__(self, grid: int, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))
        self.offsets = Offsets(grid**2 + 1, width, (grid**2 + 1) * 2 * CELLS**2)
        self.second = mlp(width, width)

    def forward(self, batch: Batch, unit: Tensor) -> Tensor:
        assert batch.part_box is not None and batch.part_valid is not None
        human = batch.box[batch.human]
        boxes = torch.cat([batch.part_box[batch.target], human[:, None]], 1)
        valid = functional.pad(
            batch.part_valid[batch.target] & ~batch.alone[:, None], (0, 1), value=1
        )
        summed = self.bias + self.offsets(boxes, geometry.centre(human), unit, valid)
        output: Tensor = self.second(summed.relu())
        return output


def smaller(crops: Tensor) -> Tensor:
    """(N, 7, 7, C) to (N, 5, 5, C), so that an instance is stored once."""
    whole = crops.new_tensor([[0, 0, 1, 1]])
    stacked = crop(crops.permute(1, 2, 0, 3).flatten(2), whole, CELLS, CELLS)[0]
    return stacked.unflatten(2, (len(crops), -1)).permute(2, 0, 1, 3)


class SpatialHead(Head):
    epoch_scale = 60
    by_vocabulary = ("categories", "actions", "probe")
    by_backbone = ("reduce", "human", "object", "union", "human_object", "probe")
    settings: SpatialSettings

    def __init__(
        self, settings: SpatialSettings, vocabulary: Vocabulary, inputs: InputSizes
    ) -> None:
        super().__init__(settings, vocabulary, inputs)
        width, actions = settings.width, len(vocabulary.actions)
        reduced = 0 < settings.channels < inputs.channels
        channels = settings.channels if reduced else inputs.channels
        self.reduce = nn.Linear(inputs.channels, channels, bias=False) if reduced else nn.Identity()
        extras = settings.extras or not channels
        self.categories = nn.Embedding(len(vocabulary.objects) + 1, width) if extras else None
        visual = {"crop": HOLISTIC_CELLS**2 * channels}
        self.human = Branch(visual | {"box": geometry.BOX_FEATURES * extras}, width, width)
        self.object = Branch(visual | {"category": width * extras}, width, width)
        related = {"box": geometry.PAIR_FEATURES * extras, "category": width * extras}
        self.union = Branch(visual | related, width, width)
        drawn = (2 + inputs.keypoints) * settings.pose_map**2
        self.pose = mlp(drawn, settings.pose_width, width)
        self.nothing = nn.Parameter(torch.zeros(width))  # f_o of "no object"

        local = settings.human_object or (settings.part_appearance and channels > 0)
        attends = local and settings.attention and inputs.keypoints
        self.attention = mlp(width, ATTENTION_WIDTH, KEYPOINTS, last=False) if attends else None
        self.human_object = HumanToObject(settings, channels, inputs.keypoints) if local else None
        self.object_human = ObjectToHuman(inputs.grid, width) if settings.object_human else None

        self.interactiveness = mlp(4 * width, width, 1, last=False)
        joined = (4 + settings.object_human) * width + local * (settings.part_width // 2)
        self.actions = mlp(joined, width, actions, last=False)
        nn.init.constant_(self.actions.get_parameter("2.bias"), RARE_LOGIT)
        pooled = settings.extras * (2 * inputs.channels + inputs.summary)
        self.probe = zero_linear(pooled, actions) if pooled else None

    def _dropped(self, values: Tensor) -> Tensor:
        return drop_channels(values, self.settings.dropout, self.training)

    def _unit(self, batch: Batch) -> Tensor:
        """(P, 1): the length, in pixels, that counts as 1 on a coordinate map."""
        if self.settings.offsets == "person":
            return geometry.extent(batch.box[batch.human]).amax(1, keepdim=True) / 2
        sides = batch.size[batch.human].sort(1).values
        return FINEST_STRIDE * (sides / sides.new_tensor(RESIZED_SIDES)).amax(1, keepdim=True)

    def _probe(self, batch: Batch, appearance: Appearance) -> Tensor:
        """A linear classifier on mean features, which needs few examples."""
        assert self.probe
        means, summary = appearance.pooled(), appearance.summary
        target = means[batch.target] * ~batch.alone[:, None]
        pooled = torch.cat([means[batch.human], target, summary[batch.image[batch.human]]], 1)
        pooled = functional.dropout(pooled, self.settings.dropout, self.training)
        logits: Tensor = self.probe(pooled) * (8 / pooled.shape[1] ** 0.5)
        return logits

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits of the actions (P, A) and of interactiveness (P,)."""
        instance, pair, crops, part_crops = {}, {}, None, None
        appearance = self.features(batch) if self.inputs.channels else None
        if appearance:
            reduced = appearance.projected(self.reduce)
            crops = self._dropped(reduced.instance_crops())
            maps = [self._dropped(values[None])[0] for values in reduced.maps]
            instance["crop"] = crops.flatten(1)
            pair["crop"] = union_crops(batch, maps, HOLISTIC_CELLS, HOLISTIC_CELLS, samples=2)
            if self.human_object and self.human_object.parts:
                part_crops = self._dropped(reduced.part_crops())
        if self.categories:
            instance["box"] = geometry.box_features(batch.box, batch.size)
            instance["category"] = self.categories(batch.category)
            pair["box"] = geometry.pair_features(batch)
            pair["category"] = self.categories(self.object_categories(batch))

        people = {name: values[batch.person] for name, values in instance.items()}
        f_h = self.human(people)[batch.person.cumsum(0)[batch.human] - 1]
        f_o = torch.where(batch.alone[:, None], self.nothing, self.object(instance)[batch.target])
        f_u = self.union(pair)
        f_s = self.pose(pose_maps(batch, self.settings.pose_map).flatten(1).to(f_u.dtype))
        features = [torch.cat([f_h, f_o, f_u, f_s], 1)]
        interactiveness = self.interactiveness(features[0])[:, 0]

        unit = self._unit(batch)
        if self.human_object:
            attention = self.attention(f_o).sigmoid() if self.attention else torch.ones_like(unit)
            features.append(self.human_object(batch, crops, part_crops, attention, unit))
        if self.object_human:
            features.append(self.object_human(batch, unit))
        actions = self.actions(torch.cat(features, 1))
        if self.probe and appearance:
            actions = actions + self._probe(batch, appearance)
        return actions, interactiveness

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.labels is not None
        actions, interactiveness = self(batch)
        entropy = functional.binary_cross_entropy_with_logits
        return {
            "action": masked_mean(
                entropy(actions, batch.labels.float(), reduction="none"), batch.allowed
            ),
            "interactiveness": self.settings.interactiveness
            * entropy(interactiveness, self.interacts(batch)),
        }
