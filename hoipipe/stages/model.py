"""A finished model: its file, the settings under which it is applied, and the verbs it is asked for."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.cache.file_formats import EXPECTED, TensorFile
from hoipipe.cache.memo import file_checksum
from hoipipe.data.files import unchanged
from hoipipe.data.verbs.verb_lists import Verbs, read_verbs
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, reading
from hoipipe.models.regrouping import check_prior
from hoipipe.plugins.plugin import installed_plugins
from hoipipe.settings.plugin_settings import ConfiguredPlugin, Role, names_a_class, role_of
from hoipipe.settings.run_settings import Settings, full_name
from hoipipe.settings.section import show
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.learned_images import LearnedImages, name_hashes
from hoipipe.stages.model_card import ImageHashes, ModelCard, read_card
from hoipipe.stages.phrases import AskedVerbs
from hoipipe.stages.regroup import Regrouping, unfitted

DEFAULT_MODEL = "default"
SHIPPED = {
    name: Path(__file__).parents[1] / f"models/shipped/{name}.safetensors"
    for name in (DEFAULT_MODEL, "fast")
}
# The settings that a user may change without training again, besides those that the head declares.
CHANGEABLE = (
    "detect.*",
    "detectron2.*",
    "labels.*",
    "score.*",
    "regroup.*",
    "*.backbone",
    "*.precision",
    "text.model",
    "text.close_ups",
)


def model_path(name: str | os.PathLike[str]) -> Path:
    """Return the file of a shipped model by its name, or of any other by its path."""
    if isinstance(name, str) and name in SHIPPED:
        return SHIPPED[name]
    return Path(os.path.abspath(os.path.expanduser(name)))


def weights_depend_on(setting: str) -> bool:
    """Return whether the head's weights depend on the plug-in that this setting names."""
    return not setting.startswith("detect.")


