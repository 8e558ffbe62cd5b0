"""Checks that a finished model fits a run: its classes and objects, and the networks it learned with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hoipipe.data.formats.detections.results_file import are_coco_categories
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import Vocabulary, join_objects
from hoipipe.errors import HoipipeError, counted, listing, suggest
from hoipipe.settings.head_settings import MAIN_FEATURES
from hoipipe.settings.run_settings import feature_prefix
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.model import Model, weights_depend_on
from hoipipe.stages.model_card import PluginRecord
from hoipipe.stages.perception import Perception


def unknown_classes(known: Vocabulary, admitted: np.ndarray, truth: Split) -> list[str]:
    """Return the classes of `truth` that a model with the vocabulary `known` cannot predict.

    `admitted` (objects + 1, actions) marks the combinations that the model scores.
    """
    labelled = truth.vocabulary
    action = known.join_actions(labelled)[truth.triplets.action]
    can_name = action >= 0
    if labelled.by_object:
        has_object = truth.object_categories >= 0
        category = known.object_positions(labelled.objects)[truth.object_categories]
        can_name &= ~has_object | (category >= 0)
        can_name &= admitted[np.where(has_object, category, -1), action]
    return [labelled.class_names[number] for number in np.unique(truth.classes[~can_name])]


def classes_to_ask(known: Vocabulary, admitted: np.ndarray, truth: Split) -> Vocabulary | None:
    """Return the vocabulary to give a model that reads phrases, or None if it has all of `truth`'s.

    The model's objects are kept too, so that it sees the same boxes around a pair whatever is asked.
    """
    if not unknown_classes(known, admitted, truth):
        return None
    asked = truth.vocabulary
    others = np.flatnonzero(asked.object_positions(known.objects) < 0)
    return replace(asked, objects=(*asked.objects, *(known.objects[row] for row in others)))


def check_scorable(model: Model, test: ImageSet, truth: Split) -> None:
    """Raise if the model knows no class of `truth`, or has learned from any of the `test` images."""
    labels = test.labels
    unknown = unknown_classes(model.vocabulary, model.admitted, truth)
    if unknown and len(unknown) == len(np.unique(truth.classes)):
        verbs = dict.fromkeys(verb for verb, _ in model.vocabulary.actions)
        raise HoipipeError(
            f"{model.path}: knows no class of {labels.name} ({listing(unknown, 3)}). "
            f"Its verbs are {listing(verbs, 30)}."
        )
    seen = labels.images.name[model.learned.among(test)]
    if len(seen):
        raise HoipipeError(
            f"{model.path}: has learned from {counted(len(seen), 'image')} of {labels.name}, such as "
            f"{listing(seen, 3)}, so its score would be too high. Score it on a split without them."
        )


def _check_backbones(model: Model, perception: Perception) -> None:
    card = model.card
    trained_on = {MAIN_FEATURES: card.backbone, **card.more_backbones}
    backbones = perception.backbones
    for name, expected in trained_on.items():
        setting = f"{feature_prefix(name)}.backbone"
        checksums = backbones[name].weight_checksums if name in backbones else []
        if card.inputs.channels and name not in backbones:
            if model.settings.head.works_without_pixels:
                continue
            raise HoipipeError(
                f"{model.path}: was trained on the features of a backbone, and its "
                f"{card.head_prefix} head cannot score without them; do not set {setting}=none"
            )
        if checksums != expected:
            raise HoipipeError(
                f"{model.path}: was trained on other weights than those of "
                f"{model.settings.flat()[setting]}; set {setting} to the ones that it knows"
            )


def _check_text_model(model: Model, perception: Perception) -> None:
    text_model = perception.text_model
    if text_model and text_model.checksums != model.card.text_model:
        raise HoipipeError(
            f"{model.path}: was trained on other weights than those of {text_model.network.full_name}; "
            "set text.model to the ones that it knows"
        )


def _check_asked_objects(model: Model, perception: Perception) -> None:
    """Raise if the requested verbs name an object that the source of boxes has no category for."""
    if not model.asked:
        return
    source = perception.boxes.source
    offered = source.category_names(perception.splits)
    if offered is None:
        return
    if not isinstance(source, NetworkSpec):  # a file has only the names that were found
        offered = [*offered, *model.card.vocabulary.objects]
    declared = model.vocabulary.declared[:-1]
    is_named = declared[:, ~declared.all(0)].any(1)
    is_named |= model.card.vocabulary.object_positions(model.vocabulary.objects) < 0
    lacking = np.flatnonzero(is_named & (join_objects(model.vocabulary.objects, offered) < 0))
    if len(lacking):
        name = model.vocabulary.objects[lacking[0]]
        raise HoipipeError(
            f"verbs: the detector has no name for {name!r}, so it could never be found; "
            f"{suggest(name, sorted(set(offered)))} A verb alone goes with any object; "
            "detect.unknown_objects=miss goes on without this one."
        )


def _check_learned_objects(model: Model, perception: Perception) -> None:
    """Raise if the detector has no category for an object that the model learned from user labels.

    COCO's categories are exempt: every shipped model has them all, and a user may want only some.
    """
    source = perception.boxes.source
    if model.asked or not isinstance(source, NetworkSpec):
        return
    offered = source.category_names(perception.splits)
    if offered is None:
        return
    objects = [model.vocabulary.objects[row] for row in np.flatnonzero(model.admitted[:-1].any(1))]
    lacking = [objects[row] for row in np.flatnonzero(join_objects(objects, offered) < 0)]
    if names := listing((name for name in lacking if not are_coco_categories([name])), 20):
        raise HoipipeError(
            f"{model.path}: has objects that detect.boxes={model.settings.detect.boxes} has no "
            f"name for, so they could never be found: {names}. Change detect.boxes (to `none`, for a "
            "Predictor that is given its boxes), or set detect.unknown_objects=miss to go on without."
        )


def check_objects(model: Model, perception: Perception) -> None:
    """Raise if the model, or a requested verb, has an object that could never be detected."""
    if perception.settings.detect.unknown_objects == "refuse":
        _check_asked_objects(model, perception)
        _check_learned_objects(model, perception)


def _check_plugins(model: Model, cache: Path | None) -> None:
    for setting, trained in model.card.own.items():
        plugin = model.settings.plugins.get(setting)
        if not (plugin and weights_depend_on(setting)):
            continue
        if not trained.is_same_as(PluginRecord.of(cache, plugin)):
            raise HoipipeError(
                f"{model.path}: was trained with other code or files than {plugin.code.name} "
                f"has now, so its scores may mean nothing. Name a copy of that {trained.name} in "
                f"{setting}; or, if the edit keeps its results, set score.edited_code=allow."
            )


def check_trained_with(model: Model, perception: Perception) -> None:
    """Raise if a backbone, the text model or a plug-in differs from the one used in training."""
    _check_backbones(model, perception)
    _check_text_model(model, perception)
    if model.settings.score.edited_code == "refuse":
        _check_plugins(model, perception.cache)


def check_for_photos(model: Model, perception: Perception) -> None:
    """Raise for settings that need annotations, and for objects that could never be detected."""
    settings = model.settings
    if "annotations" in dict(settings.detect).values() or settings.score.pairs == "annotated":
        raise HoipipeError("photographs have no annotations; choose another detect.* source")
    check_objects(model, perception)
