"""Carrying out a plan: computing what each of its steps lacks, shard by shard."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TypeVar

import numpy as np

from hoipipe.cache.artifact import DamagedError
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.pipeline.execution.computing import compute, is_worth_a_cluster
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.forecast import announce, require_room
from hoipipe.pipeline.execution.loading_task import LoadingTask
from hoipipe.pipeline.execution.pending_images import find_pending
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import FileNode, ImageNode, Node
from hoipipe.stages.graph.planning import Step

T = TypeVar("T")
MOST_REPAIRS = 50
NO_IMAGES = np.zeros((0, 2), int)
log = logging.getLogger(__name__)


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
            node.network_source: node
            for node in lacking
            if node.network_source and isinstance(node, ImageNode)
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
            self.executor.gpus  # noqa: B018 (one that cannot be used is refused here)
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


def repairing(work: Callable[[], T], forget: Callable[[], None] = lambda: None) -> T:
    """Do `work`, again if need be: a file that fails its checksum is withdrawn, and so gets rebuilt.

    `forget` drops whatever was worked out from the damaged file.
    """
    for _ in range(MOST_REPAIRS):
        try:
            return work()
        except DamagedError as error:
            log.warning("%s; rebuilding it", error)
            forget()
    return work()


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
