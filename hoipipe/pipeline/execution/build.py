"""Carrying out a plan: computing what each of its steps lacks, shard by shard."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import numpy as np

from hoipipe.cache.artifact import DamagedError
from hoipipe.cache.keys import combine, is_among
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.sharding import cut
from hoipipe.progress import progress
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import FileNode, ImageNode, locations
from hoipipe.stages.graph.planning import Step
from hoipipe.stages.graph.task import ShardOutput, ShardTask

T = TypeVar("T")
MOST_REPAIRS = 50
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PendingImages:
    """The images of one set that a group of nodes still has to compute, and which node lacks which."""

    subset: Subset
    lacking: dict[ImageNode, np.ndarray]  # a mask over the subset

    def tasks(self, shards: Sequence[np.ndarray]) -> Iterator[ShardTask]:
        """A task for each shard, which is given as positions in the subset."""
        images = self.subset.images
        nodes = [node for node, lacks in self.lacking.items() if lacks.any()]
        inputs = locations({parent for node in nodes for parent in node.image_parents}, self.subset)
        compute = nodes[0].computation()
        for places in shards:
            shard = Subset(images, self.subset.rows[places])
            outputs = [
                ShardOutput(
                    node.artifact, node.image_keys(images)[shard.rows], self.lacking[node][places]
                )
                for node in nodes
            ]
            yield ShardTask(
                compute=compute,
                split=shard.sized,
                training=images.training,
                inputs={name: stored[places] for name, stored in inputs.items()},
                outputs=outputs,
                files=nodes[0].files(shard),
            )


def _pending(nodes: Sequence[ImageNode], subsets: Sequence[Subset]) -> list[PendingImages]:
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


def _check_space(cache: Path, bytes_per_image: float, images_left: int) -> None:
    """Stop if the rest of a stage cannot fit."""
    needed = bytes_per_image * images_left
    free = shutil.disk_usage(cache).free
    if needed > 2**30:
        log.info("this will take about %.1f GB more; %.1f GB are free", needed / 1e9, free / 1e9)
    if needed > free:
        raise HoipipeError(
            f"the other {images_left:,} images need about {needed / 1e9:.1f} GB in "
            f"{cache}, which has {free / 1e9:.1f} GB free. Finished work is "
            "kept. Make room (see `hoipipe gc`), or move the cache and pass --cache."
        )


def _compute(
    executor: Executor, nodes: Sequence[ImageNode], pending: Sequence[PendingImages]
) -> None:
    """Run a group's tasks. The first full shard's worth of images shows how much room it will take."""
    fewest, most = nodes[0].shard_sizes
    if executor.resources.shard_size:
        fewest = most = executor.resources.shard_size
    shards = cut(
        [np.arange(len(images.subset)) for images in pending], executor.workers, fewest, most
    )
    tasks = (
        task for images, own in zip(pending, shards, strict=True) for task in images.tasks(own)
    )
    sizes = [len(shard) for own in shards for shard in own]
    total = sum(sizes)
    largest = max(sizes)
    worth_a_cluster = total > fewest and len(sizes) > 1
    done = written = 0
    with progress(", ".join(node.name for node in nodes), total, "image") as bar:
        for number, result in executor.map(tasks, worth_a_cluster, nodes[0].accelerated):
            if isinstance(result, HoipipeError):
                raise result
            bar.update(sizes[number])
            if done < largest:
                done += sizes[number]
                written += result
                if done >= largest:
                    _check_space(nodes[0].cache, written / done, total - done)


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes that one computation gives together, with the images that they must hold."""

    nodes: list[ImageNode]
    subsets: list[Subset]

    def is_finished(self) -> bool:
        """Whether their keys are known, and the cache holds every image."""
        return not self.nodes[0].waits_for() and not _pending(self.nodes, self.subsets)

    def build(self, executor: Executor, known_finished: bool) -> None:
        """Compute what is lacking, and check the whole."""
        pending = [] if known_finished else _pending(self.nodes, self.subsets)
        if pending:
            _compute(executor, self.nodes, pending)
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


def build(executor: Executor, steps: Sequence[Step]) -> None:
    """Compute what the steps lack. Whatever can be checked beforehand is checked before any work."""
    parts = list(_grouped(steps))
    groups = [part for part in parts if isinstance(part, NodeGroup)]
    unfinished = [group for group in groups if not group.is_finished()]
    for group in unfinished:
        group.nodes[0].check_before()
    if executor.resources.device == "cuda" and unfinished:
        log.info("using %d GPUs", executor.gpus)
    for part in parts:
        if isinstance(part, NodeGroup):
            part.build(executor, known_finished=part not in unfinished)
        elif not part.is_built():
            executor.run(part.task(), part.accelerated)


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
