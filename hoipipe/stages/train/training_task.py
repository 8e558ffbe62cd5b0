"""The task that trains a model: one job, under a lock, which saves a checkpoint when told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hoipipe.cache.locks import exclusive
from hoipipe.data.files import unchanged
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.models.runtime.gpus import explaining_full_gpu
from hoipipe.models.runtime.process import undo_stack
from hoipipe.stages.train.model_spec import ModelSpec

ONE_AT_A_TIME = threading.Lock()  # torch's random numbers belong to the process


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """An event that SIGTERM and Ctrl-C set: in the main thread, and never in a caller's process."""
    stop = threading.Event()
    handlers = {}
    if threading.current_thread() is threading.main_thread() and not undo_stack():
        for number in (signal.SIGTERM, signal.SIGINT):
            handlers[number] = signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@dataclass
class TrainingTask:
    """Stores the spec's model, unless another process has meanwhile."""

    spec: ModelSpec
    device: str = "cpu"

    def __call__(self) -> None:
        """Train, or go on from a checkpoint."""
        artifact = self.spec.artifact
        waiting = "another job is training this model; waiting for it"
        with ONE_AT_A_TIME, exclusive(artifact.folder, waiting):
            if not artifact.single():
                prepare_process(self.device, self.spec.settings.train.threads)
                # Only now, as it imports torch.
                from hoipipe.stages.train.learning import train_model

                with (
                    _stop_on_signals() as stop,
                    unchanged(self.spec.files),
                    explaining_full_gpu("Free it, or set a smaller train.batch."),
                ):
                    content = train_model(self.spec, self.device, stop)
                artifact.commit(lambda path: path.write_bytes(content))
            self.spec.checkpoints.clear()
