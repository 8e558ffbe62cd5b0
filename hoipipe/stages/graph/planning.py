"""The one walk of the graph: from what is wanted back to all that it needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import FileNode, Node


@dataclass(frozen=True)
class Step:
    """A stored node, and the images that it must hold. A `FileNode` has no such images."""

    node: Node
    subsets: list[Subset]


def _merged(subsets: Iterable[Subset]) -> list[Subset]:
    """One subset per image set, with every row that any of these has."""
    masks: dict[ImageSet, np.ndarray] = {}
    for subset in subsets:
        masks.setdefault(subset.images, np.zeros(len(subset.images), bool))[subset.rows] = True
    return [Subset(images, np.flatnonzero(mask)) for images, mask in masks.items()]


def plan_steps(nodes: Sequence[Node], wanted: Mapping[Node, Sequence[Subset]]) -> list[Step]:
    """The steps that give what is `wanted`, in the order of `nodes`, which lists parents first."""
    demands = defaultdict(list, {node: list(subsets) for node, subsets in wanted.items()})
    steps = []
    for node in reversed(nodes):
        if node not in demands:
            continue
        subsets = _merged(demands[node])
        if isinstance(node, FileNode):
            of_parents = node.demands()
        else:
            of_parents = dict.fromkeys(node.image_parents, subsets)
        for parent in node.parents:
            demands[parent] += of_parents.get(parent, [])
        if node.stored:
            steps.append(Step(node, subsets))
    return steps[::-1]
