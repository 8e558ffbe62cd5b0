"""All the settings of one run, and their full names, such as `train.seed`."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from hoipipe.errors import HoipipeError, SettingError, suggest
from hoipipe.settings.head_settings import (
    BOXES_ONLY,
    HEADS,
    MAIN_FEATURES,
    USUAL_CLOSE_UPS,
    HeadNeeds,
    HeadSettings,
)
from hoipipe.settings.plugin_settings import HEAD, ROLES, ConfiguredPlugin, unknown_word
from hoipipe.settings.section import Section
from hoipipe.settings.stage_settings import (
    DataSettings,
    Detectron2Settings,
    DetectSettings,
    ExtractSettings,
    LabelSettings,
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
    LabelSettings,
    *PERCEPTION_SECTIONS,
    TrainSettings,
    ScoreSettings,
    RegroupSettings,
)
FEATURE_SET = re.compile(r"features\.(?P<name>[a-z][a-z0-9_]*)")
FURTHER_DATASET = re.compile(r"data\.[a-z][a-z0-9_]*")
SYMBOLS = {
    "parts.R": "parts.grid",
    "parts.r": "parts.min_fill",
    "parts.gamma": "parts.size",
    "regroup.s_min": "regroup.min_score",
}


def sections() -> dict[str, type[Section]]:
    """Return the settings class of each stage and each shipped head, by prefix."""
    return {section.prefix: section for section in STAGE_SECTIONS} | HEADS


def feature_prefix(name: str) -> str:
    """Return the prefix of a feature set's settings: `extract`, or `features.<name>`."""
    return ExtractSettings.prefix if name == MAIN_FEATURES else f"features.{name}"


def section_at(prefix: str) -> type[Section] | None:
    """Return the settings class for a prefix, or None if the prefix is unknown."""
    feature_set = FEATURE_SET.fullmatch(prefix)
    if feature_set and feature_set["name"] != MAIN_FEATURES:
        return ExtractSettings
    if FURTHER_DATASET.fullmatch(prefix):
        return DataSettings
    return sections().get(prefix)


def full_name(name: str) -> str:
    """Translate a paper's symbol, such as `parts.R`, to its setting. Return other names unchanged."""
    return SYMBOLS.get(name, name)


def check_name(name: str, plugin_names: Collection[str] = ()) -> None:
    """Raise if `name` is no built-in setting. The message may suggest one of `plugin_names`."""
    prefix, _, short_name = name.rpartition(".")
    section = section_at(prefix)
    if section and short_name in section.model_fields:
        return
    if not section and name.partition(".")[0] == "features":
        advice = (
            "a further feature set has settings such as features.second.backbone, under any "
            f"lower-case name but {MAIN_FEATURES!r}."
        )
    elif not section and name.partition(".")[0] == DataSettings.prefix:
        advice = (
            "a further dataset has settings such as data.hicodet.root, under any lower-case name."
        )
    else:
        nearby = {prefix: section} if section else sections()
        names = [
            f"{start}.{field}" for start, kind in nearby.items() for field in kind.model_fields
        ]
        advice = suggest(name, [*plugin_names, *names])
        if meant := [known for known in plugin_names if known.endswith(f".{short_name}")]:
            advice = f"did you mean {meant[0]!r}?"
        elif any(role.prefix == prefix for role in ROLES.values()):
            advice = (
                f"{prefix}.* is for a class of your own, and this run has none with that prefix."
            )
    raise SettingError(f"unknown setting {name!r}; {advice}", name)


