"""The train stage: one job, under a lock, that turns cached inputs and labels into a model file."""

import logging
import math
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hoipipe.cache.artifact import Artifact, Places
from hoipipe.cache.keys import digest, item_keys
from hoipipe.cache.locks import exclusive
from hoipipe.cache.memo import file_checksum
from hoipipe.cache.model_file import ModelFile, serialise
from hoipipe.cache.reader import Reader
from hoipipe.data.split import Split
from hoipipe.data.zero_shot import hidden_combinations, seen_labels
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.devices import prepare
from hoipipe.settings import Settings
from hoipipe.stages.imageset import ImageSet
from hoipipe.stages.samples import Samples
from hoipipe.stages.step import Node

if TYPE_CHECKING:
    from hoipipe.models.heads.base import Head
    from hoipipe.models.training.feed import Feed
    from hoipipe.models.training.trainer import Position, Tensors

VERSION = 1
MOST_HELD_OUT = 2000
CALIBRATION_IMAGES = 256
ONE_AT_A_TIME = threading.Lock()  # torch's random numbers belong to the process
log = logging.getLogger(__name__)


def name_marks(names: Sequence[str] | np.ndarray) -> np.ndarray:
    """A short hash per image name. A model stores those of the images that it learned from."""
    return (item_keys(name.encode() for name in names) >> np.uint64(24)).astype(np.int64)


def hold_out(names: np.ndarray, share: float, learned: Sequence[int] = ()) -> np.ndarray:
    """A mask that depends on the names alone. Images in `learned` are not held out."""
    marks = name_marks(names)
    order = np.argsort(marks, kind="stable")
    order = order[~np.isin(marks[order], learned)]
    count = min(math.ceil(share * len(names)), MOST_HELD_OUT, len(names) - 1)
    return np.isin(np.arange(len(names)), order[:count])


def refuse_overlap(training: Split, test: Split) -> None:
    if shared := sorted(set(training.images.name) & set(test.images.name)):
        raise HoipipeError(
            f"{len(shared)} images are in both {training.name} and {test.name}, such as "
            f"{listing(shared, 3)}. A model is never trained on its test images; change "
            "--train-split or --split."
        )


def _starting_model(settings: Settings) -> ModelFile | None:
    path = settings.train.init
    return ModelFile.open(Path(os.path.abspath(os.path.expanduser(path)))) if path else None


def check_training(settings: Settings, labels: Split) -> None:
    _starting_model(settings)
    if not len(seen_labels(labels, settings.train.zero_shot).triplets):
        raise HoipipeError(f"{labels.name} has no labelled interaction to learn from")


def _learned_settings(settings: Settings) -> dict[str, Any]:
    """`train.init` is keyed by its content, not its path."""
    return {
        k: v for k, v in settings.train.pick().items() if k != "train.init"
    } | settings.head.pick()


