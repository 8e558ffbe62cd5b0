"""Merging a run's settings from their layers: defaults, recipe and changes."""

from collections.abc import Mapping
from typing import Any

from hoipipe.errors import HoipipeError, SettingError
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.recipe_files import DEFAULT_RECIPE, read_recipe, recipe_layers
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import DetectSettings

# On a few dozen images, fine-tuning alone loses a little of what the model knew.
FINE_TUNING = {"train.anchor": 30, "train.rate": 3e-4}


def _shipped_start_settings(start: object) -> dict[str, Any]:
    """Return a shipped starting model's settings, with fine-tuning defaults; for any other, none."""
    if not start:
        return {}
    from hoipipe.stages.model import SHIPPED
    from hoipipe.stages.model_card import read_card

    if not isinstance(start, str) or start not in SHIPPED:
        return {}
    values = read_card(SHIPPED[start]).applied_settings()
    applied = {name: value for name, value in values.items() if not name.startswith("train.")}
    return applied | {"train.head": values["train.head"]} | FINE_TUNING


def layered_settings(
    data: ChosenSplits, recipe: str | None, changes: Mapping[str, Any]
) -> Settings:
    """Merge a shipped starting model's settings, the dataset's, the recipe and `changes`. Later wins."""
    layers = recipe_layers(recipe) if recipe else {}
    given = {name: value for layer in layers.values() for name, value in layer.items()}
    given = data.without_reader_settings(given | dict(changes))
    base = _shipped_start_settings(given.get("train.init"))
    if base:
        base |= DetectSettings.reset_by(given)
    if not (base or recipe):
        base = read_recipe(DEFAULT_RECIPE)
    try:
        return Settings.of(base | data.dataset.settings | given)
    except SettingError as error:
        files = [path for path, layer in layers.items() if error.name in layer]
        if files and error.name not in changes:
            raise HoipipeError(f"{files[-1]}: {error}") from None
        raise
