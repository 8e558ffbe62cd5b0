"""A model file that stands alone: the weights, with all that is needed to apply them to new images."""

import logging
from pathlib import Path
from typing import Any

from hoipipe.cache.memo import file_checksum
from hoipipe.cache.model_file import ModelFile
from hoipipe.data.files import write_whole
from hoipipe.data.results import is_results_file
from hoipipe.pipeline.graph import Graph
from hoipipe.pipeline.run import Run
from hoipipe.settings.stages import Detect

log = logging.getLogger(__name__)


def backbone_weights(graph: Graph) -> list[str]:
    """Checksums of the backbone's weights. A head means nothing on other features."""
    network = graph.extract["maps"].work.network if "maps" in graph.reads else None
    weights = (
        [path for path in network.files if path.suffix not in (".json", ".yaml")] if network else []
    )
    return [file_checksum(graph.cache, path, "extract.backbone") for path in weights]


def _perception(run: Run) -> dict[str, Any]:
    """Annotations and results files say nothing about new images, so the default networks stand in."""
    settings = run.settings
    values: dict[str, Any] = {}
    for section in (settings.detect, settings.detectron2, settings.parts, settings.extract):
        values |= section.pick()
    for name in ("boxes", "masks", "keypoints"):
        source = values[f"detect.{name}"]
        if source == "annotations" or is_results_file(source):
            values[f"detect.{name}"] = getattr(Detect(), name)
            if name in run.graph.detect:
                log.warning(
                    "on new images its %s will come from %s", name, values[f"detect.{name}"]
                )
    return values


def export_model(run: Run, path: Path) -> None:
    model = run.train()
    fitted = run.fitted(model, run.scores_node(model))
    about = {
        "perception": _perception(run),
        "backbone": backbone_weights(run.graph),
        "regroup": fitted.to_json(),
    }
    write_whole(path, ModelFile.open(model.verified()).changed(about))
