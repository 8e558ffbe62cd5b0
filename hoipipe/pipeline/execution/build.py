"""Carrying out a plan: finding what each step lacks, cutting that into tasks, and running them."""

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
    """A task that loads a network where it will run, and keeps it loaded while the task lives."""

    spec: NetworkSpec[Any]
    device: str = "cpu"
    network: Any = None

    def __call__(self) -> str:
        """Load the network, and return its warning for the user, or the empty string."""
        self.network = self.spec.open(self.device)
        return str(self.network.remark)


@dataclass
class StageProgress:
    """A stage's progress bar, which estimates the disk needed from the first `sample` images."""

    bar: Any
    cache: Path
    total: int
    sample: int
    done: int = 0
    size: int = 0

    def add(self, shard: StoredShard) -> None:
        """Count a stored shard, and raise if the rest will not fit on the disk."""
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
    """Return whether so many images make more than one task."""
    return images > (executor.resources.shard_size or node.shard_sizes[0])


def compute(
    executor: Executor, nodes: Sequence[ImageNode], pending: Sequence[PendingImages]
) -> None:
    """Cut the `pending` images into tasks, run those, and store the records of the `nodes`."""
    first = nodes[0]
    resources = executor.resources
    wholes = whole_tasks(pending)
    orders = [order for _, order in wholes]
    total = sum(map(len, orders))
    parallel = is_worth_a_cluster(executor, first, total)
    gpus = executor.count_gpus() if first.accelerated else 0
    runs_in_process = executor.runs_in_process(parallel, first.accelerated)

    fewest, most = first.shard_sizes
    if gpus and first.network:
        fewest = most = GPU_SHARD
    if resources.shard_size:
        fewest = most = resources.shard_size
    cuts = cut(orders, gpus or executor.workers, fewest, most)
    shard_size = max(len(rows) for task_rows in cuts for rows in task_rows)
    if first.network and (runs_in_process or gpus):
        longest = max(LONG_TASK // shard_size, 1) * shard_size
        cuts = cut(orders, gpus or 1, longest if runs_in_process else shard_size, longest)

    with progress(", ".join(node.name for node in nodes), total, "image") as bar:
        stage = StageProgress(bar, first.artifact.cache, total, sample=shard_size)

        def tasks() -> Iterator[ShardTask]:
            for (whole, _), task_rows in zip(wholes, cuts, strict=True):
                for rows in task_rows:
                    yield replace(
                        whole.take(rows),
                        shard_size=shard_size,
                        batch_size=resources.batch_size,
                        report=stage.add if runs_in_process else None,
                    )

        for _, result in executor.map(tasks(), parallel, first.accelerated):
            if isinstance(result, HoipipeError):
                raise result
            for shard in [] if runs_in_process else result:
                stage.add(shard)


def _sizes(subset: Subset) -> np.ndarray:
    return np.asarray(subset.images.sized.images.size[subset.rows])


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes that share one computation, with the images that they must hold."""

    nodes: list[ImageNode]
    subsets: list[Subset]

    @cached_property
    def lacking(self) -> dict[Node, np.ndarray]:
        """The sizes (N, 2) of the images that each node lacks; of all, if its key is not known yet."""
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
        """Compute the missing images, and then run the first node's check on all of them."""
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
    """The execution of a plan's steps, in order. Nothing is computed until `begin`."""

    def __init__(self, executor: Executor, steps: Sequence[Step]) -> None:
        self.executor = executor
        self.remaining = list(_grouped(steps))

    def lacking(self) -> dict[Node, np.ndarray]:
        """Return each unfinished node, with the sizes (N, 2) of the images that it lacks."""
        lacking: dict[Node, np.ndarray] = {}
        for work in self.remaining:
            if isinstance(work, NodeGroup):
                lacking |= work.lacking
            elif work.waits_for() or not work.is_built():
                lacking[work] = NO_IMAGES
        return lacking

    def _load_networks(self, lacking: dict[Node, np.ndarray]) -> list[LoadingTask]:
        """Load each network that has work, where that work will be done."""
        nodes = {
            node.network: node for node in lacking if node.network and isinstance(node, ImageNode)
        }
        tasks = []
        for spec, node in reversed(nodes.items()):  # a worker keeps the last, and needs it first
            tasks.append(LoadingTask(spec))
            parallel = is_worth_a_cluster(self.executor, node, len(lacking[node]))
            if remark := self.executor.run(tasks[-1], node.accelerated, parallel):
                log.warning(remark)
        return tasks

    def _prepare(self) -> list[LoadingTask]:
        """Log the forecast, run the checks that need no results, and load the networks."""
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
        while self.remaining and _stage_of(self.remaining[0]) in stages:
            self._build_next()
        loaded.clear()  # until now, this process kept the networks that it had loaded

    def _build_next(self) -> None:
        work = self.remaining.pop(0)
        if isinstance(work, NodeGroup):
            work.build(self.executor)
        elif not work.is_built():
            self.executor.run(work.task(), work.accelerated)

    def finish(self) -> None:
        """Compute the steps that `begin` has left."""
        while self.remaining:
            self._build_next()


def _stage_of(work: NodeGroup | FileNode) -> str:
    return work.nodes[0].stage if isinstance(work, NodeGroup) else work.stage


def build(executor: Executor, steps: Sequence[Step]) -> None:
    """Compute all that the steps lack."""
    Build(executor, steps).begin({step.node.stage for step in steps})


def check_unusable_images(sets: Sequence[ImageSet]) -> None:
    """Raise with a list of the unusable images, or only warn if the user chose to skip them."""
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
