"""The training schedule: each phase's steps, batch size and learning rate, and the optimizer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from hoipipe.errors import HoipipeError
from hoipipe.models.heads.head import Head
from hoipipe.models.training.loader import BatchLoader, shuffled
from hoipipe.settings.stage_settings import TrainSettings

WARM_UP = 0.05  # the share of a phase over which AdamW's rate rises from 0
MOMENTUM = 0.9
FEWEST_STEPS = 300  # of an automatic schedule, however few the images


@dataclass(frozen=True)
class PhaseSchedule:
    """One phase of training, laid out in steps: the images and the learning rate of each."""

    name: str
    first: int  # its first step, counted from the start of training
    steps: int
    batch: int  # images per step
    images: int  # in the corpus
    rate: float  # before warm-up and decay
    settings: TrainSettings

    @property
    def end(self) -> int:
        """The first step after the phase."""
        return self.first + self.steps

    @property
    def steps_per_epoch(self) -> int:
        """The steps of one pass over the images."""
        return math.ceil(self.images / self.batch)

    def rate_at(self, step: int) -> float:
        """Return a step's rate. SGD's falls to a tenth at each drop; AdamW's follows a cosine."""
        if self.settings.optimizer == "sgd":
            drops_passed = sum(step >= drop for drop in self.settings.drops)
            return self.rate * 0.1**drops_passed
        done = (step - self.first + 0.5) / self.steps
        warm_up = min(done / WARM_UP, 1)
        return self.rate * warm_up * (1 + math.cos(math.pi * done)) / 2

    def requests(self, start: int) -> Iterator[tuple[list[int], list[int]]]:
        """Yield the images and the seed of each step from `start` on."""
        seed = self.settings.seed
        order = None
        for step in range(start, self.end):
            epoch, step_in_epoch = divmod(step - self.first, self.steps_per_epoch)
            if order is None or step_in_epoch == 0:
                order = shuffled(self.images, np.random.default_rng([seed, self.first, epoch, 1]))
            offset = step_in_epoch * self.batch
            yield order[offset : offset + self.batch].tolist(), [seed, step]


def _automatic_batch(images: int) -> int:
    """Return the power of two nearest to √images / 5, from 4 to 64."""
    exponent = round(math.log2(images**0.5 / 5))
    return int(np.clip(2**exponent, 4, 64))


def _automatic_epochs(head: Head, images: int, batch: int) -> int:
    """Return the epochs of the head's `schedule`, or more if `FEWEST_STEPS` needs them."""
    steps_per_epoch = math.ceil(images / batch)
    fewest = math.ceil(FEWEST_STEPS / steps_per_epoch)
    return max(round(head.schedule.on(images)), fewest)


def plan_phases(loader: BatchLoader) -> list[PhaseSchedule]:
    """Lay out the steps of each phase of training on the loader's images."""
    settings = loader.settings
    images = len(loader.corpus)
    batch = settings.batch or _automatic_batch(images)
    epochs = settings.epochs
    if epochs is None:
        epochs = _automatic_epochs(loader.head, images, batch)
    schedules = []
    first = 0
    for phase in loader.curriculum.phases():
        phase_batch = batch * phase.batch
        all_steps = settings.steps or epochs * math.ceil(images / phase_batch)
        schedule = PhaseSchedule(
            name=phase.name,
            first=first,
            steps=round(phase.epochs * all_steps),
            batch=phase_batch,
            images=images,
            rate=settings.rate * phase.rate,
            settings=settings,
        )
        schedules.append(schedule)
        first = schedule.end
    return schedules


def optimizer_for(head: Head, settings: TrainSettings) -> torch.optim.Optimizer:
    """Build SGD or AdamW for a head, with weight decay on its matrices, and none on biases and norms."""
    decayed = []
    undecayed = []
    for name, parameter in head.named_parameters():
        if parameter.dim() > 1 and "bias" not in name:
            decayed.append(parameter)
        else:
            undecayed.append(parameter)
    if not decayed and not undecayed:
        raise HoipipeError(f"{type(head).__name__} has no weights to train")
    groups = [
        {"params": decayed, "weight_decay": settings.weight_decay},
        {"params": undecayed, "weight_decay": 0.0},
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=settings.rate, momentum=MOMENTUM)
    return torch.optim.AdamW(groups, lr=settings.rate, fused=True)
