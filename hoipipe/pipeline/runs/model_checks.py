"""Whether a run's networks and code are those that a finished model needs."""

from pathlib import Path

import numpy as np

from hoipipe.data.formats.detections.results_file import are_cocos
from hoipipe.data.vocabulary import join_objects
from hoipipe.errors import HoipipeError, listing, suggest
from hoipipe.pipeline.runs.finished_model import FinishedModel, is_part_of_the_model
from hoipipe.pipeline.runs.stage_graph import Perception
from hoipipe.settings.head_settings import MAIN_FEATURES
from hoipipe.settings.run_settings import feature_prefix
from hoipipe.stages.graph.own_code import OwnCode
from hoipipe.stages.graph.sources import NetworkSource


def _check_backbones(model: FinishedModel, perception: Perception) -> None:
    card = model.file.card
    trained_on = {MAIN_FEATURES: card.backbone, **card.more_backbones}
    feature_sets = perception.head_inputs.feature_sets
    for name, expected in trained_on.items():
        setting = f"{feature_prefix(name)}.backbone"
        checksums = feature_sets[name].source.weight_checksums if name in feature_sets else []
        if card.inputs.channels and name not in feature_sets:
            if model.reads_text:  # which has also learned from boxes alone
                continue
            raise HoipipeError(
                f"{model.file.path}: was trained on the features of a backbone, and its "
                f"{card.head_prefix} head cannot score without them; do not set {setting}=none"
            )
        if checksums != expected:
            raise HoipipeError(
                f"{model.file.path}: was trained on other weights than those of "
                f"{model.settings.flat()[setting]}; set {setting} to the ones that it knows"
            )


def _check_text_model(model: FinishedModel, perception: Perception) -> None:
    text_model = perception.head_inputs.text_model
    if text_model and text_model.checksums != model.file.card.text_model:
        raise HoipipeError(
            f"{model.file.path}: was trained on other weights than those of {text_model.name}; "
            "set text.model to the ones that it knows"
        )


def _check_asked_objects(model: FinishedModel, perception: Perception) -> None:
    """Refuse an object that is asked for by name, and that no box could ever be."""
    if not model.asked:
        return
    source = perception.boxes.source
    offered = source.category_names(perception.splits)
    if offered is None:
        return
    if not isinstance(source, NetworkSource):  # a file has only the names that were found
        offered = [*offered, *model.file.card.vocabulary.objects]
    declared = model.vocabulary.declared[:-1]
    is_named = declared[:, ~declared.all(0)].any(1)
    is_named |= model.file.card.vocabulary.object_positions(model.vocabulary.objects) < 0
    lacking = np.flatnonzero(is_named & (join_objects(model.vocabulary.objects, offered) < 0))
    if len(lacking):
        name = model.vocabulary.objects[lacking[0]]
        raise HoipipeError(
            f"verbs: the detector has no name for {name!r}, so it could never be found; "
            f"{suggest(name, sorted(set(offered)))} A verb alone goes with any object; "
            "detect.unknown_objects=miss goes on without this one."
        )


def _check_learned_objects(model: FinishedModel, perception: Perception) -> None:
    """Refuse a detector that has no name for an object which the model learned from a user's labels.

    One that knows only some of COCO's is a user's choice, as every shipped model has all of those.
    """
    source = perception.boxes.source
    if model.asked or not isinstance(source, NetworkSource):
        return
    offered = source.category_names(perception.splits)
    if offered is None:
        return
    objects = [model.vocabulary.objects[row] for row in np.flatnonzero(model.admitted[:-1].any(1))]
    lacking = [objects[row] for row in np.flatnonzero(join_objects(objects, offered) < 0)]
    if names := listing((name for name in lacking if not are_cocos([name])), 20):
        raise HoipipeError(
            f"{model.file.path}: has objects that detect.boxes={model.settings.detect.boxes} has no "
            f"name for, so they could never be found: {names}. Change detect.boxes (to `none`, for a "
            "Predictor that is given its boxes), or set detect.unknown_objects=miss to go on without."
        )


def check_objects(model: FinishedModel, perception: Perception) -> None:
    """Refuse objects of the model's, or of the verbs that it is asked for, that no box could ever be."""
    if perception.settings.detect.unknown_objects == "refuse":
        _check_asked_objects(model, perception)
        _check_learned_objects(model, perception)


def _check_own_code(model: FinishedModel, cache: Path) -> None:
    for setting, trained in model.file.card.own.items():
        part = model.settings.own.get(setting)
        if not (part and is_part_of_the_model(setting)):
            continue
        if not trained.is_same_as(OwnCode.of(cache, part)):
            raise HoipipeError(
                f"{model.file.path}: was trained with other code or files than {part.plugin.name} "
                f"has now, so its scores may mean nothing. Name a copy of that {trained.name} in "
                f"{setting}; or, if the edit keeps its results, set score.edited_code=allow."
            )


def check_parts(model: FinishedModel, perception: Perception) -> None:
    """Refuse other features, phrases or code of the user's than the head learned with."""
    _check_backbones(model, perception)
    _check_text_model(model, perception)
    if model.settings.score.edited_code == "refuse":
        _check_own_code(model, perception.boxes.cache)
