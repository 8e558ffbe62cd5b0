"""The head of "HOI Detection using Two-Direction Spatial Enhancement and Exclusive Object Prior"."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.features import INSTANCE_CELLS, PART_CELLS
from hoipipe.models.heads import geometry
from hoipipe.models.heads.appearance import Appearance, drop_channels, union_crops
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.head import AutomaticEpochs, Head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.layers import RARE_LOGIT, mlp, rows_where, zero_linear
from hoipipe.models.heads.spatial.encodings import Offsets, PartAppearance, pose_maps
from hoipipe.models.roi_align import crop
from hoipipe.models.runtime.tensors import upload
from hoipipe.settings.head_settings import SpatialSettings

ATTENTION_WIDTH = 64
# The paper's coordinate map has a cell every 4 pixels, of the image resized to fit these sides.
RESIZED_SIDES = (800, 1333)
FINEST_STRIDE = 4


@dataclass(frozen=True)
class Crops:
    """A batch's appearance crops, after channel reduction and dropout. With no backbone all are None."""

    instances: Tensor | None = None  # (N, 7, 7, C)
    unions: Tensor | None = None  # (P, 7 · 7 · C)
    body_parts: Tensor | None = None  # (V, 5, 5, C), only if f^ho reads them


class Branch(nn.Module):
    """A holistic branch: two layers, of which the first sums a linear map of each named input."""

    def __init__(self, sizes: dict[str, int], hidden: int, width: int) -> None:
        super().__init__()
        self.first = nn.ModuleDict({name: nn.Linear(size, hidden) for name, size in sizes.items()})
        self.second = mlp(hidden, width)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """Map inputs (rows, size), by name, to (rows, width). Inputs with no layer are ignored."""
        summed = torch.stack([layer(inputs[name]) for name, layer in self.first.items()]).sum(0)
        return self.second(summed.relu())


