"""How long, in what batches and how fast a head learns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from hoipipe.models.heads.head import Head
from hoipipe.models.training.loader import BatchLoader, shuffled
from hoipipe.settings.stage_settings import TrainSettings

WARM_UP = 0.05
MOMENTUM = 0.9
FEWEST_STEPS = 300  # of an automatic schedule, however few the images


@dataclass(frozen=True)
class PhaseSchedule:
    """A phase, laid out in steps. `first` counts from the start of training."""

    name: str
    first: int
    steps: int
    batch: int
    images: int
    rate: float
    settings: TrainSettings

    @property
    def per_epoch(self) -> int:
        return math.ceil(self.images / self.batch)

    def rate_at(self, step: int) -> float:
        if self.settings.optimizer == "sgd":
            return self.rate * 0.1 ** sum(step >= drop for drop in self.settings.drops)
        done = (step - self.first + 0.5) / self.steps
        return self.rate * min(done / WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2

    def requests(self, start: int) -> Iterator[tuple[list[int], list[int]]]:
        """The images and the seed of each step from `start` on."""
        order = None
        for step in range(start, self.first + self.steps):
            epoch, place = divmod(step - self.first, self.per_epoch)
            if order is None or not place:
                order = shuffled(
                    self.images, np.random.default_rng([self.settings.seed, self.first, epoch, 1])
                )
            yield (
                order[place * self.batch : (place + 1) * self.batch].tolist(),
                [self.settings.seed, step],
            )


def plan_phases(loader: BatchLoader) -> list[PhaseSchedule]:
    """The steps of each phase of training on the loader's images."""
    head = loader.head
    settings = loader.settings
    images = len(loader.corpus)
    batch = settings.batch or int(np.clip(2 ** round(math.log2(images**0.5 / 5)), 4, 64))
    epochs: float | None = settings.epochs
    if epochs is None:
        epochs = max(
            round(head.epoch_scale * images**-0.3),
            math.ceil(FEWEST_STEPS / math.ceil(images / batch)),
        )
    schedules, first = [], 0
    for phase in loader.curriculum.phases():
        size = batch * phase.batch
        steps = round(phase.epochs * (settings.steps or epochs * math.ceil(images / size)))
        schedules.append(
            PhaseSchedule(
                phase.name, first, steps, size, images, settings.rate * phase.rate, settings
            )
        )
        first += steps
    return schedules


def optimizer_for(head: Head, settings: TrainSettings) -> torch.optim.Optimizer:
    decays = {name: p.dim() > 1 and "bias" not in name for name, p in head.named_parameters()}
    groups = [
        {
            "params": [p for name, p in head.named_parameters() if decays[name] == decayed],
            "weight_decay": settings.weight_decay * decayed,
        }
        for decayed in (True, False)
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.rate, MOMENTUM)
    return torch.optim.AdamW(groups, settings.rate, fused=True)
