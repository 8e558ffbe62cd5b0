"""The training loop. It can stop after any step, and resume to exactly the same result."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import torch

from hoipipe.errors import HoipipeError, StoppedError
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.packed_batch import to_device
from hoipipe.models.runtime.tensors import autocast, check_precision, gpu_arithmetic
from hoipipe.models.training.loader import BatchLoader
from hoipipe.models.training.prefetching import loader_workers, prefetched
from hoipipe.models.training.schedule import PhaseSchedule, optimizer_for, plan_phases
from hoipipe.progress import progress

Tensors = dict[str, np.ndarray]
LARGEST_GRADIENT = 5.0  # a gradient of a larger norm is clipped to this
CHECKPOINT_SECONDS = 2.0  # checkpoints are at least this far apart
CHECKPOINT_SHARE = 0.01  # and take at most this share of the time
# The steps between fetches of the losses. Each fetch waits for a GPU to finish all that is queued.
STEPS_PER_FETCH = {"cpu": 1, "cuda": 50}
HELD_OUT_IMAGES = 256  # the most on which the loss is measured after each epoch


@dataclass
class TrainingState:
    """The progress of a training run, as a checkpoint stores it."""

    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)  # the losses of each finished epoch
    # Of the epoch under way: the sum of each loss, and the number of `batches`.
    sums: dict[str, float] = field(default_factory=dict)


class PendingStep(NamedTuple):
    """A step whose losses are still on the device."""

    step: int
    names: list[str]
    values: torch.Tensor  # each named loss, and then the gradient's norm


def _postfix(epoch: dict[str, Any]) -> str:
    """Return the progress bar's text for the last epoch."""
    if epoch["held_out_map"] is None:
        return f"loss {epoch['loss']:.3g}"
    return f"loss {epoch['loss']:.3g}, held-out mAP {epoch['held_out_map']:.1f}"


