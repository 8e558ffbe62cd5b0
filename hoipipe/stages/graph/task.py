"""Tasks, which executors run, and the inputs and results of a node's computation on one shard."""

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
    """A unit of work. Its runner sets `device` first. Unless it is a `LocalTask`, it must pickle."""

    device: str

    def __call__(self) -> Any:
        """Do the work."""


@dataclass
class LocalTask:
    """A quick task that needs all the labels, and so runs in the process that holds them."""

    work: Callable[[], None]
    device: str = "cpu"

    def __call__(self) -> None:
        self.work()


class Openable(Protocol[T]):
    """Something that a computation loads and then runs: a network, a reader of results, or a head."""

    def open(self, device: str) -> T:
        """Set the process up for `device`, and return the loaded object."""


@dataclass(frozen=True)
class ShardInputs:
    """The images of one task, with a reader of the parent nodes' records.

    A computation adds an image's counts to `tally` just before it yields that image. `batch_size` is
    the user's, if any. `opened` has the networks and heads that the caller has already loaded: using
    one does not set the process up again.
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
        """Return the loaded network or head, from `opened` if it is there."""
        ready: T = self.opened[source] if source in self.opened else source.open(self.device)
        return ready

    def image(self, row: int) -> InputImage:
        """Return the image at `row`, not yet decoded."""
        return InputImage(self.split, row)


Computation = Callable[[ShardInputs], Results]
