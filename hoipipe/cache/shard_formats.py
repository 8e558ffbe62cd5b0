"""The file formats of shards. A shard holds many images' records; a record is one image's arrays."""

import json
import math
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from hoipipe.data.arrays import Record

METADATA = "hoipipe"  # the key under which a file holds its description


class OpenShard(Protocol):
    """A shard that is open for reading."""

    memory_bytes: int  # the cost of keeping it open

    def read(self, position: int, rows: dict[str, int]) -> Record:
        """Return the record of the image at `position`. `rows` picks one row of a named field."""


def _edges(counts: Sequence[int]) -> list[int]:
    """Return the row at which each image begins, followed by the total number of rows."""
    return [0, *np.cumsum(counts).tolist()]


def _rows_at(position: int, edges: np.ndarray, only: int | None) -> slice:
    """Return the slice of one image's rows in a field, or of `only` one of those rows."""
    start, stop = edges[position : position + 2].tolist()
    return slice(start, stop) if only is None else slice(start + only, start + only + 1)


class Parquet:
    """A shard as a Parquet table, with a row per instance. Opening it reads it whole.

    The columns `image` and `instance` join the tables of one run.
    """

    @staticmethod
    def write(path: Path, names: Sequence[str], records: Sequence[Record], about: Any) -> None:
        """Write the named images' records, with `about` in the table's metadata."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        counts = [len(next(iter(record.values()))) for record in records]
        edges = _edges(counts)
        row_in_image = np.arange(edges[-1]) - np.repeat(edges[:-1], counts)
        columns = {
            "image": pa.array(np.repeat(np.array(names, object), counts), pa.string()),
            "instance": pa.array(row_in_image, pa.int32()),
        }
        shapes = {}
        for name in records[0]:
            values = np.concatenate([record[name] for record in records])
            column = pa.array(values.ravel(), pa.string() if values.dtype == object else None)
            for size in reversed(values.shape[1:]):
                column = pa.FixedSizeListArray.from_arrays(column, size)
            columns[name] = column
            shapes[name] = values.shape[1:]
        layout = json.dumps({**about, "edges": edges, "shapes": shapes})
        pq.write_table(pa.table(columns, metadata={METADATA: layout}), path, compression="zstd")

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet as pq

        with pq.ParquetFile(path) as file:
            layout = json.loads(file.schema_arrow.metadata[METADATA.encode()])
            table = file.read(list(layout["shapes"]), use_threads=False)
        self.fields = {}
        for name, shape in layout["shapes"].items():
            column = table[name].combine_chunks()
            for _ in shape:
                column = column.flatten()
            self.fields[name] = column.to_numpy(zero_copy_only=False).reshape(-1, *shape)
        self.edges = np.array(layout["edges"])
        self.memory_bytes = 2 * table.nbytes

    def read(self, position: int, rows: dict[str, int]) -> Record:
        return {
            name: values[_rows_at(position, self.edges, rows.get(name))]
            for name, values in self.fields.items()
        }


class StoredRows(NamedTuple):
    """A contiguous array that starts at `offset` in a file. `shape` is that of one row."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def read(self, file: BufferedReader, rows: slice) -> np.ndarray:
        """Read a range of rows. Raise `EOFError` if the file ends before them."""
        values = np.empty((rows.stop - rows.start, *self.shape), self.dtype)
        file.seek(self.offset + rows.start * math.prod(self.shape) * values.itemsize)
        if values.size and file.readinto(values.data) < values.nbytes:
            raise EOFError
        return values


class Hdf5:
    """A shard as an HDF5 file, with a contiguous dataset per field. It is read an image at a time.

    `edges/<field>` says where each image's rows begin. Opening a shard only notes the datasets'
    offsets, so it holds no file open, takes none of h5py's locks, and survives a fork.
    """

    @staticmethod
    def write(path: Path, names: Sequence[str], records: Sequence[Record], about: Any) -> None:
        """Write the named images' records, with `about` in the file's attributes."""
        import h5py

        # Built in memory: HDF5 cannot recover from a failed write, as on a full disk.
        with h5py.File(path.name, "w", driver="core", backing_store=False) as file:
            file.attrs[METADATA] = json.dumps(about)
            file["image"] = np.array([name.encode() for name in names])
            for name in records[0]:
                file[name] = np.concatenate([record[name] for record in records])
                file[f"edges/{name}"] = _edges([len(record[name]) for record in records])
            file.flush()
            path.write_bytes(file.id.get_file_image())

    def __init__(self, path: Path) -> None:
        import h5py

        self.path = path
        self.fields = {}
        with h5py.File(path, "r", locking=False) as file:
            self.edges = {name: edges[:] for name, edges in file["edges"].items()}
            for name in self.edges:
                dataset = file[name]
                offset = dataset.id.get_offset() or 0  # an empty dataset lies nowhere
                self.fields[name] = StoredRows(offset, dataset.dtype, dataset.shape[1:])
        self.memory_bytes = sum(edges.nbytes for edges in self.edges.values())

    def read(self, position: int, rows: dict[str, int]) -> Record:
        with self.path.open("rb") as file:
            return {
                name: stored.read(file, _rows_at(position, self.edges[name], rows.get(name)))
                for name, stored in self.fields.items()
            }


FORMATS: dict[str, type[Parquet] | type[Hdf5]] = {".parquet": Parquet, ".h5": Hdf5}
