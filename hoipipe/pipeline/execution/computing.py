"""Computing the images that a group of nodes lacks: cutting them into tasks, and watching those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.forecast import MAKE_ROOM, free_bytes
from hoipipe.pipeline.execution.pending_images import PendingImages, whole_tasks
from hoipipe.pipeline.execution.shard_task import ShardTask, StoredShard
from hoipipe.pipeline.execution.sharding import cut
from hoipipe.progress import progress
from hoipipe.stages.graph.node import ImageNode

GPU_SHARD = 256  # images: a few seconds of a network's work there
# A network idles as a task begins and ends. So where no other worker could take over, tasks are long.
LONG_TASK = 2048


@dataclass
class StageProgress:
    """Counts a stage's shards. Its first `sample` of images shows whether the rest will fit."""

    bar: Any
    cache: Path
    total: int
    sample: int
    done: int = 0
    size: int = 0

    def add(self, shard: StoredShard) -> None:
        """Count a shard, and stop if the disk is too small."""
        had_sample = self.done >= self.sample
        self.done += shard.images
        self.size += shard.size
        self.bar.update(shard.images)
        if had_sample or self.done < self.sample:
            return
        left = self.total - self.done
        needed = self.size / self.done * left
        free = free_bytes(self.cache)
        if needed > free:
            raise HoipipeError(
                f"the other {left:,} images need about {needed / 1e9:.1f} GB in {self.cache}, which "
                f"has {free / 1e9:.1f} GB free. Finished work is kept. {MAKE_ROOM}"
            )


def is_worth_a_cluster(executor: Executor, node: ImageNode, images: int) -> bool:
    """Whether so many images make more than one task."""
    return images > (executor.resources.shard_size or node.shard_sizes[0])


def compute(
    executor: Executor, nodes: Sequence[ImageNode], pending: Sequence[PendingImages]
) -> None:
    """Compute and store what the nodes lack."""
    first = nodes[0]
    resources = executor.resources
    wholes = whole_tasks(pending)
    orders = [order for _, order in wholes]
    total = sum(map(len, orders))
    side_by_side = is_worth_a_cluster(executor, first, total)
    gpus = executor.gpus if first.accelerated else 0
    stays_here = executor.stays_here(side_by_side, first.accelerated)

    fewest, most = first.shard_sizes
    if gpus and first.network_source:
        fewest = most = GPU_SHARD
    if resources.shard_size:
        fewest = most = resources.shard_size
    parts = cut(orders, gpus or executor.workers, fewest, most)
    shard_size = max(len(rows) for own in parts for rows in own)
    if first.network_source and (stays_here or gpus):
        longest = max(LONG_TASK // shard_size, 1) * shard_size
        parts = cut(orders, gpus or 1, longest if stays_here else shard_size, longest)

    with progress(", ".join(node.name for node in nodes), total, "image") as bar:
        stage = StageProgress(bar, first.cache, total, sample=shard_size)

        def tasks() -> Iterator[ShardTask]:
            for (whole, _), own in zip(wholes, parts, strict=True):
                for rows in own:
                    yield replace(
                        whole.take(rows),
                        shard_size=shard_size,
                        batch_size=resources.batch_size,
                        report=stage.add if stays_here else None,
                    )

        for _, result in executor.map(tasks(), side_by_side, first.accelerated):
            if isinstance(result, HoipipeError):
                raise result
            for shard in [] if stays_here else result:
                stage.add(shard)
