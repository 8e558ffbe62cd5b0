"""The spatial head as the paper writes it: every feature is built and embedded once per pair."""

import copy

import torch
from torch import nn

from hoipipe.models.heads.appearance import union_crops
from hoipipe.models.heads.spatial.encodings import pose_maps
from hoipipe.models.heads.spatial.head import resample_to_part_size


def coordinate_crops(boxes, centres, unit):
    """(P, K, 2·5·5): the 5×5 crops of the coordinate map, less the centre."""
    steps = (torch.arange(5) + 0.5) / 5
    x = boxes[..., 0, None] + steps * (boxes[..., 2] - boxes[..., 0])[..., None]
    y = boxes[..., 1, None] + steps * (boxes[..., 3] - boxes[..., 1])[..., None]
    grid = torch.stack(torch.broadcast_tensors(x[..., None, :], y[..., None]), 2)
    return ((grid - centres[:, None, :, None, None]) / unit[..., None, None, None]).flatten(2)


def joined(parts, whole_object, offsets):
    """The first layer of f^ho as one matrix, from its three pieces or their gradients."""
    return torch.cat([torch.cat([parts, whole_object.T[None]]), offsets], 1).flatten(0, 1)


class LiteralHead(nn.Module):
    """For a head with all of the paper's parts and none of our additions."""

    def __init__(self, head):
        super().__init__()
        self.head = copy.deepcopy(head)
        local = self.head.human_object
        self.first = nn.Parameter(
            joined(local.parts.weight, local.object.weight, local.offsets.weight).detach()
        )
        local.parts = local.object = local.offsets = None

    def forward(self, batch):
        head, human, target = self.head, batch.box[batch.human], batch.box[batch.target]
        appearance = head.features(batch)
        crops, unit = appearance.instance_crops(), head._unit(batch)
        f_h = head.human({"crop": crops[batch.human].flatten(1)})
        f_o = head.object({"crop": crops[batch.target].flatten(1)})
        f_u = head.union({"crop": union_crops(batch, appearance.maps, 7, 7, samples=2)})
        f_s = head.pose(pose_maps(batch, head.settings.pose_map).flatten(1).to(f_u.dtype))
        holistic = torch.cat([f_h, f_o, f_u, f_s], 1)

        parts = crops.new_zeros(*batch.body_valid.shape, 25 * crops.shape[-1])
        parts[batch.body_valid] = appearance.part_crops().flatten(1)
        appearance = torch.cat(
            [parts[batch.human], resample_to_part_size(crops).flatten(1)[batch.target, None]], 1
        )
        boxes = torch.cat([batch.body_box[batch.human], target[:, None]], 1)
        offsets = coordinate_crops(boxes, (target[:, :2] + target[:, 2:]) / 2, unit)
        attention = head.attention(f_o).sigmoid() * batch.body_valid[batch.human]
        weights = torch.cat([attention, torch.ones_like(unit)], 1)[..., None]
        inputs = (weights * torch.cat([appearance, offsets], 2)).flatten(1)
        f_ho = head.human_object.second((inputs @ self.first + head.human_object.bias).relu())

        boxes = torch.cat([batch.part_box[batch.target], human[:, None]], 1)
        valid = torch.cat([batch.part_valid[batch.target], torch.ones_like(unit)], 1)[..., None]
        inputs = (valid * coordinate_crops(boxes, (human[:, :2] + human[:, 2:]) / 2, unit)).flatten(
            1
        )
        back = head.object_human
        f_oh = back.second((inputs @ back.offsets.weight.flatten(0, 1) + back.bias).relu())
        return head.actions(torch.cat([holistic, f_ho, f_oh], 1)), head.interactiveness(holistic)[
            :, 0
        ]
