"""The images that a group of nodes still lacks, as tasks in the order that suits their computation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hoipipe.cache.keys import combine, is_among
from hoipipe.data.arrays import object_array
from hoipipe.pipeline.execution.shard_task import ShardOutput, ShardTask
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import ImageNode, locations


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
        if nodes[0].network_source:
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
    if nodes[0].network_source:
        by_turning = defaultdict(list)
        for task in tasks:
            by_turning[task.split.upright].append(task)
        tasks = [ShardTask.pooled(alike) for alike in by_turning.values()]
        if nodes[0].batched_by_shape:
            return [(task, by_aspect(task.split.images.size)) for task in tasks]
    if not tasks[0].inputs:
        return [(task, np.arange(len(task.split))) for task in tasks]
    return [(task, next(iter(task.inputs.values())).reading_order()) for task in tasks]
