"""All the settings of one run, and their full names, such as `train.seed`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from hoipipe.errors import HoipipeError, suggest
from hoipipe.settings.head_settings import HEADS, MAIN_FEATURES, HeadNeeds, HeadSettings
from hoipipe.settings.section import Section
from hoipipe.settings.stage_settings import (
    Detectron2Settings,
    DetectSettings,
    ExtractSettings,
    PartsSettings,
    RegroupSettings,
    ScoreSettings,
    TrainSettings,
)

PERCEPTION_SECTIONS: tuple[type[Section], ...] = (
    DetectSettings,
    Detectron2Settings,
    PartsSettings,
    ExtractSettings,
)
STAGE_SECTIONS: tuple[type[Section], ...] = (
    *PERCEPTION_SECTIONS,
    TrainSettings,
    ScoreSettings,
    RegroupSettings,
)
FEATURE_SET = re.compile(r"features\.(?P<name>[a-z][a-z0-9_]*)")
SYMBOLS = {
    "parts.R": "parts.grid",
    "parts.r": "parts.min_fill",
    "parts.gamma": "parts.size",
    "regroup.s_min": "regroup.min_score",
}


def sections() -> dict[str, type[Section]]:
    """The class of each stage's and each head's settings, by prefix."""
    return {section.prefix: section for section in STAGE_SECTIONS} | HEADS


def feature_prefix(name: str) -> str:
    """The prefix of a feature set's settings."""
    return ExtractSettings.prefix if name == MAIN_FEATURES else f"features.{name}"


def section_at(prefix: str) -> type[Section] | None:
    """The class of the settings under a prefix, or None if there are none."""
    feature_set = FEATURE_SET.fullmatch(prefix)
    if feature_set and feature_set["name"] != MAIN_FEATURES:
        return ExtractSettings
    return sections().get(prefix)


def known_name(name: str) -> str:
    """The setting that `name`, or the paper's symbol for it, stands for."""
    name = SYMBOLS.get(name, name)
    prefix, _, field = name.rpartition(".")
    section = section_at(prefix)
    if section and field in section.model_fields:
        return name
    if not section and name.partition(".")[0] == "features":
        raise HoipipeError(
            f"unknown setting {name!r}; a further feature set has settings such as "
            f"features.second.backbone, under any lower-case name but {MAIN_FEATURES!r}."
        )
    nearby = {prefix: section} if section else sections()
    names = [f"{own}.{field}" for own, kind in nearby.items() for field in kind.model_fields]
    raise HoipipeError(f"unknown setting {name!r}; {suggest(name, names)}")


def stored_values(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that apply an exported model, from those in its file, by full name.

    None of the head's or of perception's is left to today's default, which may not be what it was.
    """
    prefixes = [section.prefix for section in PERCEPTION_SECTIONS]
    prefixes.append(TrainSettings.of({"head": stored["train.head"]}).head)
    values = {known_name(name): value for name, value in stored.items()}
    prefixes += filter(FEATURE_SET.fullmatch, {name.rpartition(".")[0] for name in values})
    for prefix in prefixes:
        section = section_at(prefix)
        assert section
        values = {f"{prefix}.{name}": value for name, value in section.added.items()} | values
        for name in section.model_fields:
            if f"{prefix}.{name}" not in values:
                raise HoipipeError(f"it does not record the setting {prefix}.{name}")
    return values


@dataclass(frozen=True)
class Settings:
    """A section per stage, that of the chosen head, and the further feature sets with their names."""

    detect: DetectSettings
    detectron2: Detectron2Settings
    parts: PartsSettings
    extract: ExtractSettings
    train: TrainSettings
    score: ScoreSettings
    regroup: RegroupSettings
    head: HeadSettings
    more_features: tuple[tuple[str, ExtractSettings], ...] = ()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From values under their full names. The rest keep their defaults."""
        given = defaultdict[str, dict[str, Any]](dict)
        for name, value in values.items():
            prefix, _, field = known_name(name).rpartition(".")
            given[prefix][field] = value
        built: dict[str, Any] = {
            prefix: section.of(given.pop(prefix, {})) for prefix, section in sections().items()
        }
        more_features = tuple(
            (prefix.removeprefix("features."), ExtractSettings.of(given[prefix], prefix))
            for prefix in sorted(given)
        )
        stages = {section.prefix: built[section.prefix] for section in STAGE_SECTIONS}
        return cls(**stages, head=built[built["train"].head], more_features=more_features)

    @property
    def feature_sets(self) -> dict[str, ExtractSettings]:
        """Every feature set that has a backbone, by name."""
        named = ((MAIN_FEATURES, self.extract), *self.more_features)
        return {name: features for name, features in named if features.backbone != "none"}

    @property
    def needs(self) -> HeadNeeds:
        """What the head gets: all that it asks for, less the backbone or keypoints that are `none`."""
        wanted = self.head.needs()
        defined = self.feature_sets
        for name in wanted.feature_sets:
            if name not in defined and name != MAIN_FEATURES:
                raise HoipipeError(
                    f"train.head={self.train.head} reads the feature set {name!r}, which has no "
                    f"backbone; set features.{name}.backbone"
                )
        posed = self.detect.keypoints != "none"
        part_crops = posed and wanted.part_crops and MAIN_FEATURES in defined
        body_parts = posed and (wanted.body_parts or part_crops)
        return replace(
            wanted,
            feature_sets=tuple(
                dict.fromkeys(name for name in wanted.feature_sets if name in defined)
            ),
            keypoints=posed and (wanted.keypoints or body_parts),
            body_parts=body_parts,
            part_crops=part_crops,
        )

    def by_prefix(self) -> dict[str, Section]:
        """Every section, under the prefix by which users know it."""
        stages = {section.prefix: getattr(self, section.prefix) for section in STAGE_SECTIONS}
        features = {feature_prefix(name): section for name, section in self.more_features}
        return stages | {self.head.prefix: self.head} | features

    def flat(self) -> dict[str, Any]:
        """Every value, under its full name."""
        return {
            f"{prefix}.{name}": value
            for prefix, section in self.by_prefix().items()
            for name, value in section
        }

    def changed(self, values: Mapping[str, Any]) -> Self:
        """A copy with these values, given under their full names."""
        return self.of(self.flat() | dict(values))
