"""Timing functions and whole processes."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOIPIPE = Path(sys.executable).with_name("hoipipe")


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak of the largest process


@dataclass(frozen=True)
class Row:
    """The target is met if `value` is at least `target`, or with `at_most`, no more than it."""

    measure: str
    value: float
    target: float
    at_most: bool
    detail: str
    megabytes: float


def _compared(
    measure: str, value: float, target: float, at_most: bool, ours: Cost, baseline: Cost
) -> Row:
    detail = f"{ours.seconds:.3g} s against {baseline.seconds:.3g} s"
    return Row(measure, value, target, at_most, detail, ours.megabytes)


def faster(measure: str, ours: Cost, baseline: Cost, target: float) -> Row:
    return _compared(
        f"{measure}: speed-up", baseline.seconds / ours.seconds, target, False, ours, baseline
    )


def slower(measure: str, ours: Cost, baseline: Cost, target: float) -> Row:
    return _compared(
        f"{measure}: time ratio", ours.seconds / baseline.seconds, target, True, ours, baseline
    )


def peak(measure: str, cost: Cost, gigabytes: float) -> Row:
    detail = f"{cost.seconds:.0f} s"
    return Row(
        f"{measure}: peak GB", cost.megabytes / 1024, gigabytes, True, detail, cost.megabytes
    )


def real_data() -> Path:
    if not (folder := os.environ.get("HOIPIPE_TEST_DATA")):
        raise SystemExit("this benchmark needs HOIPIPE_TEST_DATA; see docs/contributing.md")
    return Path(folder).resolve()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def call(work: Callable[[], Any], repeats: int = 3) -> Cost:
    """The best of several calls, after one that warms up."""
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return Cost(min(seconds[1:]), peak_megabytes())


def process(*command: Any, repeats: int = 1) -> Cost:
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as log:
            began = time.perf_counter()
            child = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            costs.append(Cost(time.perf_counter() - began, usage.ru_maxrss / 1024))
            if child.returncode:
                log.seek(0)
                raise SystemExit(f"{command} failed:\n{log.read()[-2000:]}")
    return min(costs, key=lambda cost: cost.seconds)


def alternately(
    first: Callable[[], Cost], second: Callable[[], Cost], rounds: int
) -> tuple[Cost, Cost]:
    """The median cost of each, measured in turns so that both meet the same noise."""
    costs = [(first(), second()) for _ in range(rounds)]
    one, other = (
        sorted(own, key=lambda cost: cost.seconds)[rounds // 2] for own in zip(*costs, strict=True)
    )
    return one, other


def sets(*changes: str) -> list[str]:
    return [word for change in changes for word in ("--set", change)]
