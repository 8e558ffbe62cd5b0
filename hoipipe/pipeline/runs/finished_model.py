"""An exported model, with the settings under which it is applied."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.data.verbs.verb_lists import Verbs, read_verbs
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.regrouping import check_prior
from hoipipe.pipeline.runs.stage_graph import Perception, StageGraph
from hoipipe.plugins.plugin import installed_plugins
from hoipipe.settings.own_parts import OwnPart, names_a_class, role_of
from hoipipe.settings.run_settings import Settings, full_name
from hoipipe.settings.section import show
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.phrases.asked_verbs import AskedVerbs
from hoipipe.stages.regroup.fitting import FittedRegrouping, unfitted
from hoipipe.stages.train.leaks import LearnedImages, name_hashes
from hoipipe.stages.train.model_card import ImageHashes
from hoipipe.stages.train.model_file import DEFAULT_MODEL, ModelFile

CHANGEABLE = [
    "detect.*",
    "detectron2.*",
    "labels.*",
    "score.*",
    "regroup.*",
    "*.backbone",
    "*.precision",
]
CHANGEABLE += ["text.model", "text.close_ups", "text.likeness", "text.pairs"]


def is_part_of_the_model(setting: str) -> bool:
    """Whether the head's weights mean nothing without the class that this setting names."""
    return not setting.startswith("detect.")


def _naming_own_classes(
    file: ModelFile, trained: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
    """The model's settings with the changes.

    A user's class is imported only if the user names it or has installed it, never because the file does.
    """
    values = dict(trained)
    for setting, value in trained.items():
        role = role_of(setting)
        own = file.card.own.get(setting)
        if not (role and (own or names_a_class(value))):
            continue
        import_path = own.import_path if own else str(value).strip()
        if setting not in changes:
            installed = {target: name for name, target in installed_plugins(role.group).items()}
            if import_path not in installed:
                module, _, name = import_path.rpartition(":")
                raise HoipipeError(
                    f"{file.path}: needs the class {name!r}, from {module!r}, and a model file never "
                    f"imports code by itself. Name it with --set {setting}=FILE.py:{name} or "
                    f"package.module:{name}; from Python, in `settings`."
                )
            values[setting] = installed[import_path]
        elif own and not is_part_of_the_model(setting):
            part = OwnPart.named(setting, changes[setting], changes)
            if not (part and part.plugin.name == own.name):  # its settings go with it
                values = {
                    name: value
                    for name, value in values.items()
                    if not name.startswith(f"{own.prefix}.")
                }
    return values | dict(changes)


def _refuse_fixed(
    file: ModelFile, settings: Settings, changes: Mapping[str, Any], trained: Mapping[str, Any]
) -> None:
    """Raise for a change to a setting that the head's weights depend on."""
    changeable = [setting for setting in file.card.own if setting in settings.own]
    for setting, part in settings.own.items():
        changeable += part.files().values() if is_part_of_the_model(setting) else part.pick()
    values = settings.flat()
    for name in changes:
        in_use = name in trained or name.startswith(("labels.", "score.")) or name in changeable
        if not in_use:
            raise HoipipeError(f"{name} cannot be changed: it plays no part in using this model.")
        if any(fnmatchcase(name, pattern) for pattern in (*CHANGEABLE, *changeable)):
            continue
        if show(values.get(name)) != show(trained[name]):
            raise HoipipeError(
                f"{name} cannot be changed: this model was trained with {show(trained[name])}."
            )


@dataclass(frozen=True)
class FinishedModel:
    """An exported model's file, with its settings and constants as the user has changed them."""

    file: ModelFile
    settings: Settings
    fitted: FittedRegrouping
    admitted: np.ndarray  # (objects + 1, actions): the combinations that it scores
    asked: AskedVerbs | None = None  # in place of its own

    @classmethod
    def open(
        cls,
        name: str | os.PathLike[str] | None,
        changes: Mapping[str, Any],
        cache: Path,
        sources: Mapping[str, Any] | None = None,
    ) -> Self:
        """A shipped model by its name, or any by its path, with `changes` to its settings.

        `sources` are a dataset's own `detect.*` defaults. They stand where the model reads such a table.
        """
        file = ModelFile.open(name or DEFAULT_MODEL, cache, "--model")
        tensors = file.tensors()  # a damaged file is reported before any work
        card = file.card
        if card.perception is None or card.regroup is None:
            raise HoipipeError(
                f"{file.path}: is a model from the cache; `hoipipe export --format model` completes it"
            )
        try:
            trained = card.applied_settings()
        except HoipipeError as error:
            raise HoipipeError(f"{file.path}: {error}") from None
        changes = {full_name(name): value for name, value in changes.items()}
        for setting, source in (sources or {}).items():
            if trained[setting] not in ("none", "box"):
                changes.setdefault(setting, source)
        changes = DetectSettings.reset_by(changes) | changes
        settings = Settings.of(_naming_own_classes(file, trained, changes))
        _refuse_fixed(file, settings, changes, trained)
        regroup = settings.regroup
        check_prior(regroup, card.vocabulary)
        fitted = FittedRegrouping.from_stored(card.regroup, card.vocabulary)
        counted_anew = regroup.pick("beta", "prior") != fitted.settings.pick("beta", "prior")
        if counted_anew and regroup.prior == "labels" and card.regroup.prior.unshared is None:
            raise HoipipeError(
                f"{file.path}: hoipipe 0.1.0 fixed its exclusive classes; export it again to change "
                "regroup.beta or regroup.prior"
            )
        if regroup.calibrate and not fitted.settings.calibrate:
            raise HoipipeError(
                f"{file.path}: has no calibration; export it with regroup.calibrate=true"
            )
        return cls(file, settings, replace(fitted, settings=unfitted(regroup)), tensors["admitted"])

    @property
    def vocabulary(self) -> Vocabulary:
        """The actions and categories that it scores."""
        return self.fitted.vocabulary

    @property
    def reads_text(self) -> bool:
        """Whether it can be asked for any verb."""
        return bool(self.file.card.text_model)

    def asking(self, vocabulary: Vocabulary) -> Self:
        """The model with this vocabulary in place of its own."""
        if vocabulary == self.vocabulary:
            return self
        if not self.reads_text:
            raise HoipipeError(
                f"{self.file.path}: has the {self.file.card.head_prefix} head, which scores only the "
                "verbs that it was trained on. Any verb needs a shipped model, or --recipe text."
            )
        check_prior(self.settings.regroup, vocabulary)
        asked = AskedVerbs.of(vocabulary, self.vocabulary, self.admitted)
        fitted = self.fitted.for_vocabulary(vocabulary)
        return replace(self, fitted=fitted, admitted=asked.admitted, asked=asked)

    def with_verbs(self, verbs: Verbs | None) -> Self:
        """The model with the verbs of `--verbs`, if there are any."""
        return self if verbs is None else self.asking(read_verbs(verbs, self.vocabulary.objects))

    def graph(self, perception: Perception) -> StageGraph:
        """The graph that applies it, from a perception with its settings."""
        return StageGraph.for_model(perception, self.file, self.fitted, self.asked)

    @cached_property
    def learned(self) -> LearnedImages:
        """The images that its weights or its fitted constants came from."""
        card = self.file.card
        fitted_on = card.fitted_on or ImageHashes(learned=name_hashes(card.held_out).tolist())
        return LearnedImages.from_card(card) | LearnedImages.from_card(fitted_on)
