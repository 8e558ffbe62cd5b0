"""Study files: named variants or a grid of settings, times seeds."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError, suggest
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.settings.recipe_files import find_toml, flatten, read_toml
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.section import show

STUDIES = Path(__file__).parent
SHAPES = {
    "recipe": str,
    "seeds": list,
    "baseline": str,
    "set": dict,
    "variants": dict,
    "grid": dict,
}
MOST_RUNS = 2000


@dataclass(frozen=True)
class Study:
    name: str
    baseline: str
    variants: dict[str, list[Settings]]  # one per seed


def _variants(table: dict[str, Any], seeds: int) -> dict[str, dict[str, Any]]:
    """Each named variant at each point of the grid."""
    named, grid = table.get("variants") or {"": {}}, flatten(table.get("grid", {}))
    if not all(isinstance(values, list) and values for values in grid.values()):
        raise HoipipeError("each setting under [grid] needs a list of values")
    if not all(isinstance(changes, dict) for changes in named.values()):
        raise HoipipeError("each variant needs a table of settings, as in [variants.name]")
    if (runs := seeds * len(named) * math.prod(map(len, grid.values()))) > MOST_RUNS:
        raise HoipipeError(f"it has {runs:,} runs; the limit is {MOST_RUNS:,}")
    variants = {}
    for name, values in itertools.product(named, itertools.product(*grid.values())):
        point = dict(zip(grid, values, strict=True))
        words = [name, *(f"{key}={show(value)}" for key, value in point.items())]
        variants[" ".join(filter(None, words))] = named[name] | point
    if "" in variants:
        raise HoipipeError("it needs [variants.<name>] tables or a [grid]")
    return variants


def _parse(
    path: Path, table: dict[str, Any], data: ChosenSplits, recipe: str, changes: Mapping[str, Any]
) -> Study:
    for key, value in table.items():
        if key not in SHAPES:
            raise HoipipeError(f"unknown entry {key!r}; {suggest(key, SHAPES)}")
        if not isinstance(value, SHAPES[key]):
            raise HoipipeError(f"{key} must be a {SHAPES[key].__name__}")
    seeds = list(dict.fromkeys(map(show, table.get("seeds") or [0])))
    variants = {}
    for name, own in _variants(table, len(seeds)).items():
        try:
            base = str(own.pop("recipe", table.get("recipe", "")))
            base = str(path.parent / base) if base.endswith(".toml") else base or recipe
            if "train.seed" in flatten(own) | flatten(table.get("set", {})) | dict(changes):
                raise HoipipeError("train.seed comes from the study's `seeds`")
            values = flatten(table.get("set", {})) | dict(changes) | flatten(own)
            variants[name] = [data.settings(base, values | {"train.seed": seed}) for seed in seeds]
        except HoipipeError as error:
            raise HoipipeError(f"variant {name!r}: {error}") from None
    if (baseline := table.get("baseline", next(iter(variants)))) not in variants:
        raise HoipipeError(
            f"the baseline {baseline!r} is no variant; {suggest(baseline, variants)}"
        )
    return Study(path.stem, baseline, variants)


def read_study(name: str, data: ChosenSplits, recipe: str, changes: Mapping[str, Any]) -> Study:
    """Every variant's settings are checked here, before any work."""
    path = find_toml(name, STUDIES, "study")
    table = read_toml(path, "study")
    try:
        return _parse(path, table, data, recipe, changes)
    except HoipipeError as error:
        raise HoipipeError(f"{path}: {error}") from None
