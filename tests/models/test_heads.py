from dataclasses import replace

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.context import attention, blocks
from hoipipe.models.heads.context.attention import Groups
from hoipipe.models.heads.head import build_head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.training.warm_start import load_fitting
from hoipipe.settings.head_settings import ContextSettings, IdnSettings, SpatialSettings
from references.random_inputs import SMALL, losses_by_phase, random_example

HEADS = [
    SpatialSettings(),
    IdnSettings(),
    IdnSettings(hinge=False, combine="sum", order="union", extras=False),
    ContextSettings(object_human=True),
]


def head_for(settings, channels):
    torch.manual_seed(0)
    return build_head(settings, SMALL, InputSizes(channels, channels, True, 3))


@pytest.mark.parametrize("channels", [0, 4])
@pytest.mark.parametrize("settings", HEADS)
def test_odd_batches_have_finite_losses_and_gradients(settings, channels):
    head, example = (
        head_for(settings, channels),
        random_example(np.random.default_rng(0), SMALL, 2, 3, channels),
    )
    pairs = example.pairs
    one_verb = pairs.allowed & (np.arange(len(SMALL.actions)) == 0)
    cases = [
        pairs[:1],
        pairs[pairs.object < 0][:1],
        replace(pairs, labels=0 * pairs.labels > 0),
        replace(pairs, labels=one_verb, allowed=one_verb),
    ]
    for case in cases:
        for losses in losses_by_phase(head, collate([replace(example, pairs=case).pruned()])):
            head.zero_grad()
            sum(losses.values()).backward()
            assert all(0 <= loss < torch.inf for loss in losses.values())
            assert all(p.grad.isfinite().all() for p in head.parameters() if p.grad is not None)


@pytest.mark.parametrize("settings", HEADS)
def test_scores_do_not_depend_on_the_rest_of_the_batch(settings):
    head, random = head_for(settings, 4).eval(), np.random.default_rng(0)
    for parameter in head.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    examples = [
        random_example(random, SMALL, people, 4 - people, 4, (5, 3 + people))
        for people in (1, 3, 2)
    ]
    together, apart = head.score(collate(examples)), [head.score(collate([e])) for e in examples]
    for name, values in together.items():
        torch.testing.assert_close(values, torch.cat([scores[name] for scores in apart]))


@given(st.integers(0, 10**6))
def test_grouped_attention_equals_masked_attention(seed):
    torch.manual_seed(seed)
    keys, tokens = torch.randint(-2, 3, (9,)), torch.randn(9, 3, 2, 4)
    query, key, value = tokens.permute(1, 2, 0, 3)
    logits = (query @ key.transpose(1, 2) / 2).masked_fill(keys[:, None] != keys, -torch.inf)
    torch.testing.assert_close(
        Groups(keys).attend(tokens), (logits.softmax(2) @ value).transpose(0, 1).flatten(1)
    )


def test_a_context_head_started_from_a_geometry_model_scores_as_that_model():
    geometry, head = head_for(ContextSettings(), 0).eval(), head_for(ContextSettings(), 4).eval()
    for parameter in geometry.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    tensors = {name: values.numpy() for name, values in geometry.state_dict().items()}
    assert "actions" not in load_fitting(head, tensors, same_vocabulary=False)
    assert {"actions", "pairs"} <= set(load_fitting(head, tensors, same_vocabulary=True))
    example = random_example(np.random.default_rng(0), SMALL, 2, 3, 4)
    blind = replace(example, sample=replace(example.sample, features={}))
    torch.testing.assert_close(head.score(collate([example])), geometry.score(collate([blind])))


@pytest.mark.parametrize(
    ("settings", "kept"),
    [(SpatialSettings(), "pose"), (IdnSettings(), "location"), (ContextSettings(), "pairs")],
)
def test_nothing_that_read_another_backbone_is_loaded(settings, kept):
    """What reads appearance is what changes shape with the channels, or is there only with them."""
    blind, wider, head = (head_for(settings, channels) for channels in (0, 48, 40))
    tensors = {name: values.numpy() for name, values in head.state_dict().items()}
    shapes = [{name: v.shape for name, v in other.state_dict().items()} for other in (blind, wider)]
    reading = {
        n.partition(".")[0] for n, v in tensors.items() if any(s.get(n) != v.shape for s in shapes)
    }
    everything = set(load_fitting(head, tensors, True, same_backbone=True))
    assert "appearance" in everything & reading
    assert kept in (loaded := set(load_fitting(head, tensors, True, same_backbone=False)))
    assert loaded == everything - reading


def test_a_batch_moves_after_its_derived_values_were_read():
    batch = collate([random_example(np.random.default_rng(0), SMALL, 2, 3, 4)])
    assert len(batch.union) == len(batch.union_views[0])
    moved = batch.to("meta")
    assert {
        t.device.type for t in (moved.union, moved.box, moved.features["main"].maps[0].values)
    } == {"meta"}


@pytest.mark.parametrize("channels", [0, 4])
@given(seed=st.integers(0, 10**6))
@hypothesis.settings(max_examples=10)
def test_the_context_head_scores_alike_in_blocks(channels, seed):
    head, random = (
        head_for(ContextSettings(object_human=True), channels).eval(),
        np.random.default_rng(seed),
    )
    for parameter in head.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    batch = collate(
        [random_example(random, SMALL, *random.integers(1, 6, 2), channels) for _ in range(3)]
    )
    expected = head.score(batch)
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            (blocks, "ROWS_AT_ONCE"),
            (attention, "ROWS_AT_ONCE"),
            (attention, "PADDED_AT_ONCE"),
        ):
            patch.setattr(module, name, 12)
        for gradients in (False, True):
            with torch.set_grad_enabled(gradients):
                torch.testing.assert_close(head.score(batch), expected, atol=1e-5, rtol=1e-4)
