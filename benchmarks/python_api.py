"""The Python API in a process that is already warm."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from PIL import Image

import hoipipe
from benchmarks.measure import HOIPIPE, Cost, Row, call, peak_megabytes, process, real_data, slower

PHOTOGRAPHS = 12


def evaluation(_scratch: Path) -> Iterator[Row]:
    root, path = real_data() / "datasets/hicodet", real_data() / "reference/hicodet-test.parquet"
    options = "--dataset", "hicodet", "--root", root, "--predictions", path, "--json"
    command = process(HOIPIPE, "evaluate", *options, repeats=5)
    table = pq.read_table(path)
    for form, given in (("path", path), ("Arrow table", table), ("DataFrame", table.to_pandas())):
        again = call(partial(hoipipe.evaluate, given, "hicodet", root), repeats=5)
        yield slower(f"hoipipe.evaluate again, {form}, to the command", again, command, 1 / 3)


def _time_core(network, seconds: Counter) -> None:
    """Add the time of each of the network's passes to `seconds`."""
    core = network.core

    def timed(pixels):
        began = time.perf_counter()
        outputs = core(pixels)
        seconds.update(networks=time.perf_counter() - began)
        return outputs

    network.core = timed


def predictor(_scratch: Path) -> Iterator[Row]:
    """Whole calls, against the forward passes of its networks within those calls."""
    folder = real_data() / "datasets/vcoco-mini/coco/images/train2014"
    first, *paths = sorted(folder.glob("*.jpg"))[: PHOTOGRAPHS + 1]
    model = hoipipe.Predictor(device="cpu")
    seconds = Counter()
    for network in model._opened.values():
        if hasattr(network, "processor"):
            _time_core(network, seconds)
    large = [Image.open(path).resize((4000, 3000)) for path in paths[:4]]
    for name, predict, photos in (
        ("Predictor on a file", model, paths),
        ("Predictor on 12 megapixels in memory", model, large),
        ("hoipipe.predict on a file", partial(hoipipe.predict, device="cpu"), paths),
    ):
        predict(first)
        seconds.clear()
        began = time.perf_counter()
        for photo in photos:
            predict(photo)
        whole = Cost((time.perf_counter() - began) / len(photos), peak_megabytes())
        networks = Cost(seconds["networks"] / len(photos), 0)
        yield slower(f"{name}, to its networks", whole, networks, 1.1)
