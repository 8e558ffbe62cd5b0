"""Reading records by image, through a bounded set of open, verified shards."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Protocol

from hoipipe.cache.artifact import ShardLocations, StoredFile
from hoipipe.cache.shard_formats import FORMATS, OpenShard
from hoipipe.data.arrays import Record
from hoipipe.errors import HoipipeError, listing

BUDGET = 256 * 2**20  # bytes for the open shards; this also caps the open HDF5 files, at 256


class RecordReader(Protocol):
    """Images' records, by their artifact's name and the image's position."""

    def __contains__(self, name: str) -> bool: ...

    def read(self, name: str, image: int, **rows: int) -> Record:
        """An image's record. `rows` picks one row of a field."""


class ShardReader:
    """Reads images' records from several artifacts, given each one's locations by its name.

    Make it in the process that reads. Each shard is verified when it is first opened.
    """

    def __init__(self, places: Mapping[str, ShardLocations]) -> None:
        self.places = places
        self._open: OrderedDict[str, OpenShard] = OrderedDict()
        self._verified: set[str] = set()

    def _shard(self, stored: StoredFile) -> OpenShard:
        """The file as an open shard. Opening one closes the least recently used, to stay in `BUDGET`."""
        checksum = stored.checksum
        if checksum not in self._open:
            path = stored.path if checksum in self._verified else stored.verified()
            self._verified.add(checksum)
            self._open[checksum] = FORMATS[path.suffix](path)
            while len(self._open) > 1 and self._open_bytes() > BUDGET:
                self._open.popitem(last=False)
        self._open.move_to_end(checksum)
        return self._open[checksum]

    def _open_bytes(self) -> int:
        return sum(shard.weight for shard in self._open.values())

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def read(self, name: str, image: int, **rows: int) -> Record:
        """An image's record in the named artifact. `rows` picks one row of a field."""
        if name not in self.places:
            raise HoipipeError(f"there are no {name} to read here, only {listing(self.places)}")
        locations = self.places[name]
        stored = locations.shards[locations.shard[image]]
        return self._shard(stored).read(locations.position[image], rows)
