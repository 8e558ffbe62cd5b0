"""Shards on disk. A record is one image's arrays, each with any number of rows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hoipipe.data.arrays import Record

METADATA = "hoipipe"  # the key under which a file holds its description


class OpenShard(Protocol):
    """A shard that is open for reading."""

    weight: int  # what keeping it open costs, in bytes

    def read(self, position: int, rows: dict[str, int]) -> Record:
        """The record of the shard's image at `position`. Of a field named in `rows`, only that row."""


def _edges(counts: Sequence[int]) -> list[int]:
    """The row at which each image begins, and at which the last one ends."""
    return [0, *np.cumsum(counts).tolist()]


def _record_at(
    position: int, fields: dict[str, Any], edges: dict[str, Any], rows: dict[str, int]
) -> Record:
    """One image's rows of each field, or for a field named in `rows`, only that one of them."""
    record = {}
    for name, values in fields.items():
        start, stop = edges[name][position : position + 2]
        if name in rows:
            start = start + rows[name]
            stop = start + 1
        record[name] = values[start:stop]
    return record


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
        self.edges = dict.fromkeys(self.fields, np.array(layout["edges"]))
        self.weight = 2 * table.nbytes

    def read(self, position: int, rows: dict[str, int]) -> Record:
        """The record of the image at `position`. Of a field named in `rows`, only that row."""
        return _record_at(position, self.fields, self.edges, rows)


class Hdf5:
    """A shard as an HDF5 file, with a contiguous dataset per field. It is read an image at a time.

    `edges/<field>` says where each image's rows begin.
    """

    weight = 2**20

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

        self.file = h5py.File(path, "r", locking=False)
        self.edges = {name: edges[:] for name, edges in self.file["edges"].items()}
        self.fields = {name: self.file[name] for name in self.edges}

    def read(self, position: int, rows: dict[str, int]) -> Record:
        """The record of the image at `position`. Of a field named in `rows`, only that row."""
        return _record_at(position, self.fields, self.edges, rows)


FORMATS: dict[str, type[Parquet] | type[Hdf5]] = {".parquet": Parquet, ".h5": Hdf5}
