"""What a task is, and what the computation of a node is given."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from hoipipe.cache.shard_reader import RecordReader
from hoipipe.data.arrays import Record
from hoipipe.data.split import Split
from hoipipe.models.perception.interfaces import InputImage

T = TypeVar("T", covariant=True)
Results = Iterator[tuple[int, dict[str, Record]]]  # an image's row, and its records by kind


class Task(Protocol):
    """A piece of work. Whoever runs it sets its `device` first. Unless it is local, it must pickle."""

    device: str

    def __call__(self) -> Any:
        """Do the work."""


@dataclass
class LocalTask:
    """Work that is quick and needs all the labels, so it is done in the process that holds them."""

    work: Callable[[], None]
    device: str = "cpu"

    def __call__(self) -> None:
        """Do it."""
        self.work()


class Openable(Protocol[T]):
    """What a computation runs, before it is loaded: a network, a reader of results, or a head."""

    def open(self, device: str) -> T:
        """Load it, and set the process up for it."""


@dataclass(frozen=True)
class ShardInputs:
    """The images of one task, with their parents' records.

    A computation counts in `tally`, just before it yields the image that it has counted. `batch_size`
    is the user's, if any. `opened` has what the caller holds ready, for which the process is
    then left as it is.
    """

    split: Split
    training: bool
    reader: RecordReader
    device: str
    batch_size: int | None = None
    tally: Counter[str] = field(default_factory=Counter)
    opened: Mapping[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.split)

    def open(self, source: Openable[T]) -> T:
        """A network or a head, ready to be called."""
        ready: T = self.opened[source] if source in self.opened else source.open(self.device)
        return ready

    def image(self, row: int) -> InputImage:
        """An image, not yet decoded."""
        return InputImage(self.split, row)


Computation = Callable[[ShardInputs], Results]
