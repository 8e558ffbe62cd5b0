"""The base classes of the stage graph's nodes, and the planning of which nodes a result needs."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from hoipipe.cache.artifact import Artifact, DamagedError, ShardLocations, StoredFile
from hoipipe.cache.file_formats import FORMAT
from hoipipe.cache.keys import combine, digest
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.graph.sources import Source, SourceKey
from hoipipe.stages.graph.task import Computation, Task
from hoipipe.versions import version_of

T = TypeVar("T", covariant=True)
NETWORK_SHARD_SIZES = (1, 64)  # a network is slow enough for one image to be worth a task
NO_SOURCE = SourceKey(settings={}, inputs={}, code="", notes={})


class Node:
    """Base class of the graph's nodes. Each stands for one artifact, whose key is computed lazily.

    The key hashes the versions of its `kind` and its `code`, its `settings`, its `inputs`, and the
    keys of its parents that are `ImageNode`s. Those that are `FileNode`s enter by their content,
    through `inputs`, so the key is known only once they are built. A node that has a `source` also
    has that source's key. With no `cache`, as in a `Predictor`, it can compute but has no artifact.
    """

    stage: ClassVar[str]
    kind: str  # the artifact's folder in the cache
    suffix: ClassVar[str]  # of its files
    format: ClassVar[int] = FORMAT

    source: Source[Any] | None = None

    def __init__(self, cache: Path | None, parents: Iterable["Node"] = ()) -> None:
        self.cache = cache
        self.parents = tuple(parents)

    @property
    def name(self) -> str:
        """The node's name in its children's keys and in `status`. It is unique within a graph."""
        return self.kind

    @property
    def stored(self) -> bool:
        """Whether the node has files in the cache. A node with none is never built."""
        return True

    @property
    def accelerated(self) -> bool:
        """Whether the node's tasks gain from a GPU."""
        return self.network is not None and not self.network.cpu_only

    def settings(self) -> dict[str, Any]:
        """Return the settings that go into the key, by their full names."""
        return {}

    def inputs(self) -> dict[str, str]:
        """Return hashes of the key's other inputs that are the same for all images, such as weights."""
        return {}

    def code(self) -> str:
        """Return the `versions.py` name of the shipped head that the node runs or subclasses, if any."""
        return ""

    def notes(self) -> dict[str, Any]:
        """Return provenance that is stored with the artifact, and is not in its key."""
        return {}

    @property
    def image_parents(self) -> list["ImageNode"]:
        return [parent for parent in self.parents if isinstance(parent, ImageNode)]

    @property
    def network(self) -> NetworkSpec[Any] | None:
        """The network that the node runs on the images' pixels, if any."""
        return self.source if isinstance(self.source, NetworkSpec) else None

    @property
    def needs_pixels(self) -> bool:
        """Whether the node, or an ancestor by way of `image_parents`, reads the images' pixels."""
        return bool(self.network) or any(parent.needs_pixels for parent in self.image_parents)

    def waits_for(self) -> str:
        """Return why the key cannot be computed yet, or the empty string."""
        if self.source and (cause := self.source.not_downloaded()):
            return cause
        for parent in self.parents:
            if cause := parent.waits_for():
                return cause
            if isinstance(parent, FileNode) and not parent.is_built():
                return f"waits for {parent.stage}"
        return ""

    def _source_key(self) -> SourceKey:
        return self.source.key() if self.source else NO_SOURCE

    @cached_property
    def artifact(self) -> Artifact:
        """The node's key and place in the cache. It is valid only once `waits_for` is empty."""
        assert self.cache
        source = self._source_key()
        parents = {parent.name: parent.artifact.key for parent in self.image_parents}
        return Artifact(
            cache=self.cache,
            kind=self.kind,
            suffix=self.suffix,
            version=version_of(self.kind, source.code, self.code()),
            settings=source.settings | self.settings(),
            inputs=parents | source.inputs | self.inputs(),
            notes=source.notes | self.notes(),
            format=self.format,
        )

    def signature(self) -> str:
        """Return the key or, until it is known, a hash that nodes share only if their keys will match."""
        if not self.waits_for():
            return self.artifact.key
        settings = self._source_key().settings | self.settings()
        return digest(self.kind, settings, [parent.signature() for parent in self.parents])


