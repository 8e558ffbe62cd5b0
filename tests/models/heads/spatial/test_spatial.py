import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import roi_align

from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.spatial.encodings import pose_maps
from hoipipe.models.heads.spatial.head import SpatialHead
from hoipipe.settings.head_settings import SpatialSettings
from references.random_inputs import random_example
from references.spatial import LiteralHead, coordinate_crops, joined
from tests.helpers.strategies import seeds

PLAIN = SpatialSettings(width=16, part_width=24, pose_width=16, channels=0, extras=False, dropout=0)


@settings(max_examples=20)
@given(seeds, st.sampled_from(["person", "cells"]))
def test_factorised_form_equals_the_literal_one(seed, offsets):
    torch.manual_seed(seed)
    random, vocabulary = np.random.default_rng(seed), vcoco_vocabulary()
    head = SpatialHead(PLAIN.changed(offsets=offsets), vocabulary, InputSizes(4, 4, True, 3))
    literal = LiteralHead(head)
    batch = collate(
        [random_example(random, vocabulary, people, 3, 4, alone=False) for people in (1, 3)]
    )
    outputs = [model(batch) for model in (head, literal)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    weights = torch.randn_like(outputs[0][0])
    for actions, interactiveness in outputs:
        ((actions * weights).sum() + interactiveness.sum()).backward()
    local = head.human_object
    ours = {
        "first": joined(
            local.parts.weight.grad, local.object.weight.grad, local.offsets.weight.grad
        )
    }
    ours |= {f"head.{name}": parameter.grad for name, parameter in head.named_parameters()}
    for name, parameter in literal.named_parameters():
        if parameter.grad is not None:
            torch.testing.assert_close(ours[name], parameter.grad, atol=1e-3, rtol=1e-3)
    assert literal.first.grad.abs().sum() > 0


def test_closed_form_offsets_are_crops_of_a_coordinate_map():
    ramp = torch.stack(torch.meshgrid(torch.arange(50.0), torch.arange(40.0), indexing="xy")) + 0.5
    boxes, centre = torch.tensor([[5.0, 7, 31, 18], [20.5, 3, 24, 37]]), torch.tensor([[12.0, 30]])
    expected = roi_align(
        (ramp - centre[0, :, None, None])[None], [boxes], 5, sampling_ratio=2, aligned=True
    )
    torch.testing.assert_close(
        coordinate_crops(boxes[None], centre, torch.ones(1, 1))[0], expected.flatten(1)
    )


def test_pose_map():
    example = random_example(np.random.default_rng(0), vcoco_vocabulary(), 1, 1, alone=False)
    instances = example.sample.instances
    instances.box[:] = [[0, 0, 32, 64], [48, 8, 64, 16]]
    instances.keypoints[:] = 0
    instances.keypoints[0, [5, 6, 7]] = [[4, 10, 1], [24, 10, 1], [4, 30, 1]]
    expected = np.zeros((3, 64, 64), np.float32)
    expected[0, 9:12, 3:26] = 8 * 0.05
    expected[0, 9:32, 3:6] = 9 * 0.05
    expected[1, :63, :32] = expected[2, 8:16, 48:63] = 1
    np.testing.assert_allclose(pose_maps(collate([example]), 64)[0], expected, atol=1e-6)


def test_mirroring_swaps_sides():
    example = random_example(np.random.default_rng(0), vcoco_vocabulary(), 2, 2, channels=3)
    plain, mirrored = collate([example]), collate([example], [True])
    torch.testing.assert_close(mirrored.box[:, 0], 640 - plain.box[:, 2])
    torch.testing.assert_close(mirrored.keypoints[:, 9, 0], 640 - plain.keypoints[:, 10, 0])
    assert torch.equal(mirrored.body_valid[:, 5], plain.body_valid[:, 6])
    assert torch.equal(mirrored.part_valid[:, 0], plain.part_valid[:, 2])
    assert torch.equal(
        mirrored.features["main"].crops.values, plain.features["main"].crops.values.flip(2)
    )


@pytest.mark.parametrize("off", ["human_object", "object_human", "part_appearance", "attention"])
def test_each_part_of_the_head_is_a_setting(off):
    def size(settings):
        return sum(
            p.numel()
            for p in SpatialHead(
                settings, vcoco_vocabulary(), InputSizes(4, 4, True, 3)
            ).parameters()
        )

    assert size(PLAIN.changed(**{off: False})) < size(PLAIN)