class HumanToObject(nn.Module):
    """f^ho of Eq. 3: the person's 17 body parts, weighted by attention, and the whole object.

    Each is described by its appearance, and by its offsets from the object's centre.
    """

    def __init__(self, settings: SpatialSettings, channels: int, keypoints: bool) -> None:
        super().__init__()
        hidden = settings.part_width
        parts = KEYPOINTS if keypoints else 0
        if not settings.part_appearance:
            channels = 0
        fan_in = (parts + 1) * PART_CELLS**2 * (channels + 2)
        # The next four are the pieces of one linear layer.
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.parts = PartAppearance(parts, channels, hidden, fan_in) if channels and parts else None
        self.object = nn.Linear(PART_CELLS**2 * channels, hidden, bias=False) if channels else None
        self.offsets = Offsets(parts + 1, hidden, fan_in) if settings.human_object else None
        self.second = mlp(hidden, hidden // 2)

    def forward(self, batch: Batch, crops: Crops, attention: Tensor, unit: Tensor) -> Tensor:
        """Return f^ho (P, part_width / 2). `unit` (P, 1) is the offsets' unit, in pixels.

        `attention` (P, 17) weighs the body parts. One of (P, 1) weighs them all alike.
        """
        has_object = ~batch.alone[:, None]
        target = batch.box[batch.target]
        boxes = target[:, None]
        weights = has_object.to(target.dtype)
        if batch.body_box is not None and batch.body_valid is not None:
            attention = attention * batch.body_valid[batch.human]
            boxes = torch.cat([batch.body_box[batch.human], boxes], 1)
            weights = torch.cat([attention, weights], 1)

        summed = self.bias.expand(len(target), -1)
        if self.parts:
            summed = summed + self.parts(crops.body_parts, batch, attention)
        if self.object and crops.instances is not None:
            as_object = self.object(resample_to_part_size(crops.instances).flatten(1))
            summed = summed + as_object[batch.target] * has_object
        if self.offsets:
            origin = geometry.centre(target)
            summed = summed + self.offsets(boxes, origin=origin, unit=unit, weights=weights)
        return self.second(summed.relu())


class ObjectToHuman(nn.Module):
    """f^oh of Eq. 3: the offsets of the object's R² parts and of the person, from the person's centre."""

    def __init__(self, grid: int, width: int) -> None:
        super().__init__()
        boxes = grid**2 + 1
        self.bias = nn.Parameter(torch.zeros(width))
        self.offsets = Offsets(boxes, width, fan_in=boxes * 2 * PART_CELLS**2)
        self.second = mlp(width, width)

    def forward(self, batch: Batch, unit: Tensor) -> Tensor:
        """Return f^oh (P, width). `unit` (P, 1) is the offsets' unit, in pixels."""
        assert batch.part_box is not None and batch.part_valid is not None
        human = batch.box[batch.human]
        boxes = torch.cat([batch.part_box[batch.target], human[:, None]], 1)
        valid_parts = batch.part_valid[batch.target] & ~batch.alone[:, None]
        valid = functional.pad(valid_parts, (0, 1), value=1)  # the person's box always counts
        origin = geometry.centre(human)
        summed = self.bias + self.offsets(boxes, origin=origin, unit=unit, weights=valid)
        return self.second(summed.relu())


def resample_to_part_size(crops: Tensor) -> Tensor:
    """Resample instance crops (N, 7, 7, C) to (N, 5, 5, C), so that only one size need be stored."""
    as_one_map = crops.permute(1, 2, 0, 3).flatten(2)  # (7, 7, N · C)
    whole_map = upload([[0, 0, 1, 1]], crops.device, torch.float32)
    resampled = crop(as_one_map, whole_map, rows=PART_CELLS, columns=PART_CELLS)[0]
    return resampled.unflatten(2, (len(crops), -1)).permute(2, 0, 1, 3)


class SpatialHead(Head):
    """The two-direction spatial head, which scores each pair by itself.

    Four holistic branches describe the person (f_h), the object (f_o), their union box (f_u) and their
    spatial-pose map (f_s), and together give interactiveness. Two local branches relate body parts to
    the object (f^ho), and object parts to the person (f^oh). All six give the actions.

    `extras` adds what the paper lacks: box features, the category, and a linear probe on mean features.
    With no backbone, the box features and the category are always on.
    """

    Settings = SpatialSettings
    schedule = AutomaticEpochs(on_few=10, on_some=12, on_many=12)
    by_more_backbones = ()
    by_backbone = ("reduce", "human", "object", "union", "human_object", "probe")
    settings: SpatialSettings

    def __init__(
        self, settings: SpatialSettings, vocabulary: Vocabulary, inputs: InputSizes
    ) -> None:
        super().__init__(settings, vocabulary, inputs)
        width = settings.width
        actions = len(vocabulary.actions)
        reduces = 0 < settings.channels < inputs.channels
        channels = settings.channels if reduces else inputs.channels
        self.reduce = nn.Linear(inputs.channels, channels, bias=False) if reduces else nn.Identity()

        # The holistic branches, each from the sizes of its inputs.
        extras = settings.extras or not channels
        self.categories = nn.Embedding(len(vocabulary.objects) + 1, width) if extras else None
        visual = {"crop": INSTANCE_CELLS**2 * channels} if channels else {}
        box = {"box": geometry.BOX_FEATURES} if extras else {}
        both_boxes = {"box": geometry.PAIR_FEATURES} if extras else {}
        category = {"category": width} if extras else {}
        self.human = Branch(visual | box, width, width)
        self.object = Branch(visual | category, width, width)
        self.union = Branch(visual | both_boxes | category, width, width)
        pose_channels = 3 if inputs.keypoints else 2
        self.pose = mlp(pose_channels * settings.pose_map**2, settings.pose_width, width)
        self.nothing = nn.Parameter(torch.zeros(width))  # f_o of "no object"

        # The two directions.
        has_f_ho = settings.human_object or (settings.part_appearance and channels > 0)
        attends = has_f_ho and settings.attention and inputs.keypoints
        self.attention = (
            mlp(width, ATTENTION_WIDTH, KEYPOINTS, last_relu=False) if attends else None
        )
        self.human_object = (
            HumanToObject(settings, channels, inputs.keypoints) if has_f_ho else None
        )
        self.object_human = ObjectToHuman(inputs.grid, width) if settings.object_human else None

        # The classifiers.
        holistic_width = 4 * width
        self.interactiveness = mlp(holistic_width, width, 1, last_relu=False)
        joined_width = holistic_width
        if self.human_object:
            joined_width += settings.part_width // 2
        if self.object_human:
            joined_width += width
        self.actions = mlp(joined_width, width, actions, last_relu=False)
        nn.init.constant_(self.actions.get_parameter("2.bias"), RARE_LOGIT)
        probe_width = 2 * inputs.channels + inputs.summary
        self.probe = zero_linear(probe_width, actions) if settings.extras and probe_width else None

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return logits of the actions (P, A) and interactiveness (P,): Eq. 4, before its sigmoids."""
        appearance = self.features(batch) if self.inputs.channels else None
        crops = self._crops(batch, appearance) if appearance else Crops()

        f_h, f_o, f_u, f_s = self._holistic(batch, crops)
        f_hol = torch.cat([f_h, f_o, f_u, f_s], 1)
        interactiveness = self.interactiveness(f_hol)[:, 0]

        features = [f_hol]
        unit = self._unit(batch)
        if self.human_object:
            attention = self.attention(f_o).sigmoid() if self.attention else torch.ones_like(unit)
            f_ho = self.human_object(batch, crops, attention, unit)
            features.append(f_ho)
        if self.object_human:
            f_oh = self.object_human(batch, unit)
            features.append(f_oh)

        actions = self.actions(torch.cat(features, 1))
        if self.probe and appearance:
            actions = actions + self._probe(batch, appearance)
        return actions, interactiveness

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return Eq. 5: the allowed actions' mean cross-entropy, and λ times that of interactiveness."""
        return self.cross_entropies(batch, self.settings.interactiveness)

    def _dropout(self, values: Tensor) -> Tensor:
        return drop_channels(values, self.settings.dropout, self.training)

    def _crops(self, batch: Batch, appearance: Appearance) -> Crops:
        reduced = appearance.projected(self.reduce)
        instances = self._dropout(reduced.instance_crops())
        maps = [self._dropout(values[None])[0] for values in reduced.maps]
        unions = union_crops(batch, maps, rows=INSTANCE_CELLS, columns=INSTANCE_CELLS, samples=2)
        body_parts = None
        if self.human_object and self.human_object.parts:
            body_parts = self._dropout(reduced.part_crops())
        return Crops(instances, unions, body_parts)

    def _holistic(self, batch: Batch, crops: Crops) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return f_h, f_o, f_u and f_s, each (P, width). The first two are computed per instance."""
        per_instance = {}
        per_pair = {}
        if crops.instances is not None and crops.unions is not None:
            per_instance["crop"] = crops.instances.flatten(1)
            per_pair["crop"] = crops.unions
        if self.categories:
            per_instance["box"] = geometry.box_features(batch.box, batch.size)
            per_instance["category"] = self.categories(batch.category)
            per_pair["box"] = geometry.pair_features(batch)
            per_pair["category"] = self.categories(self.object_categories(batch))

        people = rows_where(batch.person, batch.totals.people)
        per_person = {name: values[people] for name, values in per_instance.items()}
        row_among_people = batch.person.cumsum(0)[batch.human] - 1
        f_h = self.human(per_person)[row_among_people]
        f_o = self.object(per_instance)[batch.target]
        f_o = torch.where(batch.alone[:, None], self.nothing, f_o)
        f_u = self.union(per_pair)
        f_s = self.pose(pose_maps(batch, self.settings.pose_map).flatten(1).to(f_u.dtype))
        return f_h, f_o, f_u, f_s

    def _unit(self, batch: Batch) -> Tensor:
        """Return the length in pixels (P, 1) that counts as 1 on each pair's coordinate map."""
        if self.settings.offsets == "person":
            return geometry.extent(batch.box[batch.human]).amax(1, keepdim=True) / 2
        image_sides = batch.size[batch.human].sort(1).values
        shrinkage = (image_sides / upload(RESIZED_SIDES, image_sides.device)).amax(1, keepdim=True)
        return FINEST_STRIDE * shrinkage

    def _probe(self, batch: Batch, appearance: Appearance) -> Tensor:
        """Return action logits (P, A) of a linear probe on mean features, which needs few examples."""
        assert self.probe
        means = appearance.pooled()
        human = means[batch.human]
        target = means[batch.target] * ~batch.alone[:, None]
        whole_image = appearance.summary[batch.image[batch.human]]
        pooled = torch.cat([human, target, whole_image], 1)
        pooled = functional.dropout(pooled, self.settings.dropout, self.training)
        return self.probe(pooled) * (8 / pooled.shape[1] ** 0.5)
