"""Recipes: short TOML files of settings. Later ones override earlier ones."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hoipipe.errors import HoipipeError, reading, suggest
from hoipipe.settings.run_settings import full_name

RECIPES = Path(__file__).with_name("recipes")
DEFAULT_RECIPE = "spatial"


def find_toml(name: str, shipped: Path, what: str, beside: Path = Path()) -> Path:
    """Return the path of a `.toml` file, given relative to `beside` or by its name in `shipped`."""
    if name.lower().endswith(".toml"):
        return beside / name
    names = sorted(path.stem for path in shipped.glob("*.toml"))
    if name not in names:
        raise HoipipeError(f"unknown {what} {name!r}; {suggest(name, names)} Or give a .toml file.")
    return shipped / f"{name}.toml"


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """Read a TOML file. `what` is the kind of file, for the error message."""
    with reading(path, f"a {what} in TOML"):
        return tomllib.loads(path.read_text("utf-8-sig"))


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested tables into settings by their full names."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[full_name(f"{prefix}{key}")] = value
    return flat


def recipe_layers(name: str, within: tuple[Path, ...] = ()) -> dict[Path, dict[str, Any]]:
    """Return the values in each file of a recipe's `extends` chain, the base first.

    `within` are the files that extend this one, by which a cycle is found.
    """
    path = find_toml(name, RECIPES, "recipe", within[-1].parent if within else Path())
    if path.resolve() in within:
        raise HoipipeError(f"{path}: extends itself")
    table = read_toml(path, "recipe")
    base = {}
    if "extends" in table:
        base = recipe_layers(str(table.pop("extends")), (*within, path.resolve()))
    return base | {path: flatten(table)}


def read_recipe(name: str) -> dict[str, Any]:
    """Return a recipe's values by full name, with those that it inherits through `extends`."""
    return {key: value for layer in recipe_layers(name).values() for key, value in layer.items()}


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Parse `--set KEY=VALUE` options into values by full name."""
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise HoipipeError(f"--set takes KEY=VALUE, not {assignment!r}")
        values[full_name(name.strip())] = value
    return values
