"""The task that computes some of a node's images, and stores them shard by shard as they come."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoipipe.cache.artifact import Artifact, ShardLocations
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.arrays import Record
from hoipipe.data.files import WatchedFiles, checksum
from hoipipe.data.split import Images, Split
from hoipipe.stages.graph.task import Computation, ShardInputs


class StoredShard(NamedTuple):
    """What one shard's worth of work has added to the cache."""

    images: int
    size: int  # in bytes


@dataclass(frozen=True)
class ShardOutput:
    """Where a task's records of one kind go."""

    artifact: Artifact
    keys: np.ndarray  # each image's
    wanted: np.ndarray  # per image: whether the cache lacks it


@dataclass
class ShardTask:
    """Computes some images. A thread stores each `shard_size` of them while the next are computed.

    A shard is kept only if `files`, and its own images' files, have had their checksums all along.
    `report` is told of each one; only a task that stays in its process can have that.
    """

    compute: Computation
    split: Split
    training: bool
    inputs: dict[str, ShardLocations]
    outputs: list[ShardOutput]
    files: dict[Path, str]
    image_checksums: np.ndarray  # per image: that of its file, or None if none is read
    shard_size: int | None = None
    batch_size: int | None = None
    report: Callable[[StoredShard], None] | None = None
    device: str = "cpu"

    def take(self, rows: np.ndarray) -> "ShardTask":
        """The task of the images at `rows`, in that order."""
        return replace(
            self,
            split=self.split.take(rows),
            inputs={name: stored[rows] for name, stored in self.inputs.items()},
            outputs=[
                ShardOutput(output.artifact, output.keys[rows], output.wanted[rows])
                for output in self.outputs
            ],
            image_checksums=self.image_checksums[rows],
        )

    @staticmethod
    def pooled(tasks: Sequence["ShardTask"]) -> "ShardTask":
        """One task for the images of several, without their labels, which no network reads."""
        first = tasks[0]
        assert all(task.split.upright == first.split.upright for task in tasks)
        split = replace(
            first.split.take(np.zeros(0, int)),
            images=Images.concatenate([task.split.images for task in tasks]),
            present=None,
        )
        inputs = {
            name: ShardLocations.concatenate([task.inputs[name] for task in tasks])
            for name in first.inputs
        }
        outputs = [
            ShardOutput(
                same[0].artifact,
                keys=np.concatenate([output.keys for output in same]),
                wanted=np.concatenate([output.wanted for output in same]),
            )
            for same in zip(*(task.outputs for task in tasks), strict=True)
        ]
        checksums = np.concatenate([task.image_checksums for task in tasks])
        return replace(
            first, split=split, inputs=inputs, outputs=outputs, image_checksums=checksums
        )

    def _image_files(self, rows: Sequence[int]) -> dict[Path, str]:
        read = (row for row in rows if self.image_checksums[row])
        paths = {row: self.split.images.path(row) for row in read}
        return {path: self.image_checksums[row] for row, path in paths.items() if path}

    def _write(self, results: dict[int, dict[str, Record]], tally: Counter[str]) -> int:
        """Write a shard per output. Gives their size in bytes."""
        size = 0
        for output in self.outputs:
            rows = sorted(row for row in results if output.wanted[row])
            if rows:
                records = [results[row][output.artifact.kind] for row in rows]
                names = self.split.images.name[rows].tolist()
                stored = output.artifact.write_shard(output.keys[rows], names, records, tally)
                size += stored.path.stat().st_size
        return size

    def __call__(self) -> list[StoredShard]:
        """Returns the shards that it has stored."""
        files = WatchedFiles(self.files)
        files.confirm()
        # Hashed afresh, or they would push the large weights out of the remembered checksums.
        images = WatchedFiles(self._image_files(range(len(self.split))), checksum)

        def store(results: dict[int, dict[str, Record]], tally: Counter[str]) -> StoredShard:
            files.confirm()
            images.confirm(self._image_files(list(results)))
            stored = StoredShard(len(results), self._write(results, tally))
            if self.report:
                self.report(stored)
            return stored

        reader = ShardReader(self.inputs)
        shard = ShardInputs(self.split, self.training, reader, self.device, self.batch_size)
        arriving = self.compute(shard)
        writes: list[Future[StoredShard]] = []
        with ThreadPoolExecutor(1) as writer:
            while results := dict(islice(arriving, self.shard_size)):
                if writes:
                    writes[-1].result()  # so that memory holds two shards at most
                writes.append(writer.submit(store, results, shard.tally.copy()))
                shard.tally.clear()
        return [write.result() for write in writes]
