"""The heads and regrouping against their literal forms, at the papers' sizes, on one thread."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Row, call, faster
from hoipipe.data.facts import hico_vocabulary
from hoipipe.models.devices import prepare
from hoipipe.models.heads.base import FEWEST_PACKED, build_head
from hoipipe.models.heads.batch import collate
from hoipipe.models.heads.sample import Inputs
from hoipipe.models.products import pack
from hoipipe.models.regrouping import Prior, regroup
from hoipipe.pipeline.data import Data
from hoipipe.settings.stages import Regroup
from hoipipe.stages.regroup import SOME
from tests.references import regrouping as literal
from tests.references.spatial import LiteralHead
from tests.scenes import random_example

HICO_TEST_IMAGES = 9658
REPEATS = 10


def _paper_head(recipe, channels, cells):
    """The head, and an image of 8 people by 20 objects, with a map of these `cells`."""
    prepare("cpu")
    head = build_head(
        Data().settings(recipe, {}).head, hico_vocabulary(), Inputs(channels, channels, True, 3)
    )
    example = random_example(np.random.default_rng(0), head.vocabulary, 8, 20, channels, cells)
    return head, collate([replace(example, pairs=example.pairs[example.pairs.object >= 8])])


@torch.no_grad()
def _spatial_scoring(head, batch) -> Iterator[Row]:
    """The second row leaves out what oneDNN gains, and shows the arithmetic that is saved."""
    literal, head = LiteralHead(head), head.frozen()
    torch.testing.assert_close(head(batch), literal(batch), atol=1e-2, rtol=1e-3)
    ours, per_pair = partial(head, batch), partial(literal, batch)
    yield faster(
        "spatial scoring, to the per-pair form", call(ours, REPEATS), call(per_pair, REPEATS), 6
    )
    pack(literal, FEWEST_PACKED)
    yield faster(
        "the same, with its weights packed too", call(ours, REPEATS), call(per_pair, REPEATS), 6
    )


def spatial(_scratch: Path) -> Iterator[Row]:
    head, batch = _paper_head("spatial-paper-hicodet", 256, (50, 67))  # an input of 800×1067
    yield from _spatial_scoring(deepcopy(head), batch)
    models = head, LiteralHead(head)

    def step(model, optimizer):
        optimizer.zero_grad()
        sum(logits.sigmoid().mean() for logits in model(batch)).backward()
        optimizer.step()

    steps = [partial(step, m, torch.optim.SGD(m.parameters(), 1e-6, 0.9)) for m in models]
    yield faster("spatial training step, to the per-pair form", *map(call, steps), 2)


def idn(_scratch: Path) -> Iterator[Row]:
    head, batch = _paper_head("idn-paper-hicodet", 512, (30, 40))  # 480×640, its native size
    head = head.frozen()

    def every_verb():
        return (-head.transform(*head.codes(batch))[2]).exp()

    with torch.inference_mode():
        torch.testing.assert_close(head.score(batch)["decomposition"], every_verb() * batch.allowed)
        unmasked = partial(head.score, replace(batch, allowed=torch.ones_like(batch.allowed)))
        every = min(call(every_verb, REPEATS), call(unmasked, REPEATS), key=attrgetter("seconds"))
        ours = call(partial(head.score, batch), REPEATS)
        yield faster("IDN scoring, to the faster way of scoring all 117 verbs", ours, every, 4)


def regrouping(_scratch: Path) -> Iterator[Row]:
    """About 55 pairs an image, in the groups of images that the stage takes at once."""
    random, settings = np.random.default_rng(0), Regroup(method="exclusive")
    groups = [
        literal.random_candidates(random, hico_vocabulary(), SOME, 9, 22)
        for _ in range(HICO_TEST_IMAGES // SOME + 1)
    ]
    scored = [(rows, random.random(len(rows)) ** 8) for rows in groups]
    prior = Prior(random.random(600) < 0.52, np.ones(600), np.ones(600))

    def ours():
        return [regroup(rows, scores, prior, settings) for rows, scores in scored]

    def loop():
        return [literal.greedy(rows, scores, prior.exclusive, 0.5) for rows, scores in scored]

    np.testing.assert_array_equal(np.concatenate(ours()), np.concatenate(loop()))
    yield faster(
        "exclusive regrouping at HICO-DET's size, to the loop", call(ours), call(loop, 1), 10
    )
