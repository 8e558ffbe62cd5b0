"""The heads and regrouping against their literal forms, at the papers' sizes, on one thread."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Row, call, faster
from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import build_head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.regrouping import Prior, regroup
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.regroup import IMAGES_AT_ONCE
from references import regrouping as literal
from references.random_inputs import random_example
from references.spatial import LiteralHead

HICO_TEST_IMAGES = 9658


def _paper_head(recipe, channels, cells):
    """The head, and an image of 8 people by 20 objects, with a map of these `cells`."""
    prepare_process("cpu")
    head = build_head(
        layered_settings(ChosenSplits(), recipe, {}).head,
        hico_vocabulary(),
        InputSizes(channels, channels, True, 3),
    )
    example = random_example(np.random.default_rng(0), head.vocabulary, 8, 20, channels, cells)
    return head, collate([replace(example, pairs=example.pairs[example.pairs.object >= 8])])


def spatial(_scratch: Path) -> Iterator[Row]:
    head, batch = _paper_head("spatial-paper-hicodet", 256, (50, 67))  # an input of 800×1067
    models = head, LiteralHead(head)

    def step(model, optimizer):
        optimizer.zero_grad()
        sum(logits.sigmoid().mean() for logits in model(batch)).backward()
        optimizer.step()

    steps = [partial(step, m, torch.optim.SGD(m.parameters(), 1e-6, 0.9)) for m in models]
    yield faster("spatial training step, to the per-pair form", *map(call, steps), 2)


def regrouping(_scratch: Path) -> Iterator[Row]:
    """About 55 pairs an image, in the groups of images that the stage takes at once."""
    random, settings = np.random.default_rng(0), RegroupSettings(method="exclusive")
    groups = [
        literal.random_candidates(random, hico_vocabulary(), IMAGES_AT_ONCE, 9, 22)
        for _ in range(HICO_TEST_IMAGES // IMAGES_AT_ONCE + 1)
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
