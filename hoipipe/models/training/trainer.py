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
from hoipipe.models.training.feed import Feed
from hoipipe.models.training.schedule import Stretch, optimizer_for, plan
from hoipipe.progress import progress

Tensors = dict[str, np.ndarray]
LARGEST_GRADIENT = 5.0
# Checkpoints are at least this far apart, and take at most this share of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 2.0, 0.01
HELD_OUT_IMAGES = 256


@dataclass
class Position:
    """How far training has come. `sums` are the losses of the epoch under way."""

    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)


class Trainer:
    """`save` stores a checkpoint. Setting `stop` makes it save one and raise `StoppedError`."""

    def __init__(
        self,
        feed: Feed,
        held_out: Feed,
        device: str,
        save: Callable[[Tensors, Position], None],
        stop: Event,
    ) -> None:
        self.feed, self.held_out, self.device, self.save, self.stop = (
            feed,
            held_out,
            device,
            save,
            stop,
        )
        self.head = feed.head.to(device)
        self.optimizer = optimizer_for(self.head, feed.rules)
        self.position = Position()
        self.due = 0.0

    def restore(self, tensors: Tensors, position: Position) -> None:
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

    def learn(self, batch: Batch, stretch: Stretch) -> dict[str, float]:
        """One step. Returns its losses."""
        step, rules = self.position.step, self.feed.rules
        seed = rules.seed * 1_000_003 + step
        (torch.manual_seed if self.device == "cuda" else torch.default_generator.manual_seed)(seed)
        terms = self.head.train().losses(batch.to(self.device), stretch.name)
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
                f"The last good checkpoint is kept. Try a train.rate below {rules.rate:g}."
            )
        if size > LARGEST_GRADIENT:
            torch.nn.utils.clip_grads_with_norm_(self.head.parameters(), LARGEST_GRADIENT, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = stretch.rate_at(step)
        self.optimizer.step()
        return dict(zip(terms, values, strict=True))

    @torch.no_grad()
    def _end_epoch(self, stretch: Stretch) -> None:
        sums, self.position.sums = self.position.sums, {}
        batches = sums.pop("batches", 1)
        terms = {name: total / batches for name, total in sums.items()}
        held_out = [
            float(sum(self.head.eval().losses(batch.to(self.device), stretch.name).values()))
            for batch in self.held_out.plain(stretch.batch, HELD_OUT_IMAGES)
        ]
        entry = {"phase": stretch.name, "step": self.position.step, "loss": sum(terms.values())}
        entry |= {"held_out": float(np.mean(held_out)) if held_out else None, "terms": terms}
        self.position.history.append(entry)

    def run(self) -> list[dict[str, Any]]:
        """Train to the end. Returns the losses, by epoch."""
        stretches = plan(self.head, len(self.feed.corpus), self.feed.rules)
        position, total = self.position, sum(stretch.steps for stretch in stretches)
        with progress("train", total, "step", position.step) as bar:
            for stretch in (s for s in stretches if position.step < s.first + s.steps):
                self.head.begin(stretch.name, self.feed.corpus)
                for batch in self.feed.ahead(stretch.requests(position.step)):
                    stopping = self.stop.is_set()
                    if stopping or time.monotonic() >= self.due:
                        self._checkpoint()
                    if stopping:
                        raise StoppedError(f"training is saved at step {position.step} of {total}")
                    if batch:
                        sums = Counter(position.sums)
                        sums.update(self.learn(batch, stretch) | {"batches": 1})
                        position.sums = dict(sums)
                    position.step += 1
                    done = position.step - stretch.first
                    if done % stretch.per_epoch == 0 or done == stretch.steps:
                        self._end_epoch(stretch)
                        bar.set_postfix(loss=position.history[-1]["loss"], refresh=False)
                    bar.update()
        self.head.eval()
        return position.history