@dataclass(eq=False)
class Model:
    """A model's file and card, with the checksum that stands for it in cache keys.

    `open` reads any model's card, which is all that `train.init` needs. `load` is for a model that is to
    be applied: it must have been exported, and the user's `changes` to its settings must be allowed.
    """

    path: Path
    checksum: str
    card: ModelCard
    changes: dict[str, Any] = field(default_factory=dict)
    asked: AskedVerbs | None = None  # in place of the verbs that it was trained on

    @classmethod
    def open(cls, name: str | os.PathLike[str], cache: Path | None, option: str) -> Self:
        """Read the card of the model that an `option` or a setting gives as `name`."""
        path = model_path(name)
        checksum = file_checksum(cache, path, option)
        with unchanged({path: checksum}):
            return cls(path, checksum, read_card(path))

    @classmethod
    def load(
        cls,
        name: str | os.PathLike[str] | None,
        changes: Mapping[str, Any],
        cache: Path | None,
        sources: Mapping[str, Any] | None = None,
    ) -> Self:
        """Open an exported model, and check it and the `changes` to its settings before any work.

        `sources` are a dataset's `detect.*` defaults. Each applies if the model reads such a table.
        """
        model = cls.open(name or DEFAULT_MODEL, cache, "--model")
        changes = {full_name(name): value for name, value in changes.items()}
        for setting, source in (sources or {}).items():
            if model._exported_settings[setting] not in ("none", "box"):
                changes.setdefault(setting, source)
        model.changes = DetectSettings.reset_by(changes) | changes
        model._check()
        return model

    def tensors(self) -> dict[str, np.ndarray]:
        """Read the head's weights. Raise if they are damaged, or the file has changed meanwhile."""
        with unchanged({self.path: self.checksum}):
            return TensorFile.open(self.path).tensors()

    @cached_property
    def _exported_settings(self) -> dict[str, Any]:
        if self.card.perception is None or self.card.regroup is None:
            raise HoipipeError(
                f"{self.path}: is a model from the cache; `hoipipe export --format model` completes it"
            )
        with reading(self.path, EXPECTED):
            try:
                return self.card.applied_settings()
            except HoipipeError as error:
                raise HoipipeError(f"{self.path}: {error}") from None

    @cached_property
    def settings(self) -> Settings:
        """The settings that the model was exported with, overridden by `changes`.

        A plug-in is imported only if the user names it or has installed it, never because the file does.
        """
        changes = self.changes
        values = dict(self._exported_settings)
        for setting, value in self._exported_settings.items():
            role = role_of(setting)
            recorded = self.card.own.get(setting)
            if not (role and (recorded or names_a_class(value))):
                continue
            if setting not in changes:
                import_path = recorded.import_path if recorded else str(value).strip()
                values[setting] = self._installed_name(setting, role, import_path)
            elif recorded and not weights_depend_on(setting):
                named = ConfiguredPlugin.named(setting, changes[setting], changes)
                if not (named and named.code.name == recorded.name):  # its settings go with it
                    prefix = f"{recorded.prefix}."
                    values = {name: values[name] for name in values if not name.startswith(prefix)}
        return Settings.of(values | changes)

    def _installed_name(self, setting: str, role: Role, import_path: str) -> str:
        """Return the entry point of a class that the model needs. Raise if none is installed."""
        installed = {target: name for name, target in installed_plugins(role.group).items()}
        if import_path not in installed:
            module, _, name = import_path.rpartition(":")
            raise HoipipeError(
                f"{self.path}: needs the class {name!r}, from {module!r}, and a model file never "
                f"imports code by itself. Name it with --set {setting}=FILE.py:{name} or "
                f"package.module:{name}; from Python, in `settings`."
            )
        return installed[import_path]

    @cached_property
    def _exported_regrouping(self) -> Regrouping:
        assert self.card.regroup
        with reading(self.path, EXPECTED):
            return Regrouping.from_json(self.card.regroup, self.card.vocabulary)

    @property
    def regrouping(self) -> Regrouping:
        """The constants that turn the head's scores into predictions, under `settings`."""
        return replace(self._exported_regrouping, settings=unfitted(self.settings.regroup))

    def _check(self) -> None:
        self.tensors()  # so that a damaged file is reported before any work
        self._check_changes()
        self._check_regrouping()

    def _check_changes(self) -> None:
        """Refuse a change to a setting that the head's weights depend on."""
        settings = self.settings
        exported = self._exported_settings
        of_plugins = [setting for setting in self.card.own if setting in settings.plugins]
        for setting, plugin in settings.plugins.items():
            of_plugins += plugin.files().values() if weights_depend_on(setting) else plugin.pick()
        of_head = [f"{settings.head.prefix}.{name}" for name in settings.head.scoring_settings]
        values = settings.flat()
        for name in self.changes:
            if not (
                name in exported or name.startswith(("labels.", "score.")) or name in of_plugins
            ):
                raise HoipipeError(
                    f"{name} cannot be changed: it plays no part in using this model."
                )
            if any(fnmatchcase(name, pattern) for pattern in (*CHANGEABLE, *of_head, *of_plugins)):
                continue
            if show(values.get(name)) != show(exported[name]):
                raise HoipipeError(
                    f"{name} cannot be changed: this model was trained with {show(exported[name])}."
                )

    def _check_regrouping(self) -> None:
        """Refuse `regroup.*` settings for which the file lacks the constants."""
        assert self.card.regroup
        wanted = self.settings.regroup
        exported = self._exported_regrouping.settings
        check_prior(wanted, self.card.vocabulary)
        has_other_prior = wanted.pick("beta", "prior") != exported.pick("beta", "prior")
        has_shares = "unshared" in self.card.regroup["prior"]
        if has_other_prior and wanted.prior == "labels" and not has_shares:
            raise HoipipeError(
                f"{self.path}: hoipipe 0.1.0 fixed its exclusive classes; export it again to change "
                "regroup.beta or regroup.prior"
            )
        if wanted.calibrate and not exported.calibrate:
            raise HoipipeError(
                f"{self.path}: has no calibration; export it with regroup.calibrate=true"
            )

    @property
    def vocabulary(self) -> Vocabulary:
        """The actions and categories that the model scores."""
        return self.asked.vocabulary if self.asked else self.card.vocabulary

    @cached_property
    def _trained_combinations(self) -> np.ndarray:
        return self.tensors()["admitted"]

    @property
    def admitted(self) -> np.ndarray:
        """A mask (objects + 1, actions) of the combinations that the model scores."""
        return self.asked.admitted if self.asked else self._trained_combinations

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        """Return a copy that scores this vocabulary in place of the one that it was trained on."""
        if vocabulary == self.vocabulary:
            return self
        if not self.settings.head.reads_phrases:
            raise HoipipeError(
                f"{self.path}: has the {self.card.head_prefix} head, which scores only the "
                "verbs that it was trained on. Any verb needs a shipped model, or --recipe text."
            )
        check_prior(self.settings.regroup, vocabulary)
        model = copy.copy(self)
        model.asked = AskedVerbs.of(vocabulary, self.vocabulary, self.admitted)
        return model

    def with_verbs(self, verbs: Verbs | None) -> Self:
        """Return a copy that scores the verbs of `--verbs`; or the model itself, for None."""
        if verbs is None:
            return self
        return self.with_vocabulary(read_verbs(verbs, self.vocabulary.objects))

    @cached_property
    def learned(self) -> LearnedImages:
        """The images that the weights or the fitted constants came from."""
        card = self.card
        fitted_on = card.fitted_on or ImageHashes(learned=name_hashes(card.held_out).tolist())
        return LearnedImages.from_card(card) | LearnedImages.from_card(fitted_on)
