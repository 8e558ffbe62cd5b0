"""The task that computes one shard of a node, and what its computation is given."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from hoipipe.cache.artifact import Artifact, ShardLocations
from hoipipe.cache.shard_reader import RecordReader, ShardReader
from hoipipe.cache.unchanged_files import unchanged
from hoipipe.data.arrays import Record
from hoipipe.data.split import Split
from hoipipe.models.perception.interfaces import InputImage

T = TypeVar("T", covariant=True)
BATCH_SIZES = {"cpu": 1, "cuda": 8}  # a CPU gains nothing by batching
Results = Iterator[tuple[int, dict[str, Record]]]  # an image's row, and its records by kind


class Task(Protocol):
    """A piece of work. Whoever runs it sets its `device` first. Unless it is local, it must pickle."""

    device: str

    def __call__(self) -> Any:
        """Do the work."""


@dataclass
class LocalTask:
    """Work that is quick and needs all the labels, so it is done in the process that holds them."""

    work: Callable[[], None]
    device: str = "cpu"

    def __call__(self) -> None:
        """Do it."""
        self.work()


class Openable(Protocol[T]):
    """What a computation runs, before it is loaded: a network, a reader of results, or a head."""

    def open(self, device: str) -> T:
        """Load it, and set the process up for it."""


@dataclass(frozen=True)
class ShardInputs:
    """The images of one shard, with their parents' records. A computation counts in `tally`.

    `opened` has what the caller holds ready, for which the process is then left as it is.
    """

    split: Split
    training: bool
    reader: RecordReader
    device: str
    tally: Counter[str] = field(default_factory=Counter)
    opened: Mapping[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.split)

    def open(self, source: Openable[T]) -> T:
        """A network or a head, ready to be called."""
        ready: T = self.opened[source] if source in self.opened else source.open(self.device)
        return ready

    def image(self, row: int) -> InputImage:
        """An image, not yet decoded."""
        return InputImage(self.split, row)

    def _decode(self, rows: Sequence[int]) -> list[InputImage]:
        return [InputImage(self.split, row, self.split.load_image(row)) for row in rows]

    def batches(self, rows: Sequence[int], decoded: bool) -> Iterator[list[InputImage]]:
        """The images at `rows`. If `decoded`, like sizes come together, the next batch meanwhile."""
        if not rows:
            return
        if not decoded:
            yield [self.image(row) for row in rows]
            return
        size = BATCH_SIZES[self.device]
        order = sorted(rows, key=lambda row: self.image(row).size)
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(self._decode, order[:size])
            for start in range(size, len(order) + size, size):
                batch = ahead.result()
                ahead = pool.submit(self._decode, order[start : start + size])
                yield batch


Computation = Callable[[ShardInputs], Results]


@dataclass(frozen=True)
class ShardOutput:
    """Where a task's records of one kind go."""

    artifact: Artifact
    keys: np.ndarray  # each image's
    wanted: np.ndarray  # per image: whether the cache lacks it


@dataclass
class ShardTask:
    """Computes some images, and writes a shard per output if `files` kept these checksums all along."""

    compute: Computation
    split: Split
    training: bool
    inputs: dict[str, ShardLocations]
    outputs: list[ShardOutput]
    files: dict[Path, str]
    device: str = "cpu"

    def __call__(self) -> int:
        """Returns the number of bytes written."""
        shard = ShardInputs(self.split, self.training, ShardReader(self.inputs), self.device)
        with unchanged(self.files):
            results = dict(self.compute(shard))
        written = 0
        for output in self.outputs:
            rows = np.flatnonzero(output.wanted).tolist()
            if not rows:
                continue
            records = [results[row][output.artifact.kind] for row in rows]
            names = self.split.images.name[rows].tolist()
            stored = output.artifact.write_shard(output.keys[rows], names, records, shard.tally)
            written += stored.path.stat().st_size
        return written
