"""Plug-ins in the settings: which settings can name a user's class, and that class's settings."""

import inspect
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from hoipipe.errors import HoipipeError, SettingError, suggest
from hoipipe.plugins.data_files import strings_in
from hoipipe.plugins.plugin import (
    CLASS_NAME,
    FORMS,
    LivePlugin,
    Plugin,
    SourcePlugin,
    installed_plugins,
)
from hoipipe.settings.head_settings import HEADS, HeadSettings
from hoipipe.settings.networks import built_in_words
from hoipipe.settings.section import OwnSettings

HEAD = "train.head"
DATASET = "dataset"
ENTRY_NAME = re.compile(r"[\w-]+")
FURTHER_BACKBONE = re.compile(r"features\.(?P<name>\w+)\.backbone")


class Role(NamedTuple):
    """A kind of plug-in, such as a detector. Its base class has the attribute `role`, equal to `base`."""

    base: str  # the base class's public name
    group: str  # of its entry points
    prefix: str  # of its settings


ROLES = {
    HEAD: Role("Head", "heads", "head"),
    "detect.boxes": Role("Detector", "detectors", "detector"),
    "detect.masks": Role("Segmenter", "segmenters", "segmenter"),
    "detect.keypoints": Role("PoseEstimator", "pose_estimators", "poses"),
    "extract.backbone": Role("Backbone", "backbones", "backbone"),
    DATASET: Role("DatasetReader", "datasets", "dataset"),
}


def role_of(setting: str) -> Role | None:
    """Return the kind of plug-in that a setting can name, or None if it takes no plug-in."""
    if further := FURTHER_BACKBONE.fullmatch(setting):
        return ROLES["extract.backbone"]._replace(prefix=f"backbone_{further['name']}")
    return ROLES.get(setting)


def names_a_class(value: object) -> bool:
    """Return whether a setting's value has the form of a class to import, such as `file.py:Class`."""
    return isinstance(value, str) and bool(CLASS_NAME.fullmatch(value.strip()))


def _find_plugin(setting: str, value: object, role: Role) -> Plugin | None:
    if isinstance(value, Plugin):
        return value
    if isinstance(value, type):
        return LivePlugin.of(value)
    if hasattr(value, "role"):
        raise HoipipeError("give the class itself, not an instance of it")
    text = str(value).strip()
    # No entry point can take over a built-in word.
    built_in = HEADS if setting == HEAD else built_in_words(setting)
    if text in built_in or os.path.isdir(text):
        return None
    if names_a_class(text):
        return SourcePlugin.named(text)
    if text.endswith((".py", ".py:")):
        raise HoipipeError(f"name the class too, as in {text.rstrip(':')}:My{role.base}")
    if ENTRY_NAME.fullmatch(text) and (target := installed_plugins(role.group).get(text)):
        return SourcePlugin.named(target)
    return None


def unknown_word(word: str, role: Role, built_in: Collection[str]) -> str:
    """Return the end of the message for a word that is neither built in nor an entry point."""
    return f"{suggest(word, [*built_in, *installed_plugins(role.group)])} Your own is {FORMS}."


@dataclass(frozen=True)
class ConfiguredPlugin:
    """The plug-in that a `setting` names, with the `values` of its settings by their short names."""

    setting: str
    code: Plugin
    prefix: str
    values: Mapping[str, Any]

    @classmethod
    def named(cls, setting: str, value: object, others: Mapping[str, Any]) -> Self | None:
        """Return the plug-in that `value` names, or None. `others` has its settings, by full name."""
        role = role_of(setting)
        if not role:
            return None
        try:
            plugin = _find_plugin(setting, value, role)
            if not plugin:
                return None
            prefix = _settings_class(plugin.load(), plugin.name, role).prefix or role.prefix
        except HoipipeError as error:
            shown = getattr(value, "__name__", None) or f"{value!s:.200}"
            raise SettingError(f"{setting}={shown}: {error}", setting) from error
        values = {
            name.rpartition(".")[2]: given
            for name, given in others.items()
            if name.rpartition(".")[0] == prefix
        }
        configured = cls(setting, plugin, prefix, values)
        configured._check_settings()
        strings = strings_in(list(configured.pick().values()))
        return replace(
            configured, code=plugin.with_named_files(strings, counted=configured.files())
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the fields, so that a worker loads the class when a task first needs it."""
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    @cached_property
    def definition(self) -> Any:
        """The plug-in's class, loaded on first use."""
        return self.code.load()

    @cached_property
    def settings(self) -> Any:
        """The plug-in's settings, as an instance of its `Settings` class."""
        return self.definition.Settings.of(self.values, self.prefix)

    def instance(self, *arguments: Any) -> Any:
        """Instantiate the class. Raise if it is abstract, or its constructor has the wrong signature."""
        name = self.code.name
        if lacking := getattr(self.definition, "__abstractmethods__", None):
            raise HoipipeError(f"{name} must implement {' and '.join(sorted(lacking))}")
        try:
            inspect.signature(self.definition.__init__).bind(self, *arguments)
        except TypeError:
            base = next(base for base in self.definition.__mro__ if "role" in vars(base))
            expected = ", ".join(inspect.signature(base.__init__).parameters)
            raise HoipipeError(f"{name}.__init__ must take ({expected})") from None
        self.code.check_files()
        return self.definition(*arguments)

    def pick(self) -> dict[str, Any]:
        """Return the values of the plug-in's settings, by their full names."""
        return dict(self.settings.pick(prefix=self.prefix))

    def _check_settings(self) -> None:
        known = [f"{self.prefix}.{name}" for name in self.definition.Settings.model_fields]
        for name in (f"{self.prefix}.{name}" for name in self.values):
            if name not in known:
                advice = suggest(name, known) if known else f"{self.code.name} has no settings."
                raise SettingError(f"unknown setting {name!r}; {advice}", name)
        for name, value in self.pick().items():
            try:
                json.dumps(value)
            except TypeError:
                raise HoipipeError(
                    f"{name} is a {type(value).__name__}. A setting is a number, text, true or false, "
                    "a Path, or a tuple of numbers or texts."
                ) from None

    def files(self) -> dict[Path, str]:
        """Return the files that the plug-in's settings name, each with its setting's full name."""
        files: dict[Path, str] = {}
        for name, value in self.settings:
            for item in value if isinstance(value, tuple | list) else [value]:
                if isinstance(item, Path) and item.is_dir():
                    paths = sorted(path for path in item.rglob("[!.]*") if path.is_file())
                elif isinstance(item, Path) or (isinstance(item, str) and os.path.isfile(item)):
                    paths = [Path(item)]
                else:
                    paths = []
                files |= {path.absolute(): f"{self.prefix}.{name}" for path in paths}
        return files


def _settings_class(definition: Any, name: str, role: Role) -> type[OwnSettings]:
    """Return a class's `Settings`. Raise if the class or its `Settings` has the wrong base for `role`."""
    is_class = isinstance(definition, type)
    roles = [vars(base).get("role") for base in definition.__mro__] if is_class else []
    if role.base not in roles:
        raise HoipipeError(f"{name} is no subclass of hoipipe.{role.base}")
    base = HeadSettings if role.base == "Head" else OwnSettings
    settings = definition.Settings
    if not (isinstance(settings, type) and issubclass(settings, base)):
        raise HoipipeError(f"{name}.Settings is no subclass of hoipipe.{base.__name__}")
    return settings
