"""Reading records by image, through a bounded set of open, verified shards."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Protocol

from hoipipe.cache.artifact import DamagedError, ShardLocations, StoredFile
from hoipipe.cache.shard_formats import FORMATS, OpenShard
from hoipipe.data.arrays import Record
from hoipipe.errors import HoipipeError, listing

# Bytes for the open shards of a reader that takes images in their stored order.
BUDGET = 256 * 2**20


class RecordReader(Protocol):
    """Anything that reads a record, given an artifact's name and an image's position."""

    def __contains__(self, name: str) -> bool: ...

    def read(self, name: str, image: int, **rows: int) -> Record:
        """Return an image's record in the named artifact. `rows` picks one row of a field."""


class ShardReader:
    """A `RecordReader` over cached shards. `places` has each artifact's locations, by its name.

    It keeps at most `budget` bytes of shards in memory (but always one shard), and no file open.
    """

    def __init__(self, places: Mapping[str, ShardLocations], budget: int = BUDGET) -> None:
        self.places = places
        self._free_bytes = budget
        self._open: OrderedDict[str, OpenShard] = OrderedDict()

    def _shard(self, stored: StoredFile) -> OpenShard:
        """Return the open shard for a file, evicting the least recently used to stay in budget."""
        checksum = stored.checksum
        if checksum not in self._open:
            try:
                self._open[checksum] = FORMATS[stored.path.suffix](stored.trusted())
            except (OSError, ValueError):
                stored.verified()  # a damaged file is withdrawn, and any other error stands
                raise
            self._free_bytes -= self._open[checksum].memory_bytes
            while len(self._open) > 1 and self._free_bytes < 0:
                _, closed = self._open.popitem(last=False)
                self._free_bytes += closed.memory_bytes
        self._open.move_to_end(checksum)
        return self._open[checksum]

    def open_all(self) -> None:
        """Open every shard, so that processes which are forked afterwards share them."""
        for locations in self.places.values():
            for stored in locations.shards:
                self._shard(stored)

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def read(self, name: str, image: int, **rows: int) -> Record:
        if name not in self.places:
            raise HoipipeError(f"there are no {name} to read here, only {listing(self.places)}")
        locations = self.places[name]
        stored = locations.shards[locations.shard[image]]
        try:
            return self._shard(stored).read(locations.position[image], rows)
        except (FileNotFoundError, EOFError):
            stored.withdraw()
            raise DamagedError(f"{stored.path} is damaged") from None
