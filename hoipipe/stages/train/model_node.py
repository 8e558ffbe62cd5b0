"""The train stage: one job, under a lock, that turns cached inputs and labels into a model file."""

import logging
import math
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoipipe.cache.artifact import Artifact, ShardLocations, manifest_of
from hoipipe.cache.checked_json import read_checked_json
from hoipipe.cache.keys import digest
from hoipipe.cache.locks import exclusive
from hoipipe.cache.model_file import ModelFile, serialise
from hoipipe.cache.remembered import file_checksum
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.cache.unchanged_files import unchanged
from hoipipe.data.split import Split
from hoipipe.data.zero_shot import hidden_combinations, seen_labels
from hoipipe.errors import HoipipeError
from hoipipe.models.devices import prepare_process
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node
from hoipipe.stages.train.leaks import name_marks
from hoipipe.versions import version_of

if TYPE_CHECKING:
    from hoipipe.models.heads.head import Head
    from hoipipe.models.training.loader import BatchLoader
    from hoipipe.models.training.trainer import Tensors, TrainingState
    from hoipipe.stages.graph.cached_corpus import CachedCorpus

MOST_HELD_OUT = 2000
CALIBRATION_IMAGES = 256
ONE_AT_A_TIME = threading.Lock()  # torch's random numbers belong to the process
log = logging.getLogger(__name__)


def hold_out(names: np.ndarray, share: float, learned: np.ndarray | None = None) -> np.ndarray:
    """A mask that depends on the names alone. Images that `learned` marks are not held out."""
    order = np.argsort(name_marks(names), kind="stable")
    if learned is not None:
        order = order[~learned[order]]
    count = min(math.ceil(share * len(names)), MOST_HELD_OUT, len(names) - 1)
    return np.isin(np.arange(len(names)), order[:count])


@dataclass(frozen=True)
class StartingModel:
    """The model that `train.init` names."""

    file: ModelFile
    checksum: str
    same_backbone: bool  # whether it read the very features that the new head will

    @classmethod
    def open(cls, cache: Path, name: str, backbone: list[str], maps: Node | None) -> Self:
        """`backbone` holds the checksums of the new head's, and `maps` is the node of its features."""
        path = Path(os.path.abspath(os.path.expanduser(name)))
        total = file_checksum(cache, path, "train.init")
        with unchanged({path: total}):
            file = ModelFile.open(path)
        if "learned" not in file.about:
            raise HoipipeError(f"{path}: is a checkpoint, not a finished model; change train.init")
        if "backbone" in file.about:
            return cls(file, total, file.about["backbone"] == backbone)
        inputs = (read_checked_json(manifest_of(path)) or {}).get(
            "inputs", {}
        )  # in a cache of 0.1.0
        return cls(file, total, inputs.get("maps") == (maps and maps.artifact.key))


def check_training(settings: Settings, labels: Split) -> None:
    if not len(seen_labels(labels, settings.train.zero_shot).triplets):
        raise HoipipeError(f"{labels.name} has no labelled interaction to learn from")


def _learned_settings(settings: Settings) -> dict[str, Any]:
    """`train.init` is keyed by its content, not its path."""
    return {
        k: v for k, v in settings.train.keyed().items() if k != "train.init"
    } | settings.head.keyed()


