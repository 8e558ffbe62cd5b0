"""Study files: named variants or a grid of settings, times seeds."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError, suggest
from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.recipe_files import find_toml, flatten, read_toml
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.section import show

STUDIES = Path(__file__).parent  # the folder of the built-in study files
ENTRY_TYPES = {  # what a study file may hold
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
    """The runs of a study file: variants of the settings, each run with every seed."""

    name: str
    baseline: str  # the variant with which the others are compared
    variants: dict[str, list[Settings]]  # by name; one per seed


def _check_entries(table: dict[str, Any]) -> None:
    for key, value in table.items():
        if key not in ENTRY_TYPES:
            raise HoipipeError(f"unknown entry {key!r}; {suggest(key, ENTRY_TYPES)}")
        if not isinstance(value, ENTRY_TYPES[key]):
            raise HoipipeError(f"{key} must be a {ENTRY_TYPES[key].__name__}")


def _variants(table: dict[str, Any], seed_count: int) -> dict[str, dict[str, Any]]:
    """Return the changed settings of each named variant at each grid point, under a name for both."""
    named = table.get("variants") or {"": {}}
    grid = flatten(table.get("grid", {}))
    if not all(isinstance(values, list) and values for values in grid.values()):
        raise HoipipeError("each setting under [grid] needs a list of values")
    if not all(isinstance(changes, dict) for changes in named.values()):
        raise HoipipeError("each variant needs a table of settings, as in [variants.name]")
    runs = seed_count * len(named) * math.prod(map(len, grid.values()))
    if runs > MOST_RUNS:
        raise HoipipeError(f"it has {runs:,} runs; the limit is {MOST_RUNS:,}")
    variants = {}
    for name, changes in named.items():
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            words = [name] if name else []
            words += [f"{key}={show(value)}" for key, value in point.items()]
            variants[" ".join(words)] = changes | point
    if "" in variants:
        raise HoipipeError("it needs [variants.<name>] tables or a [grid]")
    return variants


def _recipe_for(path: Path, named: str, default: str | None) -> str | None:
    """Return the recipe that the study at `path` names, or `default`. A file is relative to the study."""
    if named.endswith(".toml"):
        return str(path.parent / named)
    return named or default


def _parse(
    path: Path,
    table: dict[str, Any],
    data: ChosenSplits,
    recipe: str | None,
    changes: Mapping[str, Any],
) -> Study:
    _check_entries(table)
    seeds = list(dict.fromkeys(show(seed) for seed in table.get("seeds") or [0]))
    variants = {}
    for name, variant_changes in _variants(table, len(seeds)).items():
        try:
            named_recipe = str(variant_changes.pop("recipe", table.get("recipe", "")))
            base = _recipe_for(path, named_recipe, default=recipe)
            of_variant = flatten(variant_changes)
            values = flatten(table.get("set", {})) | dict(changes) | of_variant
            if "train.seed" in values:
                raise HoipipeError("train.seed comes from the study's `seeds`")
            variants[name] = [
                layered_settings(data, base, values | {"train.seed": seed}) for seed in seeds
            ]
        except HoipipeError as error:
            raise HoipipeError(f"variant {name!r}: {error}") from None
    baseline = table.get("baseline", next(iter(variants)))
    if baseline not in variants:
        raise HoipipeError(
            f"the baseline {baseline!r} is no variant; {suggest(baseline, variants)}"
        )
    return Study(name=path.stem, baseline=baseline, variants=variants)


def read_study(
    name: str, data: ChosenSplits, recipe: str | None, changes: Mapping[str, Any]
) -> Study:
    """Read a built-in study or a study file, and check every variant's settings before any work.

    `recipe` applies where the study names none. `changes` override its `[set]`, but not its variants.
    """
    path = find_toml(name, STUDIES, "study")
    table = read_toml(path, "study")
    try:
        return _parse(path, table, data, recipe, changes)
    except HoipipeError as error:
        raise HoipipeError(f"{path}: {error}") from None
