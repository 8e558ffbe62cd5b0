from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.idn import network, substitutes
from hoipipe.models.heads.idn.head import IdnHead
from hoipipe.models.heads.idn.network import Bank, hinge
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.head_settings import IdnSettings
from references.random_inputs import random_example
from tests.helpers.strategies import seeds


def test_parameter_count_at_the_papers_sizes():
    settings = layered_settings(ChosenSplits(), "idn-paper-hicodet", {}).head
    with torch.device("meta"):
        head = IdnHead(settings, hico_vocabulary(), InputSizes(channels=512))
    assert sum(parameter.numel() for parameter in head.parameters()) == 292_152_182


@given(seeds, st.booleans())
def test_a_bank_equals_a_loop_over_verbs(seed, per_verb):
    torch.manual_seed(seed)
    bank = Bank(4, 6, 5)
    for parameter in bank.parameters():
        torch.nn.init.normal_(parameter)
    inputs = torch.randn(4, 3, 6) if per_verb else torch.randn(3, 6)
    hidden = torch.stack(
        [(inputs[v] if per_verb else inputs) @ bank.first[v] + bank.first_bias[v] for v in range(4)]
    )
    normed = (hidden - hidden.mean((0, 1))) / (hidden.var((0, 1), correction=0) + 1e-5).sqrt()
    hidden = (normed * bank.norm.weight + bank.norm.bias).relu()
    expected = torch.stack([hidden[v] @ bank.second[v] + bank.second_bias[v] for v in range(4)])
    torch.testing.assert_close(bank(inputs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("order", ["loop", "union"])
@given(seeds, st.integers(1, 60), st.sampled_from([0, 0.1, 1]))
def test_scoring_admitted_verbs_equals_scoring_all(order, seed, rows_at_once, share):
    torch.manual_seed(seed)
    head = IdnHead(IdnSettings(order=order), hico_vocabulary(), InputSizes(4, 4)).eval()
    for bank in (head.integrate, head.decompose):
        for values in (*bank.parameters(), bank.norm.running_mean):
            torch.nn.init.normal_(values, std=0.1)
    batch = collate([random_example(np.random.default_rng(seed), hico_vocabulary(), 2, 4, 4)])
    batch = replace(batch, allowed=torch.rand(batch.allowed.shape) < share)
    with torch.inference_mode(), pytest.MonkeyPatch.context() as patch:
        patch.setitem(network.VALUES_AT_ONCE, "cpu", rows_at_once * head.settings.code)
        pairs = head.pair_inputs(batch)
        _, *distances = head.transform(*head.encode(pairs.coherent, head.isolated(pairs)))
        scores = head.score(batch)
    for name, distance in zip(("integration", "decomposition"), distances, strict=True):
        torch.testing.assert_close(scores[name], (-distance).exp() * batch.allowed)


@given(seeds)
def test_hinge_equals_its_definition(seed):
    torch.manual_seed(seed)
    distances, allowed = torch.rand(5, 4), torch.rand(5, 4) < 0.8
    labels, expected = allowed & (torch.rand(5, 4) < 0.3), torch.zeros(5, 4)
    for pair, verb in allowed.nonzero():
        others = distances[allowed[:, verb] & (labels[:, verb] != labels[pair, verb]), verb]
        if len(others):
            distance = distances[pair, verb]
            expected[pair, verb] = max(
                0, distance - others.min() if labels[pair, verb] else others.max() - distance
            )
    torch.testing.assert_close(hinge(distances, labels, allowed), expected)


def pose_distance(a, b):
    def aligned(pose):
        points = pose[:, :2] - (pose[11, :2] + pose[12, :2]) / 2
        return points / np.hypot(*points[0])

    if not (a[[0, 11, 12], 2].all() and b[[0, 11, 12], 2].all()):
        return np.inf
    return np.hypot(*(aligned(a) - aligned(b)).T)[a[:, 2] * b[:, 2] > 0].mean()


@given(seeds)
def test_pools_equal_a_search_of_all_pairs(seed):
    random, count = np.random.default_rng(seed), 16
    images, kinds, ratios = (
        random.integers(8, size=count),
        random.integers(2, size=count),
        random.normal(size=count),
    )
    poses = np.concatenate([random.random((count, 17, 2)), random.random((count, 17, 1)) < 0.9], 2)
    groups = [random.choice(count, 9, replace=False).tolist() for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(substitutes, "DISTANCES_AT_ONCE", 20)
        people = substitutes.similar_people(poses, images, groups, 5)
    objects = substitutes.similar_objects(kinds, ratios, images, 5)
    for row in range(count):
        others = [other for other in range(count) if images[other] != images[row]]
        akin = [
            (pose_distance(poses[row], poses[o]), o)
            for o in others
            if any({row, o} <= set(g) for g in groups)
        ]
        assert people[row] == [other for distance, other in sorted(akin) if distance < np.inf][:5]
        alike = sorted((abs(ratios[o] - ratios[row]), o) for o in others if kinds[o] == kinds[row])
        assert objects[row] == [other for _, other in alike[:5]]
