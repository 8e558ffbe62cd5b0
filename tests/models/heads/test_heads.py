from dataclasses import replace

import numpy as np
import pytest
import torch

from hoipipe.models.heads.collation import collate
from hoipipe.models.training.warm_start import load_matching_weights
from hoipipe.settings.head_settings import ContextSettings, IdnSettings, SpatialSettings
from references.random_inputs import SMALL, losses_by_phase, random_example
from tests.helpers.heads import head_for, perturbed

HEADS = [
    SpatialSettings(),
    IdnSettings(),
    IdnSettings(hinge=False, combine="sum", order="union", extras=False),
    ContextSettings(object_human=True),
]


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
    head, random = perturbed(head_for(settings, 4), 0.02), np.random.default_rng(0)
    examples = [
        random_example(random, SMALL, people, 4 - people, 4, (5, 3 + people))
        for people in (1, 3, 2)
    ]
    together, apart = head.score(collate(examples)), [head.score(collate([e])) for e in examples]
    for name, values in together.items():
        torch.testing.assert_close(values, torch.cat([scores[name] for scores in apart]))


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
    everything = set(load_matching_weights(head, tensors, SMALL, same_backbone=True))
    assert "appearance" in everything & reading
    assert kept in (loaded := set(load_matching_weights(head, tensors, SMALL, same_backbone=False)))
    assert loaded == everything - reading


def test_a_batch_moves_after_its_derived_values_were_read():
    batch = collate([random_example(np.random.default_rng(0), SMALL, 2, 3, 4)])
    assert len(batch.union) == len(batch.union_view)
    moved = batch.to("meta")
    assert {
        t.device.type for t in (moved.union, moved.box, moved.features["main"].maps[0].values)
    } == {"meta"}
