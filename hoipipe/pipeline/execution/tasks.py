"""Finding the images that nodes lack, and the tasks that compute and store them shard by shard."""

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

# The bounds of a shard's size, as fractions of one worker's share of the images.
LARGEST = 1 / 4
SMALLEST = 1 / 64


class StoredShard(NamedTuple):
    """The number of images and bytes that one shard's worth of work has added to the cache."""

    images: int
    size: int  # in bytes


@dataclass(frozen=True)
class ShardOutput:
    """The artifact that takes a task's records of one kind, with the images' keys in it."""

    artifact: Artifact
    keys: np.ndarray  # per image
    wanted: np.ndarray  # per image: whether the cache lacks it


@dataclass
class ShardTask:
    """A task that computes some images, while a thread stores each `shard_size` of them.

    A shard is kept only if `files` and its images' files have not changed meanwhile. `report` is called
    with each stored shard, so only a task that stays in this process may have one.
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
        """Return the task for the images at `rows`, in that order."""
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
        """Merge tasks into one. Their labels are dropped, as no network reads them."""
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
        """Write a shard per output, and return their total size in bytes."""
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
        """Return one task that computes all these images, and stores the records of `nodes`."""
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
    """Return the images that a group of nodes lacks. Of copies, which share keys, only the first."""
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
    """Order images of `sizes` (N, 2) by aspect ratio, so that those resized to one shape are together."""
    return np.argsort(sizes[:, 0] / sizes[:, 1], kind="stable")


def whole_tasks(pending: Sequence[PendingImages]) -> list[tuple[ShardTask, np.ndarray]]:
    """Return the tasks before they are cut up, each with the best order in which to compute its images.

    For a network, the sets that treat EXIF orientation alike are pooled, so that its batches are full.
    """
    nodes = [
        node for node in pending[0].lacking if any(images.lacking[node].any() for images in pending)
    ]
    tasks = [images.task(nodes) for images in pending]
    if nodes[0].network:
        by_orientation = defaultdict(list)
        for task in tasks:
            by_orientation[task.split.upright].append(task)
        tasks = [ShardTask.pooled(alike) for alike in by_orientation.values()]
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
