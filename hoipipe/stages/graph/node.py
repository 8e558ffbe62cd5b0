"""Per-image work: a node of the stage graph, and the task that computes one shard of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hoipipe.cache.artifact import Artifact, ShardLocations
from hoipipe.cache.keys import digest
from hoipipe.cache.remembered import file_checksum
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.cache.unchanged_files import unchanged
from hoipipe.data.arrays import Record
from hoipipe.data.split import Split
from hoipipe.errors import ImageError
from hoipipe.models.devices import prepare_process
from hoipipe.models.perception.catalogue import network_for
from hoipipe.models.perception.network import Network
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.versions import version_of

if TYPE_CHECKING:
    from PIL.Image import Image

Results = Iterator[tuple[int, dict[str, Record]]]  # an image's row, and its records by kind
CUDA_BATCH = 8


@dataclass(frozen=True)
class Work:
    """How a node's records are computed. It holds only paths and settings, and is picklable."""

    network: Network | None = field(default=None, kw_only=True)

    @property
    def accelerated(self) -> bool:
        return self.network is not None

    @property
    def shard_sizes(self) -> tuple[int, int]:
        """The fewest images worth a task, and the most that a killed task should lose."""
        return (1, 64) if self.network else (256, 2048)

    def facets(self, images: ImageSet) -> list[np.ndarray]:
        """Keys per image for anything that it reads beyond its node's facets and parents."""
        return []

    def files(self, images: ImageSet) -> dict[Path, str]:
        """The files that it reads besides the images, with the checksums that its keys hold."""
        if not self.network:
            return {}
        return dict(zip(self.network.files, self.network.checksums, strict=True))

    def check(self) -> None:
        """Raise, before any work starts, if a package or a network that it needs is missing."""
        if self.network:
            self.network.check()

    def review(self, tally: Counter[str]) -> str:
        """Raise if the counts of the finished shards show a fault; else say what is worth saying."""
        return ""

    def run(self, shard: "ShardTask") -> Results:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Node:
    """An image's key hashes the named `facets` of the image, and its keys in `parents`."""

    artifact: Artifact
    work: Work
    parents: tuple["Node", ...]
    facets: tuple[str, ...]

    @property
    def kind(self) -> str:
        return self.artifact.kind


def node(
    cache: Path,
    file: str,
    work: Work,
    settings: dict[str, Any],
    parents: Sequence[Node | None] = (),
    facets: tuple[str, ...] = (),
    inputs: dict[str, str] | None = None,
    notes: dict[str, Any] | None = None,
    head: str = "",
) -> Node:
    """`file` is the kind with its format's suffix. `head` names the head that the work runs."""
    version = version_of(Path(file).stem, head, work.network.loader if work.network else "")
    present = tuple(parent for parent in parents if parent)
    keys = {parent.kind: parent.artifact.key for parent in present} | (inputs or {})
    artifact = Artifact(
        cache, Path(file).stem, Path(file).suffix, version, settings, keys, notes or {}
    )
    return Node(artifact, work, present, facets)


def open_network(cache: Path, setting: str, settings: Settings, download: bool) -> Network:
    """The network that a setting names, with its files' checksums."""
    network = network_for(setting, settings, download)
    checksums = tuple(file_checksum(cache, path, setting) for path in network.files)
    return replace(network, checksums=checksums)


def identity(network: Network, setting: str) -> dict[str, str]:
    """A network as an input: the same wherever its files lie."""
    return {setting: digest(network.loader, network.checksums)}


@dataclass(frozen=True)
class Output:
    artifact: Artifact
    items: np.ndarray  # each image's key
    wanted: np.ndarray  # whether the cache lacks it


@dataclass(frozen=True)
class Outcome:
    failures: dict[int, str]  # why an image could not be used, by row
    written: int  # bytes


@dataclass
class ShardTask:
    """A task. Calling it writes one shard per output, if its `files` had these checksums all along."""

    work: Work
    split: Split
    training: bool
    places: dict[str, ShardLocations]
    outputs: dict[str, Output]
    files: dict[Path, str]
    device: str = "cpu"
    tally: Counter[str] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.split)

    @cached_property
    def reader(self) -> ShardReader:
        return ShardReader(self.places)

    def size(self, row: int) -> tuple[int, int]:
        width, height = self.split.images.size[row].tolist()
        return width, height

    def load(self) -> Any:
        assert self.work.network
        return self.work.network.load(prepare_process(self.device))

    def _decode(self, rows: Sequence[int]) -> list[tuple[int, "Image"]]:

        decoded = []
        for row in rows:
            try:
                decoded.append((row, self.split.load_image(row)))
            except ImageError as error:
                self.failures[row] = str(error)
        return decoded

    def batches(self, rows: Sequence[int] | None = None) -> Iterator[list[tuple[int, "Image"]]]:
        """Decoded images, with the next batch decoded meanwhile. A CPU gains nothing by batching."""
        size = CUDA_BATCH if self.device == "cuda" else 1
        shape = self.split.images.size
        order = sorted(range(len(self)) if rows is None else rows, key=lambda r: tuple(shape[r]))
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(self._decode, order[:size])
            for start in range(size, len(order) + size, size):
                batch, ahead = (
                    ahead.result(),
                    pool.submit(self._decode, order[start : start + size]),
                )
                if batch:
                    yield batch

    def __call__(self) -> Outcome:
        self.tally.clear()
        with unchanged(self.files):
            results = dict(self.work.run(self))
        written = 0
        for kind, output in self.outputs.items():
            if rows := [row for row in sorted(results) if output.wanted[row]]:
                records = [results[row][kind] for row in rows]
                names = self.split.images.name[rows].tolist()
                stored = output.artifact.write_shard(output.items[rows], names, records, self.tally)
                written += stored.path.stat().st_size
        return Outcome(self.failures, written)