def model_artifact(
    settings: Settings,
    nodes: Sequence[Node],
    images: ImageSet,
    rows: np.ndarray,
    start: StartingModel | None,
) -> Artifact:
    """The model that learns from the images at `rows`."""
    labels = images.labels
    inputs = {node.kind: node.artifact.key for node in nodes}
    inputs["images"] = digest([images.items(node)[rows] for node in nodes], images.size[rows])
    inputs["labels"] = digest(images.triplets[rows], images.name[rows], asdict(labels.vocabulary))
    if start:
        inputs["train.init"] = digest(start.checksum, start.same_backbone)
    version, notes = version_of("models", settings.train.head), {"trained_on": labels.name}
    return Artifact(
        images.cache, "models", ".safetensors", version, _learned_settings(settings), inputs, notes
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
    """The task. `split` holds the training images, `places` their records, and `held` marks the
    held-out ones. `provenance` goes into the model's description."""

    artifact: Artifact
    settings: Settings
    split: Split
    places: dict[str, ShardLocations]
    held: np.ndarray
    start: StartingModel | None
    provenance: dict[str, Any]
    device: str = "cpu"

    def __post_init__(self) -> None:
        self.split = seen_labels(self.split, self.settings.train.zero_shot)

    @property
    def checkpoints(self) -> Artifact:
        return replace(self.artifact, kind="checkpoints")

    def _new_head(self, samples: "CachedCorpus") -> "Head":
        import torch

        from hoipipe.models.heads.head import build_head
        from hoipipe.models.training.sampling import admitted

        split, rules = self.split, self.settings.train
        torch.manual_seed(rules.seed)
        head = build_head(self.settings.head, split.vocabulary, samples.input_sizes())
        observed = np.zeros_like(split.vocabulary.declared)
        observed[split.object_categories, split.triplets.action] = True
        head.admitted.copy_(torch.tensor(admitted(split.vocabulary, observed, rules)))
        return head

    def _initialise(self, loader: "BatchLoader") -> None:
        from hoipipe.models.training.warm_start import load_fitting

        head = loader.head
        if not any(batch.labels is not None and batch.labels.any() for batch in loader.plain(8)):
            raise HoipipeError(
                f"no pair of boxes in {self.split.name} matches a labelled one, so there is nothing "
                "to learn. Check detect.boxes, and that labels are in pixels of the whole image."
            )
        for standardiser in head.standardisers.values():
            standardiser.calibrate(loader.plain(8, CALIBRATION_IMAGES))
        if self.start:
            file, same_backbone = self.start.file, self.start.same_backbone
            with unchanged({file.path: self.start.checksum}):
                tensors = file.tensors()
            known, own = file.vocabulary, head.vocabulary
            same_vocabulary = (known.actions, known.objects) == (own.actions, own.objects)
            if not (loaded := load_fitting(head, tensors, same_vocabulary, same_backbone)):
                raise HoipipeError(f"{file.path}: no part of it fits this head; change train.init")
            log.info("loaded from %s: %s", file.path, ", ".join(loaded))

    def _save(self, tensors: "Tensors", position: "TrainingState") -> None:
        content = serialise(tensors, {"position": asdict(position)})
        self.checkpoints.clear(self.checkpoints.commit(lambda path: path.write_bytes(content)))

    def _train(self, stop: threading.Event) -> bytes:
        from hoipipe.models.training.loader import BatchLoader
        from hoipipe.models.training.trainer import Trainer, TrainingState
        from hoipipe.stages.graph.cached_corpus import CachedCorpus

        split, rules, reader = self.split, self.settings.train, ShardReader(self.places)
        learning = CachedCorpus(
            reader,
            self.settings.needs,
            split,
            split.vocabulary,
            np.flatnonzero(~self.held),
            annotated=True,
        )
        held_out = CachedCorpus(
            ShardReader(self.places),
            self.settings.needs,
            split,
            split.vocabulary,
            np.flatnonzero(self.held),
        )
        head, hidden = self._new_head(learning), hidden_combinations(split, rules.zero_shot)
        loader = BatchLoader(head, learning, rules, hidden, head.curriculum(learning))
        checkpoint = self.checkpoints.single()
        if not checkpoint:
            self._initialise(loader)
        trainer = Trainer(
            loader, BatchLoader(head, held_out, rules, hidden), self.device, self._save, stop
        )
        if checkpoint:
            saved = ModelFile.open(checkpoint.verified())
            trainer.restore(saved.tensors(), TrainingState(**saved.about["position"]))
            log.info("resuming training at step %d", trainer.position.step)
        history = trainer.run()
        about = {
            "vocabulary": asdict(split.vocabulary),
            "settings": self.artifact.settings,
            "inputs": asdict(head.inputs),
            "trained_on": split.name,
            **self.provenance,
            "held_out": split.images.name[self.held].tolist(),
            "history": history,
            "findings": loader.curriculum.findings(),
        }
        return serialise(
            {name: values.cpu().numpy() for name, values in head.state_dict().items()}, about
        )

    def __call__(self) -> None:
        waiting = "another job is training this model; waiting for it"
        with ONE_AT_A_TIME, exclusive(self.artifact.folder, waiting):
            if not self.artifact.single():
                prepare_process(self.device, self.settings.train.threads)
                with _stop_on_signals() as stop:
                    content = self._train(stop)
                self.artifact.commit(lambda path: path.write_bytes(content))
            self.checkpoints.clear()