class Trainer:
    """The loop that trains the loader's head phase by phase, with checkpoints and held-out scores.

    `save` stores a checkpoint. Setting `stop` makes the trainer save one and raise `StoppedError`.
    `measure` returns the head's held-out mAP, and `report` is called with the history after each epoch.
    `finish` is called after the last step, before the last `measure`.
    """

    def __init__(
        self,
        loader: BatchLoader,
        held_out: BatchLoader,
        device: str,
        save: Callable[[Tensors, TrainingState], None],
        stop: Event,
        measure: Callable[[], float | None] = lambda: None,
        report: Callable[[list[dict[str, Any]]], None] = lambda _: None,
        finish: Callable[[], None] = lambda: None,
    ) -> None:
        self.loader = loader
        self.held_out = held_out
        self.device = device
        self.save = save
        self.stop = stop
        self.measure = measure
        self.report = report
        self.finish = finish
        self.head = loader.head.to(device)
        self.optimizer = optimizer_for(self.head, loader.settings)
        self.state = TrainingState()
        self.checkpoint_due = 0.0  # on the monotonic clock
        self.pending: list[PendingStep] = []
        check_precision(loader.settings.precision, device)

    def restore(self, tensors: Tensors, state: TrainingState) -> None:
        """Load a checkpoint: the head's weights, the optimizer's state, and the step."""
        weights: dict[str, torch.Tensor] = {}
        optimizer_state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, values in tensors.items():
            owner, _, key = name.partition("/")
            if owner == "head":
                weights[key] = torch.tensor(values)
            else:
                optimizer_state[int(owner)][key] = torch.tensor(values)
        self.head.load_state_dict(weights)
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": dict(optimizer_state)}
        )
        self.state = state

    def _checkpoint(self) -> None:
        """Save the weights as `head/<name>`, and the optimizer's state as `<parameter number>/<name>`."""
        self._fetch_losses()
        began = time.monotonic()
        states = {"head": self.head.state_dict(), **self.optimizer.state_dict()["state"]}
        tensors = {
            f"{owner}/{key}": values.cpu().numpy()
            for owner, state in states.items()
            for key, values in state.items()
        }
        self.save(tensors, self.state)
        now = time.monotonic()
        self.checkpoint_due = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)

    def _seed_step(self) -> None:
        """Make the step's dropout depend only on the seed and the step, so that resuming repeats it."""
        seed = self.loader.settings.seed * 1_000_003 + self.state.step
        if self.device == "cuda":
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _losses(self, batch: Batch) -> dict[str, torch.Tensor]:
        """Return the losses by name: the head's, and one weighted total per further dataset."""
        terms: Any = self.head.losses(batch)
        if not (isinstance(terms, dict) and terms):
            terms = {"loss": terms}
        for name, term in terms.items():
            self.head.require_shape("losses", repr(name), term, shape=())
        for dataset in self.loader.datasets:
            if other := batch.alongside.get(dataset.name):
                total = torch.stack(list(self._losses(other).values())).sum()
                terms = terms | {f"data.{dataset.name}": dataset.weight * total}
        return dict(terms)

    def _backpropagate(self, batch: Batch) -> dict[str, torch.Tensor]:
        """Run the forward and backward passes, and return the losses by name."""
        precision = self.loader.settings.precision
        with gpu_arithmetic(self.device, precision):
            with autocast(self.device, precision):
                terms = {name: term.float() for name, term in self._losses(batch).items()}
            total = torch.stack(list(terms.values())).sum()
            if not total.requires_grad:
                raise HoipipeError(
                    f"{type(self.head).__name__}'s loss does not depend on any of its weights"
                )
            self.optimizer.zero_grad()
            torch.autograd.backward(total)
        return terms

    def learn(self, batch: Batch, schedule: PhaseSchedule) -> None:
        """Take one step of the optimizer on a batch that is on the device."""
        step = self.state.step
        self._seed_step()
        self.head.train()
        terms = self._backpropagate(batch)
        gradients = [weight.grad for weight in self.head.parameters() if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        values = torch.stack([*terms.values(), norm]).detach()
        self.pending.append(PendingStep(step, list(terms), values))
        if len(self.pending) >= STEPS_PER_FETCH[self.device]:
            self._fetch_losses()
        # Clipping leaves a small gradient as it is, and on a GPU costs less than asking.
        if self.device == "cuda" or norm > LARGEST_GRADIENT:
            torch.nn.utils.clip_grads_with_norm_(self.head.parameters(), LARGEST_GRADIENT, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = schedule.rate_at(step)
        self.optimizer.step()

    def _fetch_losses(self) -> None:
        """Add the pending steps' losses to the epoch's sums. Raise if one is not finite."""
        if not self.pending:
            return
        fetched = iter(torch.cat([pending.values for pending in self.pending]).tolist())
        sums = Counter(self.state.sums)
        for step, names, values in self.pending:
            *losses, norm = islice(fetched, len(values))
            if not math.isfinite(sum(losses) + norm):
                rate = self.loader.settings.rate
                raise HoipipeError(
                    f"the loss or its gradient is not finite at step {step}, so training has stopped. "
                    f"The last good checkpoint is kept. Try a train.rate below {rate:g}."
                )
            sums.update(dict(zip(names, losses, strict=True)) | {"batches": 1})
        self.state.sums = dict(sums)
        self.pending.clear()

    @torch.no_grad()
    def _end_epoch(self, schedule: PhaseSchedule) -> None:
        """Add the epoch's mean losses, and the loss and mAP on held-out images, to the history."""
        self._fetch_losses()
        sums = self.state.sums
        self.state.sums = {}
        batches = sums.pop("batches", 1)
        terms = {name: total / batches for name, total in sums.items()}
        self.head.eval()
        with gpu_arithmetic(self.device):
            held_out_losses = [
                float(sum(self._losses(to_device(batch, self.device)).values()))
                for batch in self.held_out.plain(schedule.batch, limit=HELD_OUT_IMAGES)
            ]
        self.state.history.append(
            {
                "phase": schedule.name,
                "step": self.state.step,
                "loss": sum(terms.values()),
                "held_out": float(np.mean(held_out_losses)) if held_out_losses else None,
                "held_out_map": self.measure(),
                "terms": terms,
            }
        )
        self.report(self.state.history)

    def _save_or_stop(self, total_steps: int) -> None:
        """Save a checkpoint if one is due. If asked to stop, save one and raise."""
        stopping = self.stop.is_set()
        if stopping or time.monotonic() >= self.checkpoint_due:
            self._checkpoint()
        if stopping:
            raise StoppedError(f"training is saved at step {self.state.step} of {total_steps}")

    def _run_phase(self, schedule: PhaseSchedule, total_steps: int, workers: int, bar: Any) -> None:
        state = self.state
        self.loader.curriculum.begin(schedule.name)
        batches = prefetched(self.loader, schedule.requests(state.step), self.device, workers)
        with closing(batches):
            for batch in batches:
                self._save_or_stop(total_steps)
                if batch:
                    self.learn(batch, schedule)
                state.step += 1
                if state.step == total_steps:
                    self.finish()
                done = state.step - schedule.first
                if done % schedule.steps_per_epoch == 0 or done == schedule.steps:
                    self._end_epoch(schedule)
                    bar.set_postfix_str(_postfix(state.history[-1]), refresh=False)
                bar.update()

    def run(self) -> list[dict[str, Any]]:
        """Train to the end, and return the history: an entry per epoch."""
        schedules = plan_phases(self.loader)
        total_steps = sum(schedule.steps for schedule in schedules)
        step = self.state.step
        left = [schedule for schedule in schedules if schedule.steps and step < schedule.end]
        images = sum(min(phase.end - step, phase.steps) * phase.batch for phase in left)
        workers = loader_workers(self.device, self.loader.settings.threads, images)
        with progress("train", total_steps, "step", step) as bar:
            for schedule in left:
                self._run_phase(schedule, total_steps, workers, bar)
        self.head.eval()
        return self.state.history
