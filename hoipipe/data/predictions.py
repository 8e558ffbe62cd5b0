"""Prediction files of every kind: the table, and each benchmark's official format."""

from importlib import import_module
from pathlib import Path

from hoipipe.data.detections import Detections, resolve
from hoipipe.data.split import Split
from hoipipe.data.table import read_table
from hoipipe.errors import HoipipeError

OFFICIAL = {  # per protocol: the module that reads and writes its files, and their suffixes
    "vcoco": ("hoipipe.data.vcoco_results", (".pkl", ".pickle")),
    "hicodet": ("hoipipe.data.hicodet_results", (".mat",)),
}


def read_predictions(path: Path, split: Split) -> Detections:
    suffix = ".mat" if path.is_dir() else path.suffix.lower()
    for protocol, (module, suffixes) in OFFICIAL.items():
        if suffix in suffixes:
            if protocol != split.protocol:
                raise HoipipeError(
                    f"{path}: is in the official format of {protocol}; pass --dataset {protocol}"
                )
            return resolve(import_module(module).read_results(path, split), split)
    return resolve(read_table(path, scored=True), split)


def check_official(path: Path, split: Split) -> None:
    if split.protocol not in OFFICIAL:
        raise HoipipeError("a custom dataset has no official format; use --format table")
    if path.suffix.lower() not in (suffixes := OFFICIAL[split.protocol][1]):
        raise HoipipeError(
            f"{path}: the name of {split.protocol}'s official file ends in {suffixes[0]}"
        )


def write_official(path: Path, detections: Detections, split: Split) -> None:
    check_official(path, split)
    import_module(OFFICIAL[split.protocol][0]).write_results(path, detections, split)
