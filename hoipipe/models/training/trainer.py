"""The training loop. It can stop after any step, and go on to the very same result."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import numpy as np
import torch

from hoipipe.errors import HoipipeError, StoppedError
from hoipipe.models.heads.batch import Batch
from hoipipe.models.training.loader import BatchLoader
from hoipipe.models.training.schedule import PhaseSchedule, optimizer_for, plan_phases
from hoipipe.progress import progress

Tensors = dict[str, np.ndarray]
LARGEST_GRADIENT = 5.0
# Checkpoints are at least this far apart, and take at most this share of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 2.0, 0.01
HELD_OUT_IMAGES = 256


@dataclass
class TrainingState:
    """How far training has come. `sums` are the losses of the epoch under way."""

    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)


class Trainer:
    """`save` stores a checkpoint. Setting `stop` makes it save one and raise `StoppedError`."""

    def __init__(
        self,
        loader: BatchLoader,
        held_out: BatchLoader,
        device: str,
        save: Callable[[Tensors, TrainingState], None],
        stop: Event,
    ) -> None:
        self.loader, self.held_out, self.device, self.save, self.stop = (
            loader,
            held_out,
            device,
            save,
            stop,
        )
        self.head = loader.head.to(device)
        self.optimizer = optimizer_for(self.head, loader.settings)
        self.position = TrainingState()
        self.due = 0.0

    def restore(self, tensors: Tensors, position: TrainingState) -> None:
        weights: dict[str, torch.Tensor] = {}
        moments = defaultdict[int, dict[str, torch.Tensor]](dict)
        for name, values in tensors.items():
            owner, _, key = name.partition("/")
            (weights if owner == "head" else moments[int(owner)])[key] = torch.tensor(values)
        self.head.load_state_dict(weights)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": dict(moments)})
        self.position = position

    def _checkpoint(self) -> None:
        began = time.monotonic()
        owners = {"head": self.head.state_dict(), **self.optimizer.state_dict()["state"]}
        named = {f"{owner}/{k}": v for owner, state in owners.items() for k, v in state.items()}
        self.save({name: values.cpu().numpy() for name, values in named.items()}, self.position)
        now = time.monotonic()
        self.due = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)

    def learn(self, batch: Batch, schedule: PhaseSchedule) -> dict[str, float]:
        """One step. Returns its losses."""
        step, settings = self.position.step, self.loader.settings
        seed = settings.seed * 1_000_003 + step
        (torch.manual_seed if self.device == "cuda" else torch.default_generator.manual_seed)(seed)
        terms = self.head.train().losses(batch.to(self.device))
        losses = torch.stack(list(terms.values()))
        self.optimizer.zero_grad()
        losses.sum().backward()
        norm = torch.nn.utils.get_total_norm(
            [p.grad for p in self.head.parameters() if p.grad is not None]
        )
        *values, size = torch.cat([losses.detach(), norm[None]]).tolist()
        if not math.isfinite(sum(values) + size):
            raise HoipipeError(
                f"the loss or its gradient is not finite at step {step}, so training has stopped. "
                f"The last good checkpoint is kept. Try a train.rate below {settings.rate:g}."
            )
        if size > LARGEST_GRADIENT:
            torch.nn.utils.clip_grads_with_norm_(self.head.parameters(), LARGEST_GRADIENT, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = schedule.rate_at(step)
        self.optimizer.step()
        return dict(zip(terms, values, strict=True))

    @torch.no_grad()
    def _end_epoch(self, schedule: PhaseSchedule) -> None:
        sums, self.position.sums = self.position.sums, {}
        batches = sums.pop("batches", 1)
        terms = {name: total / batches for name, total in sums.items()}
        held_out = [
            float(sum(self.head.eval().losses(batch.to(self.device)).values()))
            for batch in self.held_out.plain(schedule.batch, HELD_OUT_IMAGES)
        ]
        entry = {"phase": schedule.name, "step": self.position.step, "loss": sum(terms.values())}
        entry |= {"held_out": float(np.mean(held_out)) if held_out else None, "terms": terms}
        self.position.history.append(entry)

    def run(self) -> list[dict[str, Any]]:
        """Train to the end. Returns the losses, by epoch."""
        schedules = plan_phases(self.loader)
        position, total = self.position, sum(schedule.steps for schedule in schedules)
        with progress("train", total, "step", position.step) as bar:
            for schedule in (s for s in schedules if position.step < s.first + s.steps):
                self.loader.curriculum.begin(schedule.name)
                for batch in self.loader.ahead(schedule.requests(position.step)):
                    stopping = self.stop.is_set()
                    if stopping or time.monotonic() >= self.due:
                        self._checkpoint()
                    if stopping:
                        raise StoppedError(f"training is saved at step {position.step} of {total}")
                    if batch:
                        sums = Counter(position.sums)
                        sums.update(self.learn(batch, schedule) | {"batches": 1})
                        position.sums = dict(sums)
                    position.step += 1
                    done = position.step - schedule.first
                    if done % schedule.per_epoch == 0 or done == schedule.steps:
                        self._end_epoch(schedule)
                        bar.set_postfix(loss=position.history[-1]["loss"], refresh=False)
                    bar.update()
        self.head.eval()
        return position.history
