"""The task that computes some of a node's images, and stores them shard by shard as they come."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoipipe.cache.artifact import Artifact, ShardLocations
from hoipipe.cache.keys import combine, is_among
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.arrays import Record, object_array
from hoipipe.data.files import WatchedFiles, checksum
from hoipipe.data.split import Images, Split
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import ImageNode, locations
from hoipipe.stages.graph.task import Computation, ShardInputs

# The bounds of a shard's size, as parts of one worker's share of the images.
LARGEST = 1 / 4
SMALLEST = 1 / 64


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


@dataclass(frozen=True)
class PendingImages:
    """The images of one set that a group of nodes still has to compute, and which node lacks which."""

    subset: Subset
    lacking: dict[ImageNode, np.ndarray]  # a mask over the subset

    def task(self, nodes: Sequence[ImageNode]) -> ShardTask:
        """One task for them all, which stores these of the nodes."""
        subset = self.subset
        images = subset.images
        checksums: list[str | None] = [None] * len(subset)
        if nodes[0].network:
            read = (images.facts[row] for row in subset.rows.tolist())
            checksums = [facts.checksum if facts else None for facts in read]
        parents = dict.fromkeys(parent for node in nodes for parent in node.image_parents)
        return ShardTask(
            compute=nodes[0].computation(),
            split=subset.sized,
            training=images.training,
            inputs=locations(parents, subset),
            outputs=[
                ShardOutput(node.artifact, node.image_keys(images)[subset.rows], self.lacking[node])
                for node in nodes
            ],
            files=nodes[0].files(subset),
            image_checksums=object_array(checksums),
        )


def find_pending(nodes: Sequence[ImageNode], subsets: Sequence[Subset]) -> list[PendingImages]:
    """What a group lacks. Of images with equal keys, such as copies of a photograph, only the first."""
    pending = []
    claimed = np.zeros(0, np.uint64)
    for subset in subsets:
        lacking = {node: node.locate(subset).shard < 0 for node in nodes}
        places = np.flatnonzero(np.any(list(lacking.values()), axis=0))
        keys = combine(*(node.image_keys(subset.images)[subset.rows[places]] for node in nodes))
        keys, first = np.unique(keys, return_index=True)
        places = np.sort(places[first[~is_among(keys, claimed)]])
        claimed = np.concatenate([claimed, keys])
        if len(places):
            masks = {node: lacks[places] for node, lacks in lacking.items()}
            pending.append(PendingImages(Subset(subset.images, subset.rows[places]), masks))
    return pending


def by_aspect(sizes: np.ndarray) -> np.ndarray:
    """An order of images with sizes (N, 2) in which those that are resized to one shape are together."""
    return np.argsort(sizes[:, 0] / sizes[:, 1], kind="stable")


def whole_tasks(pending: Sequence[PendingImages]) -> list[tuple[ShardTask, np.ndarray]]:
    """The tasks that are to be cut up, each with the order in which its images are best computed.

    A network takes the images of all sets that are turned alike as one, so that its batches are full.
    """
    nodes = [node for node in pending[0].lacking if any(own.lacking[node].any() for own in pending)]
    tasks = [images.task(nodes) for images in pending]
    if nodes[0].network:
        by_turning = defaultdict(list)
        for task in tasks:
            by_turning[task.split.upright].append(task)
        tasks = [ShardTask.pooled(alike) for alike in by_turning.values()]
        if nodes[0].batched_by_shape:
            return [(task, by_aspect(task.split.images.size)) for task in tasks]
    if not tasks[0].inputs:
        return [(task, np.arange(len(task.split))) for task in tasks]
    return [(task, next(iter(task.inputs.values())).reading_order()) for task in tasks]


def cut(sets: Sequence[np.ndarray], workers: int, fewest: int, most: int) -> list[list[np.ndarray]]:
    """Cut each set's rows into shards that shrink as the work runs out, so that workers end together.

    No shard has over `most` rows, and only the last of a set has under `fewest`.
    """
    remaining = sum(map(len, sets))
    largest = remaining / workers * LARGEST
    smallest = remaining / workers * SMALLEST
    shards_by_set = []
    for rows in sets:
        shards = []
        start = 0
        while start < len(rows):
            if workers > 1:  # half of a worker's share of what remains
                wanted = np.clip(remaining / workers / 2, smallest, largest)
            else:
                wanted = largest
            size = min(max(ceil(wanted), fewest), most)
            shard = rows[start : start + size]
            shards.append(shard)
            start += len(shard)
            remaining -= len(shard)
        shards_by_set.append(shards)
    return shards_by_set