def model_artifact(
    cache: Path, settings: Settings, nodes: Sequence[Node], images: ImageSet
) -> Artifact:
    good, labels = images.good, images.labels
    inputs = {node.kind: node.artifact.key for node in nodes}
    inputs["images"] = digest([images.items(node)[good] for node in nodes], images.size[good])
    inputs["labels"] = digest(images.triplets[good], images.name[good], asdict(labels.vocabulary))
    if settings.train.init:
        inputs["train.init"] = file_checksum(
            cache, Path(settings.train.init).expanduser(), "train.init"
        )
    notes = {"trained_on": labels.name}
    return Artifact(
        cache, "models", ".safetensors", VERSION, _learned_settings(settings), inputs, notes
    )


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if main else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@dataclass
class Training:
    """The task. `split` holds the usable training images, and `places` their records."""

    artifact: Artifact
    settings: Settings
    split: Split
    places: dict[str, Places]
    device: str = "cpu"

    def __post_init__(self) -> None:
        self.start = _starting_model(self.settings)
        self.split = seen_labels(self.split, self.settings.train.zero_shot)

    @property
    def checkpoints(self) -> Artifact:
        return replace(self.artifact, kind="checkpoints")

    @cached_property
    def held(self) -> np.ndarray:
        learned = self.start.about["learned"] if self.start else ()
        return hold_out(self.split.images.name, self.settings.train.holdout, learned)

    def _new_head(self, samples: Samples) -> "Head":
        import torch

        from hoipipe.models.heads.base import build_head
        from hoipipe.models.training.labels import admitted

        split, rules = self.split, self.settings.train
        torch.manual_seed(rules.seed)
        head = build_head(self.settings.head, split.vocabulary, samples.inputs())
        observed = np.zeros_like(split.vocabulary.declared)
        observed[split.object_categories, split.triplets.action] = True
        head.admitted.copy_(torch.tensor(admitted(split.vocabulary, observed, rules)))
        return head

    def _initialise(self, feed: "Feed") -> None:
        from hoipipe.models.training.warm_start import load_fitting

        head = feed.head
        if not any(batch.labels is not None and batch.labels.any() for batch in feed.plain(8)):
            raise HoipipeError(
                f"no pair of boxes in {self.split.name} matches a labelled one, so there is nothing "
                "to learn. Check detect.boxes, and that labels are in pixels of the whole image."
            )
        if head.inputs.channels:
            head.appearance.calibrate(feed.plain(8, CALIBRATION_IMAGES))
        if self.start:
            loaded = load_fitting(
                head, self.start.tensors(), self.start.vocabulary == head.vocabulary
            )
            if not loaded:
                raise HoipipeError(
                    f"{self.start.path}: no part of it fits this head; change train.init"
                )
            log.info("loaded from %s: %s", self.start.path, ", ".join(loaded))

    def _save(self, tensors: "Tensors", position: "Position") -> None:
        content = serialise(tensors, {"position": asdict(position)})
        self.checkpoints.clear(self.checkpoints.commit(lambda path: path.write_bytes(content)))

    def _train(self, stop: threading.Event) -> bytes:
        from hoipipe.models.training.feed import Feed
        from hoipipe.models.training.trainer import Position, Trainer

        split, rules, reader = self.split, self.settings.train, Reader(self.places)
        learning = Samples(
            reader, split, split.vocabulary, np.flatnonzero(~self.held), annotated=True
        )
        held_out = Samples(Reader(self.places), split, split.vocabulary, np.flatnonzero(self.held))
        head, hidden = self._new_head(learning), hidden_combinations(split, rules.zero_shot)
        feed = Feed(head, learning, rules, hidden)
        checkpoint = self.checkpoints.single()
        if not checkpoint:
            self._initialise(feed)
        trainer = Trainer(feed, Feed(head, held_out, rules, hidden), self.device, self._save, stop)
        if checkpoint:
            saved = ModelFile.open(checkpoint.verified())
            trainer.restore(saved.tensors(), Position(**saved.about["position"]))
            log.info("resuming training at step %d", trainer.position.step)
        history = trainer.run()
        learned = {
            *name_marks(split.images.name[~self.held]).tolist(),
            *(self.start.about["learned"] if self.start else ()),
        }
        about = {
            "vocabulary": asdict(split.vocabulary),
            "settings": self.artifact.settings,
            "inputs": asdict(head.inputs),
            "trained_on": split.name,
            "learned": sorted(learned),
            "held_out": split.images.name[self.held].tolist(),
            "history": history,
            "findings": head.findings(learning),
        }
        return serialise(
            {name: values.cpu().numpy() for name, values in head.state_dict().items()}, about
        )

    def __call__(self) -> None:
        waiting = "another job is training this model; waiting for it"
        with ONE_AT_A_TIME, exclusive(self.artifact.folder, waiting):
            if not self.artifact.single():
                prepare(self.device, self.settings.train.threads)
                with _stop_on_signals() as stop:
                    content = self._train(stop)
                self.artifact.commit(lambda path: path.write_bytes(content))
            self.checkpoints.clear()
