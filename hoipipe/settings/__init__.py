"""Every setting of a run, by stage."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from hoipipe.errors import HoipipeError, suggest
from hoipipe.settings.head_settings import HEADS, HeadSettings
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

STAGES: tuple[type[Section], ...] = (
    DetectSettings,
    Detectron2Settings,
    PartsSettings,
    ExtractSettings,
    TrainSettings,
    ScoreSettings,
    RegroupSettings,
)
SECTIONS: dict[str, type[Section]] = {s.prefix(): s for s in (*STAGES, *HEADS.values())}
NAMES = [f"{prefix}.{spec.name}" for prefix, kind in SECTIONS.items() for spec in fields(kind)]
SYMBOLS = {
    "parts.R": "parts.grid",
    "parts.r": "parts.min_fill",
    "parts.gamma": "parts.size",
    "regroup.s_min": "regroup.min_score",
}


def known_name(name: str) -> str:
    """The setting that `name`, or the paper's symbol for it, stands for."""
    name = SYMBOLS.get(name, name)
    if name not in NAMES:
        nearby = [known for known in NAMES if known.startswith(name.partition(".")[0] + ".")]
        raise HoipipeError(f"unknown setting {name!r}; {suggest(name, nearby or NAMES)}")
    return name


@dataclass(frozen=True)
class Settings:
    detect: DetectSettings
    detectron2: Detectron2Settings
    parts: PartsSettings
    extract: ExtractSettings
    train: TrainSettings
    score: ScoreSettings
    regroup: RegroupSettings
    head: HeadSettings

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From values under full names such as `train.seed`. The rest keep their defaults."""
        given: dict[str, dict[str, Any]] = {prefix: {} for prefix in SECTIONS}
        for name, value in values.items():
            prefix, _, key = known_name(name).partition(".")
            given[prefix][key] = value
        built: dict[str, Any] = {prefix: SECTIONS[prefix](**given[prefix]) for prefix in SECTIONS}
        stages = {stage.prefix(): built[stage.prefix()] for stage in STAGES}
        return cls(**stages, head=built[built["train"].head])

    def flat(self) -> dict[str, Any]:
        return {k: v for section in vars(self).values() for k, v in section.pick().items()}

    def changed(self, values: Mapping[str, Any]) -> Self:
        return self.of(self.flat() | dict(values))