def stored_values(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return an exported model's stored settings, with the old values of settings added since.

    Raise if one of perception or of a shipped head is missing: today's default may not be the value
    that the model was trained with.
    """
    values = dict(stored)
    present = {name.rpartition(".")[0] for name in values}
    prefixes = [section.prefix for section in PERCEPTION_SECTIONS]
    prefixes += [prefix for prefix in present if prefix in HEADS or FEATURE_SET.fullmatch(prefix)]
    for prefix in prefixes:
        section = section_at(prefix)
        assert section
        values = {f"{prefix}.{name}": value for name, value in section.added.items()} | values
        for name in section.model_fields:
            if f"{prefix}.{name}" not in values:
                raise HoipipeError(f"it does not record the setting {prefix}.{name}")
    return values


def _find_plugins(values: Mapping[str, Any]) -> dict[str, ConfiguredPlugin]:
    """Return the plug-ins that these values name, by setting."""
    plugins: dict[str, ConfiguredPlugin] = {}
    for name, value in values.items():
        plugin = ConfiguredPlugin.named(name, value, values) if "." in name else None
        if not plugin:
            continue
        taken = [section.prefix for section in STAGE_SECTIONS]
        taken += [other.prefix for other in plugins.values()]
        if plugin.prefix in taken:
            raise HoipipeError(
                f"{plugin.code.name}.Settings: the prefix {plugin.prefix!r} is taken"
            )
        plugins[name] = plugin
    return plugins


@dataclass(frozen=True)
class Settings:
    """All settings of a run: a section per stage, the head's, and further feature sets and datasets.

    `plugins` has the plug-ins, by the setting that names each.
    """

    labels: LabelSettings
    detect: DetectSettings
    detectron2: Detectron2Settings
    parts: PartsSettings
    extract: ExtractSettings
    train: TrainSettings
    score: ScoreSettings
    regroup: RegroupSettings
    shipped_head: HeadSettings | None
    more_features: tuple[tuple[str, ExtractSettings], ...] = ()
    further_datasets: tuple[tuple[str, DataSettings], ...] = ()
    plugins: Mapping[str, ConfiguredPlugin] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Build and validate from values by full name. Other settings keep their defaults."""
        values = {full_name(name): value for name, value in values.items()}
        plugins = _find_plugins(values)
        plugin_names = [name for plugin in plugins.values() for name in plugin.pick()]
        given = defaultdict[str, dict[str, Any]](dict)
        for name, value in values.items():
            if name in plugin_names:
                continue
            check_name(name, plugin_names)
            if name in plugins and not isinstance(value, str):
                value = plugins[name].code.import_path
            prefix, _, short_name = name.rpartition(".")
            given[prefix][short_name] = value
        built: dict[str, Any] = {
            prefix: section.of(given.pop(prefix, {})) for prefix, section in sections().items()
        }
        head = built["train"].head
        if HEAD not in plugins and head not in HEADS:
            advice = unknown_word(head, ROLES[HEAD], HEADS)
            raise SettingError(f"{HEAD}={head} is not allowed; {advice}", HEAD)
        more_features = tuple(
            (prefix.removeprefix("features."), ExtractSettings.of(given[prefix], prefix))
            for prefix in sorted(given)
            if FEATURE_SET.fullmatch(prefix)
        )
        further_datasets = tuple(
            (prefix.removeprefix("data."), DataSettings.of(given[prefix], prefix))
            for prefix in sorted(given)
            if FURTHER_DATASET.fullmatch(prefix)
        )
        stages = {section.prefix: built[section.prefix] for section in STAGE_SECTIONS}
        shipped_head = None if HEAD in plugins else built[head]
        return cls(
            **stages,
            shipped_head=shipped_head,
            more_features=more_features,
            further_datasets=further_datasets,
            plugins=plugins,
        )

    @property
    def head(self) -> HeadSettings:
        """The chosen head's section."""
        section: HeadSettings = self.shipped_head or self.plugins[HEAD].settings
        return section

    @property
    def feature_sets(self) -> dict[str, ExtractSettings]:
        """Every feature set that has a backbone, by name."""
        named = ((MAIN_FEATURES, self.extract), *self.more_features)
        return {name: features for name, features in named if features.backbone != "none"}

    @property
    def needs(self) -> HeadNeeds:
        """The head's inputs: those that it asks for, less a backbone or keypoints set to `none`."""
        wanted = self.head.needs()
        if not isinstance(wanted, HeadNeeds):
            raise HoipipeError(f"{HEAD}={self.train.head}: `needs` must return a hoipipe.HeadNeeds")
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
        usual_close_ups = USUAL_CLOSE_UPS if MAIN_FEATURES in defined else 0
        close_ups = usual_close_ups if wanted.close_ups is None else wanted.close_ups
        if close_ups and not self.head.reads_phrases:
            raise HoipipeError(f"{HEAD}={self.train.head}: only a text head can have close-ups")
        return replace(
            wanted,
            close_ups=close_ups,
            feature_sets=tuple(
                dict.fromkeys(name for name in wanted.feature_sets if name in defined)
            ),
            keypoints=posed and (wanted.keypoints or body_parts),
            body_parts=body_parts,
            part_crops=part_crops,
        )

    @property
    def weakens_boxes(self) -> bool:
        """Whether `train.weak_boxes` applies: the head gets labelled boxes, and nothing else."""
        labelled_only = self.detect.boxes == "annotations" and self.needs == BOXES_ONLY
        return self.train.weak_boxes and labelled_only

    def by_prefix(self) -> dict[str, Section]:
        """Return every section, by the prefix under which users know it."""
        stages = {section.prefix: getattr(self, section.prefix) for section in STAGE_SECTIONS}
        features = {feature_prefix(name): section for name, section in self.more_features}
        data = {f"data.{name}": section for name, section in self.further_datasets}
        plugins = {plugin.prefix: plugin.settings for plugin in self.plugins.values()}
        return stages | {self.head.prefix: self.head} | features | data | plugins

    def flat(self) -> dict[str, Any]:
        """Return every value, by its full name."""
        values: dict[str, Any] = {}
        for prefix, section in self.by_prefix().items():
            values |= section.pick(prefix=prefix)
        return values

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with these values, which are given by full name."""
        plugins = {setting: plugin.code for setting, plugin in self.plugins.items()}
        return self.of(self.flat() | plugins | dict(values))