class ImageNode(Node, ABC):
    """A node with a record per image, stored in shards. A subclass implements `computation`.

    An image's key hashes its `fingerprints` and its keys in the parents.
    """

    # Whether its network's input follows the image's shape.
    batched_by_shape: ClassVar[bool] = False

    def __init__(self, cache: Path | None, parents: Iterable[Node] = ()) -> None:
        super().__init__(cache, parents)
        self._image_keys: dict[ImageSet, np.ndarray] = {}

    @abstractmethod
    def computation(self) -> Computation:
        """Return the function that a worker calls on each shard. It must pickle."""

    @property
    def group(self) -> Hashable:
        """A value that adjacent nodes share if one computation yields the records of them all."""
        return self

    @property
    def shard_sizes(self) -> tuple[int, int]:
        """The fewest images worth a task, and the most that a killed task should lose."""
        return NETWORK_SHARD_SIZES if self.network else (256, 2048)

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Return fingerprints (images,) of each thing that the node reads of the image itself."""
        return self.source.fingerprints(images) if self.source else []

    def files(self, subset: Subset) -> dict[Path, str]:
        """Return the checksums of the files that the node reads for these images, besides the images."""
        return self.source.files(subset) if self.source else {}

    def check_before(self) -> None:
        """Raise, before any work starts, if a package or a network that the node needs is missing."""
        if self.source:
            self.source.check()

    def check_after(self, subsets: Sequence[Subset]) -> str:
        """Raise if the finished records show a fault in the input. Return a note for the user, or ""."""
        return ""

    def image_keys(self, images: ImageSet) -> np.ndarray:
        """Return each image's key within the artifact."""
        if images not in self._image_keys:
            inherited = [parent.image_keys(images) for parent in self.image_parents]
            self._image_keys[images] = combine(*self.fingerprints(images), *inherited)
        return self._image_keys[images]

    def locate(self, subset: Subset) -> ShardLocations:
        """Return where each of these images is stored, if it is."""
        return self.artifact.locate(self.image_keys(subset.images)[subset.rows])

    def tally(self, subsets: Sequence[Subset]) -> Counter[str]:
        """Sum the counts that the computation stored in the shards that hold these images."""
        shards = {
            shard for subset in subsets for shard in locations([self], subset)[self.name].shards
        }
        return sum((Counter(shard.tally) for shard in shards), Counter())


class SourceNode(ImageNode, ABC, Generic[T]):
    """An image node whose records come from a `source`, which opens as a T."""

    source: Source[T]

    def __init__(self, source: Source[T], parents: Iterable[Node] = ()) -> None:
        super().__init__(source.cache, parents)
        self.source = source


class FileNode(Node, ABC):
    """A node with one file for the whole run. A subclass implements `task`."""

    def demands(self) -> dict[Node, list[Subset]]:
        """Return the images that the node needs from each of its `image_parents`."""
        return {}

    @abstractmethod
    def task(self) -> Task:
        """Return the task that writes the node's file. The parents must be built."""

    def checkpoint(self) -> StoredFile | None:
        """Return the file from which an unfinished task can resume, if there is one."""
        return None

    def is_built(self) -> bool:
        return self.artifact.single() is not None

    def stored_file(self) -> StoredFile:
        """Return the file of a built node. Raise `DamagedError` if it is gone."""
        stored = self.artifact.single()
        if not stored:
            raise DamagedError(f"{self.artifact.folder} has lost its file")
        return stored


def locations(nodes: Iterable[ImageNode], subset: Subset) -> dict[str, ShardLocations]:
    """Return, by node name, where the stored ones of these built nodes hold these images."""
    every_row = np.arange(len(subset))
    return {node.name: node.locate(subset)[every_row] for node in nodes if node.stored}


def reader_for(nodes: Iterable[ImageNode], subset: Subset) -> ShardReader:
    """Return a reader of these built nodes' records, indexed by position in the subset."""
    return ShardReader(locations(nodes, subset))


@dataclass(frozen=True)
class Step:
    """A stored node, and the images that it must hold. A `FileNode` has no such images."""

    node: Node
    subsets: list[Subset]


def _merged(subsets: Iterable[Subset]) -> list[Subset]:
    """Merge subsets into one per image set, with the union of their rows."""
    masks: dict[ImageSet, np.ndarray] = {}
    for subset in subsets:
        masks.setdefault(subset.images, np.zeros(len(subset.images), bool))[subset.rows] = True
    return [Subset(images, np.flatnonzero(mask)) for images, mask in masks.items()]


def plan_steps(nodes: Sequence[Node], wanted: Mapping[Node, Sequence[Subset]]) -> list[Step]:
    """Return the steps that produce what is `wanted`, in the order of `nodes`: parents first."""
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
