"""Other tools' files: reading, checking and joining each, against merely parsing it."""

import gc
import json
import pickle
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from scipy.io import loadmat

from benchmarks.measure import Cost, Row, peak_megabytes, real_data, slower
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.detections import detection_files
from hoipipe.data.formats.predictions.prediction_files import read_predictions
from hoipipe.data.formats.tables.table_files import write_table
from hoipipe.data.formats.triplet_table import HUMAN, OBJECT
from references.tool_files import detections as detection_writers
from references.tool_files import labels as label_writers
from references.tool_files import predictions as prediction_writers
from references.tool_files.rows import corners, number_of, object_of

ROWS = 1_000_000
Rows = list[dict[str, Any]]


def _once(work: Callable[[], Any]) -> Cost:
    gc.collect()
    began = time.perf_counter()
    work()
    return Cost(time.perf_counter() - began, peak_megabytes())


def _parse(path: Path) -> Any:
    """As the tool's own evaluator would; but a repr as JSON, which is far quicker than `eval`."""
    if path.is_dir():
        return [_parse(file) for file in path.rglob("*") if file.is_file()]
    if path.suffix == ".mat":
        return loadmat(path)
    content = path.read_bytes()
    if content.startswith(b"\x80"):
        with prediction_writers.upt_module():
            return pickle.loads(content)
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in content.decode().splitlines()]
    stored = json.loads(content)
    if isinstance(stored, str):
        plain = stored.replace("np.float64(", "").replace("np.int64(", "").replace(")", "")
        return json.loads(plain.replace("'", '"'))
    return stored


def _measure(name: str, write: Callable[[int], Path], read: Callable[[Path], Any]) -> Iterator[Row]:
    small = write(ROWS // 10)
    read(small)
    tenth = _once(partial(read, small))
    path = write(ROWS)
    ours = _once(partial(read, path))
    yield slower(f"{name}, to parsing it", ours, _once(partial(_parse, path)), 3)
    yield slower(f"{name}, to a tenth of the rows", ours, tenth, 12)


def _reference_rows(name: str, count: int) -> Rows:
    """So many of a reference table's rows, in all of its images, which it repeats as needed."""
    table = pq.read_table(real_data() / f"reference/{name}.parquet")
    table = table.filter(table["object_x1"].is_valid())
    return table.take([number * len(table) // count for number in range(count)]).to_pylist()


def predictions(scratch: Path) -> Iterator[Row]:
    """Up to the checked triplets that `evaluate` scores."""
    split = DATASETS["hicodet"].load(real_data() / "datasets/hicodet", ["test"])

    def write_lines(path: Path, rows: Rows, _images: Any) -> Path:
        write_table(pa.Table.from_pylist(rows), path.with_suffix(".jsonl"))
        return path.with_suffix(".jsonl")

    def write_pairs(path: Path, rows: Rows, images: Any) -> Path:
        """Each pair scores all of its object's classes, which are 7.5 on average."""
        path = prediction_writers.write_ican_pickle(path, rows[::8], images)
        stored = pickle.loads(path.read_bytes())
        for pairs in stored.values():
            for pair in pairs:
                pair[3] += 0.001
        path.write_bytes(pickle.dumps(stored))
        return path

    writers = prediction_writers.HICODET_WRITERS | {
        "iCAN's pickle": write_pairs,
        "JSON Lines": write_lines,
    }
    for name, writer in writers.items():

        def write(count: int, name: str = name, writer: Any = writer) -> Path:
            rows = _reference_rows("hicodet-test", count)
            return writer(
                scratch / f"{name[:-1]} {count}".replace(".", ""), rows, split.images.name
            )

        yield from _measure(name, write, partial(read_predictions, split=split))

    def write_upt(count: int) -> Path:
        """UPT writes an entry for each scored pair and action."""
        entries = (
            {
                "image_id": number_of(row["image"]),
                "person_box": corners(row, HUMAN, True),
                f"{row['verb']}_agent": row["score"],
                f"{row['verb']}_{row['role']}": [*corners(row, OBJECT, True), row["score"]],
            }
            for row in _reference_rows("vcoco-val", count)
        )
        return prediction_writers.write_upt_pickle(scratch / f"{count}.pkl", entries)

    vcoco = DATASETS["vcoco"].load(real_data() / "datasets/vcoco-boxes", ["val"])
    yield from _measure("UPT's pickle", write_upt, partial(read_predictions, split=vcoco))


def detections(scratch: Path) -> Iterator[Row]:
    """Up to the checked boxes by image."""

    def read(path: Path) -> Any:
        detection_files._read.cache_clear()
        return detection_files.read_results(path, "bbox", None).keys

    for name, writer in detection_writers.DETECTION_WRITERS.items():

        def write(count: int, name: str = name, writer: Any = writer) -> Path:
            found = [
                (row["image"], category, corners(row, columns), min(max(row["score"], 0), 1))
                for row in _reference_rows("hicodet-test", count // 2)
                for category, columns in (("person", HUMAN), (object_of(row), OBJECT))
            ]
            path = writer(scratch / f"{count}-{name}", found)
            time.sleep(2)  # a younger file is also hashed
            return path

        yield from _measure(name, write, read)


def labels(scratch: Path) -> Iterator[Row]:
    """Up to the split."""
    for name, writer in label_writers.LABEL_WRITERS.items():

        def write(count: int, name: str = name, writer: Any = writer) -> Path:
            rows = _reference_rows("hicodet-test", count)
            rows = [row | {"image": f"{number // 10}.jpg"} for number, row in enumerate(rows)]
            writer(scratch / f"{name} {count}", "train", rows, (640, 640))
            return scratch / f"{name} {count}"

        yield from _measure(name, write, lambda root: DATASETS["custom"].load(root, ["train"]))
