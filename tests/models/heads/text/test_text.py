from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import build_head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.text.network import SPARE_PAIRS, best_pairs
from hoipipe.settings.head_settings import TextSettings
from references.random_inputs import SMALL, as_text_batch, random_example
from tests.helpers.heads import perturbed

WIDTH = 12


def text_head(batch, channels=4, **settings):
    torch.manual_seed(0)
    sizes = InputSizes(channels, channels, text=WIDTH, close_ups=True)
    head = build_head(TextSettings(width=16, **settings), SMALL, sizes)
    head.verb_embeddings, head.object_embeddings = batch.phrases.verbs, batch.phrases.objects
    return head


def batch_of(*people, channels=4):
    random = np.random.default_rng(0)
    examples = [random_example(random, SMALL, count, 4, channels) for count in people]
    return examples, as_text_batch(random, examples, WIDTH)


@given(st.integers(0, 99), st.integers(1, 3))
def test_the_screen_keeps_each_images_best_pairs(seed, per_instance):
    random = np.random.default_rng(seed)
    batch = collate([random_example(random, SMALL, *random.integers(1, 9, 2)) for _ in range(3)])
    logits = torch.tensor(random.integers(5, size=len(batch.human))).float()
    expected = []
    for image, instances in enumerate(batch.instance_counts):
        rows = [row for row, human in enumerate(batch.human) if batch.image[human] == image]
        rows.sort(key=lambda row: -np.inf if batch.alone[row] else -logits[row])
        expected.append(sorted(rows[: SPARE_PAIRS + per_instance * instances]))
    rows, counts = best_pairs(batch, logits, per_instance)
    assert [part.tolist() for part in rows.split(counts)] == expected


def test_scores_depend_neither_on_other_images_nor_on_other_verbs():
    examples, batch = batch_of(1, 6, 2)
    head = perturbed(text_head(batch, members=2, pairs=1))
    together = head.score(batch)["verb_score"]
    assert 0 < (together.amax(1) < head.least_score).sum() < len(together)
    random = np.random.default_rng(0)
    apart = [head.score(as_text_batch(random, [one], WIDTH))["verb_score"] for one in examples]
    torch.testing.assert_close(together, torch.cat(apart))
    head.verb_embeddings, head.agent_side = head.verb_embeddings[[2, 0]], head.agent_side[:2]
    torch.testing.assert_close(head(batch)[0].sigmoid(), together[:, [2, 0]])


def test_members_average_their_logits():
    _, batch = batch_of(2)
    both, logits = perturbed(text_head(batch, members=2)), []
    for member in "01":
        one = text_head(batch).eval()
        weights = both.state_dict()
        one.load_state_dict(
            {name: weights[name.replace("s.0.", f"s.{member}.", 1)] for name in one.state_dict()}
        )
        logits.append(one(batch)[0])
    torch.testing.assert_close(both(batch)[0], sum(logits) / 2)


def test_appearance_starts_at_nothing_but_for_the_likeness():
    _, batch = batch_of(2)
    blind = replace(batch, features={}, window=None, close_up=None)
    head = text_head(batch, likeness=0).eval()
    torch.testing.assert_close(head(batch), head(blind))
    head = text_head(batch, likeness=1).eval()
    alike = replace(batch, close_up=batch.phrases.verbs[1].expand_as(batch.close_up))
    gain = head(alike)[0] - head(blind)[0]
    assert (gain.argmax(1) == 1).all()


def test_what_is_not_allowed_gives_no_gradient():
    _, batch = batch_of(2, 3)
    batch.allowed[:, 1] = False
    batch.labels[:, 1] = False
    batch.phrases.verbs.requires_grad_()
    sum(text_head(batch).losses(batch).values()).backward()
    assert batch.phrases.verbs.grad.any(1).tolist() == [True, False, True, True]


@pytest.mark.parametrize("channels", [0, 4])
def test_odd_batches_have_finite_gradients(channels):
    (example,), batch = batch_of(2, channels=channels)
    head, pairs = text_head(batch, channels), example.pairs
    for case in (pairs[:1], pairs[pairs.object < 0], replace(pairs, labels=0 * pairs.labels > 0)):
        odd = as_text_batch(np.random.default_rng(0), [replace(example, pairs=case)], WIDTH)
        sum(head.losses(odd).values()).backward()
        assert all(p.grad.isfinite().all() for p in head.parameters() if p.grad is not None)
