"""Carrying out a plan: finding what each step lacks, cutting that into tasks, and watching those."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.forecast import MAKE_ROOM, announce, free_bytes, require_room
from hoipipe.pipeline.execution.tasks import (
    PendingImages,
    ShardTask,
    StoredShard,
    cut,
    find_pending,
    whole_tasks,
)
from hoipipe.progress import progress
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.graph.node import FileNode, ImageNode, Node, Step

GPU_SHARD = 256  # images: a few seconds of a network's work there
# A network idles as a task begins and ends. So where no other worker could take over, tasks are long.
LONG_TASK = 2048
NO_IMAGES = np.zeros((0, 2), int)
log = logging.getLogger(__name__)


@dataclass
class LoadingTask:
    """Loads a network where it will run. It stays loaded there for as long as the task lives."""

    source: NetworkSpec[Any]
    device: str = "cpu"
    network: Any = None

    def __call__(self) -> str:
        """Returns what the user should know of how the network runs, or the empty string."""
        self.network = self.source.open(self.device)
        return str(self.network.remark)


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
    gpus = executor.count_gpus() if first.accelerated else 0
    stays_here = executor.stays_here(side_by_side, first.accelerated)

    fewest, most = first.shard_sizes
    if gpus and first.network:
        fewest = most = GPU_SHARD
    if resources.shard_size:
        fewest = most = resources.shard_size
    parts = cut(orders, gpus or executor.workers, fewest, most)
    shard_size = max(len(rows) for own in parts for rows in own)
    if first.network and (stays_here or gpus):
        longest = max(LONG_TASK // shard_size, 1) * shard_size
        parts = cut(orders, gpus or 1, longest if stays_here else shard_size, longest)

    with progress(", ".join(node.name for node in nodes), total, "image") as bar:
        stage = StageProgress(bar, first.artifact.cache, total, sample=shard_size)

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


def _sizes(subset: Subset) -> np.ndarray:
    return np.asarray(subset.images.sized.images.size[subset.rows])


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes that one computation gives together, with the images that they must hold."""

    nodes: list[ImageNode]
    subsets: list[Subset]

    @cached_property
    def lacking(self) -> dict[Node, np.ndarray]:
        """The sizes of the images that each node lacked when first asked: all, if its key waits."""
        if self.nodes[0].waits_for():
            return dict.fromkeys(
                self.nodes, np.concatenate([NO_IMAGES, *map(_sizes, self.subsets)])
            )
        pending = find_pending(self.nodes, self.subsets)
        lacking: dict[Node, np.ndarray] = {}
        for node in self.nodes:
            sizes = [_sizes(images.subset)[images.lacking[node]] for images in pending]
            if sum(map(len, sizes)):
                lacking[node] = np.concatenate(sizes)
        return lacking

    def build(self, executor: Executor) -> None:
        """Compute what is lacking, and check the whole."""
        pending = find_pending(self.nodes, self.subsets) if self.lacking else []
        if pending:
            compute(executor, self.nodes, pending)
        remark = self.nodes[0].check_after(self.subsets)
        if remark and pending:
            log.info(remark)


def _grouped(steps: Sequence[Step]) -> Iterator[NodeGroup | FileNode]:
    def group_of(step: Step) -> object:
        return step.node.group if isinstance(step.node, ImageNode) else step.node

    for _, members in groupby(steps, group_of):
        first, *others = members
        if isinstance(first.node, FileNode):
            yield first.node
        else:
            nodes = [step.node for step in (first, *others) if isinstance(step.node, ImageNode)]
            yield NodeGroup(nodes, first.subsets)


class Build:
    """The carrying out of a plan's steps. Making it computes nothing."""

    def __init__(self, executor: Executor, steps: Sequence[Step]) -> None:
        self.executor = executor
        self.parts = list(_grouped(steps))

    def lacking(self) -> dict[Node, np.ndarray]:
        """Each unfinished node, with the sizes (N, 2) of the images that it lacks."""
        lacking: dict[Node, np.ndarray] = {}
        for part in self.parts:
            if isinstance(part, NodeGroup):
                lacking |= part.lacking
            elif part.waits_for() or not part.is_built():
                lacking[part] = NO_IMAGES
        return lacking

    def _load_networks(self, lacking: dict[Node, np.ndarray]) -> list[LoadingTask]:
        """Load each network that has work, where that work will be done."""
        nodes = {
            node.network: node for node in lacking if node.network and isinstance(node, ImageNode)
        }
        tasks = []
        for source, node in reversed(nodes.items()):  # a worker keeps the last, and needs it first
            tasks.append(LoadingTask(source))
            side_by_side = is_worth_a_cluster(self.executor, node, len(lacking[node]))
            if remark := self.executor.run(tasks[-1], node.accelerated, side_by_side):
                log.warning(remark)
        return tasks

    def _prepare(self) -> list[LoadingTask]:
        """Say what the work will need, and check whatever can be checked before it."""
        lacking = self.lacking()
        for node in lacking:
            if isinstance(node, ImageNode):
                node.check_before()
        insists = self.executor.resources.device == "cuda"
        if any(node.accelerated or insists for node in lacking):
            self.executor.count_gpus()  # one that cannot be used is refused here
        if not self.executor.is_forecast:
            announce(self.executor, lacking)
        require_room(self.executor.cache, lacking)
        return self._load_networks(lacking)

    def begin(self, stages: Collection[str]) -> None:
        """Check the whole plan, and then compute what the first `stages` lack."""
        loaded = self._prepare()
        while self.parts and _stage_of(self.parts[0]) in stages:
            self._build_next()
        loaded.clear()  # until now, this process kept the networks that it had loaded

    def _build_next(self) -> None:
        part = self.parts.pop(0)
        if isinstance(part, NodeGroup):
            part.build(self.executor)
        elif not part.is_built():
            self.executor.run(part.task(), part.accelerated)

    def finish(self) -> None:
        """Compute what the other stages lack."""
        while self.parts:
            self._build_next()


def _stage_of(part: NodeGroup | FileNode) -> str:
    return part.nodes[0].stage if isinstance(part, NodeGroup) else part.stage


def build(executor: Executor, steps: Sequence[Step]) -> None:
    """Compute all that the steps lack."""
    Build(executor, steps).begin({step.node.stage for step in steps})


def settle_unusable_images(sets: Sequence[ImageSet]) -> None:
    """Fail with the list of images whose pixels cannot be used, unless the user chose to skip them."""
    problems = sorted({problem for images in sets for problem in images.unusable.values()})
    if not problems:
        return
    files = "\n  " + listing(problems, 100, "\n  ")
    if not all(images.skip_bad and len(images.unusable) < len(images) for images in sets):
        raise HoipipeError(
            f"{counted(len(problems), 'image')} cannot be used; the others are done:{files}\n"
            "Mend them, or pass --skip-bad-images to go on without them."
        )
    log.warning("skipping %s:%s", counted(len(problems), "unusable image"), files)
