"""What `export` writes: predictions in a file's format, or a model file that stands alone."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from hoipipe.cache.file_formats import TensorFile, serialise
from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.predictions.prediction_files import (
    GivenPredictions,
    check_official,
    write_official,
)
from hoipipe.data.formats.tables.table_files import check_table_name, write_table
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.models.perception.weights import with_commit
from hoipipe.pipeline.evaluation import ScoredSplit
from hoipipe.pipeline.execution.build import build
from hoipipe.pipeline.housekeeping.differences import nearest_model
from hoipipe.pipeline.output.files import Outputs
from hoipipe.pipeline.training_run import TrainingRun
from hoipipe.settings.networks import TEXT_MODEL, hub_name_of
from hoipipe.settings.run_settings import PERCEPTION_SECTIONS, feature_prefix
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.detect import COCO_FIELDS, is_results_file
from hoipipe.stages.learned_images import LearnedImages
from hoipipe.stages.model_card import PluginRecord, read_card
from hoipipe.stages.perception import Perception
from hoipipe.stages.regroup import Regrouping

BACKBONE = "extract.backbone"
log = logging.getLogger(__name__)


def read_to_convert(given: object, scored: ScoredSplit, numbering: str) -> GivenPredictions:
    """Read predictions for conversion. With no score to carry them, their notes go to the log."""
    read = scored.read_predictions(given, to_score=False, numbering=numbering)
    log.info("the predictions are read as %s", read.form)
    for note in read.notes:
        log.warning("%s", note)
    return read


def check_export_name(out: Path, form: Literal["table", "official"], truth: Split) -> None:
    """Refuse a file's name that does not suit the format, before any work."""
    if form == "table":
        check_table_name(out)
    else:
        check_official(out, truth)


def export_predictions(
    predictions: ScoredTriplets,
    truth: Split,
    form: Literal["table", "official"],
    outputs: Outputs,
    name: str,
    learned: frozenset[str] = frozenset(),
) -> None:
    """Write predictions for `truth`'s images. A table marks the images that the model `learned`."""
    with outputs.locked(), outputs.replacing(name, form) as path:
        if form == "table":
            table = to_table(predictions, truth.images.name, truth.vocabulary)
            write_table(replace(table, learned=learned).arrow(), path)
        else:
            write_official(path, predictions, truth)


def _perception_settings(perception: Perception) -> dict[str, Any]:
    """Return the settings that make the head's inputs, with each hub model pinned to its commit.

    Annotations and results files say nothing about new images, so the default networks stand in.
    """
    prefixes = {section.prefix for section in PERCEPTION_SECTIONS}
    prefixes |= set(map(feature_prefix, perception.backbones))
    values = {
        name: value
        for name, value in perception.settings.flat().items()
        if name.rpartition(".")[0] in prefixes
    }
    plugins = perception.settings.plugins
    defaults = DetectSettings()
    values |= defaults.pick("categories")
    for setting in COCO_FIELDS:
        value = values[setting]
        is_unused_plugin = setting in plugins and setting not in perception.sources
        if value == "annotations" or is_results_file(value) or is_unused_plugin:
            value = defaults.pick()[setting]
            if setting == "detect.boxes":
                values |= defaults.pick("midpoint", "unknown_objects")
            if setting in perception.sources:
                log.warning(
                    "on new images its %s will come from %s", setting.removeprefix("detect."), value
                )
        values[setting] = with_commit(hub_name_of(setting, value))
    for setting, source in perception.networks.items():
        values[setting] = source.weights.hub_name or source.value
        if setting in plugins:
            values |= {setting: plugins[setting].code.import_path} | plugins[setting].pick()
    if text_model := perception.text_model:
        values.setdefault(TEXT_MODEL, text_model.network.full_name)
    if BACKBONE in plugins and BACKBONE not in perception.networks:
        values[BACKBONE] = "none"
    return values


def export_model(run: TrainingRun) -> bytes:
    """Return the bytes of a standalone model file. If the model is not trained yet, warn and train it."""
    run.check("train")
    if not run.model_node.is_built():
        log.warning(
            "no trained model has these options, so one will be trained now, and exported unscored. %s",
            nearest_model(run.model_node),
        )
    path = run.train().verified()
    build(run.executor, run.plan_fitting())
    fitted = run.regrouping_node.stored_file().read_json()
    training_set = run.training_set
    card = read_card(path)
    plugin_networks = {
        setting: PluginRecord.of(run.cache, plugin)
        for setting, plugin in run.settings.plugins.items()
        if setting in run.perception.networks
    }
    completed = {
        **dict(training_set.learned().for_card()),  # 0.1.0 recorded less, of this and the backbone
        "backbone": run.perception.backbone_checksums,
        "perception": _perception_settings(run.perception),
        "own": card.own | plugin_networks,
        "regroup": Regrouping.from_json(fitted, run.vocabulary).to_json(),
        "fitted_on": LearnedImages.of(training_set.held_out).for_card(),
    }
    card = card.model_copy(update=completed)
    return serialise(TensorFile.open(path).tensors(), card.to_json())
