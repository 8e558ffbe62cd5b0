"""A node whose records come from a source."""

from abc import ABC
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import ImageNode, Node
from hoipipe.stages.graph.sources import NetworkSource, Source

T = TypeVar("T", covariant=True)
NETWORK_SHARD_SIZES = (1, 64)


class SourcedNode(ImageNode, ABC, Generic[T]):
    """A node that runs a T from its `source`, and takes its key from that."""

    def __init__(self, source: Source[T], parents: Iterable[Node] = ()) -> None:
        super().__init__(source.cache, parents)
        self.source = source

    @property
    def network_source(self) -> NetworkSource[Any] | None:
        """The source, if it is one."""
        return self.source if isinstance(self.source, NetworkSource) else None

    @property
    def accelerated(self) -> bool:
        """Whether the source is a network that a GPU can run."""
        return self.network_source is not None and not self.network_source.cpu_only

    @property
    def shard_sizes(self) -> tuple[int, int]:
        """A network is slow enough for one image to be worth a task."""
        return NETWORK_SHARD_SIZES if self.network_source else super().shard_sizes

    def settings(self) -> dict[str, Any]:
        """The source's."""
        return self.source.settings()

    def inputs(self) -> dict[str, str]:
        """The source's."""
        return self.source.inputs()

    def code(self) -> str:
        """The source's network."""
        return self.source.code()

    def notes(self) -> dict[str, Any]:
        """What the user called the source."""
        return self.source.notes()

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Of what the source reads."""
        return self.source.fingerprints(images)

    def files(self, subset: Subset) -> dict[Path, str]:
        """Those that the source reads."""
        return self.source.files(subset)

    def waits_for(self) -> str:
        """The source's download, if it is not here."""
        return self.source.not_downloaded() or super().waits_for()

    def check_before(self) -> None:
        """Raise if the source could not be opened."""
        self.source.check()
