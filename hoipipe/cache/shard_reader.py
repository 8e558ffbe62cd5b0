"""Reading records by image, through a bounded set of open, verified shards."""

from collections import OrderedDict
from collections.abc import Mapping

from hoipipe.cache.artifact import ShardLocations, StoredFile
from hoipipe.cache.shard_formats import FORMATS, OpenShard
from hoipipe.data.arrays import Record
from hoipipe.errors import HoipipeError, listing

BUDGET = 256 * 2**20  # this also caps the open HDF5 files, at 256


class ShardReader:
    """Make it in the process that reads. Each shard is verified when it is first opened."""

    def __init__(self, places: Mapping[str, ShardLocations]) -> None:
        self.places = places
        self._open: OrderedDict[str, OpenShard] = OrderedDict()
        self._verified: set[str] = set()

    def _shard(self, stored: StoredFile) -> OpenShard:
        name = stored.checksum
        if name not in self._open:
            path = stored.path if name in self._verified else stored.verified()
            self._verified.add(name)
            self._open[name] = FORMATS[path.suffix](path)
            while len(self._open) > 1 and sum(s.weight for s in self._open.values()) > BUDGET:
                self._open.popitem(last=False)
        self._open.move_to_end(name)
        return self._open[name]

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def read(self, name: str, image: int, **rows: int) -> Record:
        """An image's record in the named artifact. `rows` picks one row of a field."""
        if name not in self.places:
            raise HoipipeError(f"there are no {name} to read here, only {listing(self.places)}")
        places = self.places[name]
        return self._shard(places.shards[places.shard[image]]).read(places.position[image], rows)
