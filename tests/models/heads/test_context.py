"""The context head's attention, and its start from a model of geometry."""

from dataclasses import replace

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import given

from hoipipe.models.heads import attention, layers
from hoipipe.models.heads.attention import Groups
from hoipipe.models.heads.collation import collate
from hoipipe.models.training.warm_start import load_matching_weights
from hoipipe.settings.head_settings import ContextSettings
from references.random_inputs import SMALL, random_example
from tests.helpers.heads import head_for, perturbed
from tests.helpers.strategies import seeds


@given(seeds)
def test_grouped_attention_equals_masked_attention(seed):
    torch.manual_seed(seed)
    keys, tokens = torch.randint(-2, 3, (9,)), torch.randn(9, 3, 2, 4)
    query, key, value = tokens.permute(1, 2, 0, 3)
    logits = (query @ key.transpose(1, 2) / 2).masked_fill(keys[:, None] != keys, -torch.inf)
    torch.testing.assert_close(
        Groups(keys).attend(tokens), (logits.softmax(2) @ value).transpose(0, 1).flatten(1)
    )


def test_a_context_head_started_from_a_geometry_model_scores_as_that_model():
    geometry, head = (
        perturbed(head_for(ContextSettings(), 0)),
        head_for(ContextSettings(), 4).eval(),
    )
    tensors = {name: values.numpy() for name, values in geometry.state_dict().items()}
    assert {"actions", "pairs"} <= set(load_matching_weights(head, tensors, SMALL))
    example = random_example(np.random.default_rng(0), SMALL, 2, 3, 4)
    blind = replace(example, sample=replace(example.sample, features={}))
    torch.testing.assert_close(head.score(collate([example])), geometry.score(collate([blind])))


@pytest.mark.parametrize("channels", [0, 4])
@given(seed=seeds)
@hypothesis.settings(max_examples=10)
def test_the_context_head_scores_alike_in_blocks(channels, seed):
    head, random = (
        perturbed(head_for(ContextSettings(object_human=True), channels)),
        np.random.default_rng(seed),
    )
    batch = collate(
        [random_example(random, SMALL, *random.integers(1, 6, 2), channels) for _ in range(3)]
    )
    expected = head.score(batch)
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            (layers, "ROWS_AT_ONCE"),
            (attention, "ROWS_AT_ONCE"),
            (attention, "PADDED_AT_ONCE"),
        ):
            patch.setattr(module, name, 12)
        for gradients in (False, True):
            with torch.set_grad_enabled(gradients):
                torch.testing.assert_close(head.score(batch), expected, atol=1e-5, rtol=1e-4)
