"""A model file that stands alone: the weights, with all that is needed to apply them to new images."""

import logging
from typing import Any

from hoipipe.cache.model_file import ModelFile
from hoipipe.data.formats.coco_results import is_results_file
from hoipipe.models.perception.catalogue import JOBS, full_name
from hoipipe.models.perception.weights.hub import with_commit
from hoipipe.pipeline.experiment import Experiment
from hoipipe.pipeline.housekeeping.differences import nearest_model
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.train.leaks import LearnedImages

log = logging.getLogger(__name__)


def _perception(run: Experiment) -> dict[str, Any]:
    """The settings that make a head's inputs, with each hub model's commit.

    Annotations and results files say nothing about new images, so the default networks stand in.
    """
    settings, defaults = run.settings, DetectSettings().pick()
    values: dict[str, Any] = {}
    for section in (settings.detect, settings.detectron2, settings.parts, settings.extract):
        values |= section.pick()
    values |= DetectSettings().pick("categories", "unknown_objects")
    for setting in JOBS:
        if values[setting] == "annotations" or is_results_file(values[setting]):
            values[setting] = defaults[setting]
            if (kind := setting.removeprefix("detect.")) in run.graph.detect:
                log.warning("on new images its %s will come from %s", kind, values[setting])
        network = run.graph.networks.get(setting)
        if network:
            values[setting] = network.hub_name or values[setting]
        else:
            values[setting] = with_commit(full_name(setting, values[setting]))
    return values


def export_model(run: Experiment) -> bytes:
    """The file's content. If no trained model has the run's options, it says so and trains one."""
    run.check(scored=False)
    if not run.model_artifact().single():
        log.warning(
            "no trained model has these options, so one will be trained now, and exported unscored. %s",
            nearest_model(run),
        )
    model = run.train()
    file = ModelFile.open(model.verified())
    fitted = run.fitted(model, run.scores_node(model))
    rows, held = run.training_set.rows, run.training_set.held_out(run.settings.train.holdout)
    about = {
        **run.training_set.learned(held).to_json(),
        "backbone": run.graph.backbone_weights,
        "fitted_on": LearnedImages.of_images(run.training, rows[held]).to_json(),
        "perception": _perception(run),
        "regroup": fitted.to_json(),
    }
    return file.changed(about)
