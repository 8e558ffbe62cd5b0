"""Find (person, action, object) triplets in photographs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hoipipe.errors import HoipipeError

if TYPE_CHECKING:
    from hoipipe.models.heads.batch import Batch
    from hoipipe.models.heads.context import ContextHead
    from hoipipe.models.heads.geometry import PAIR_FEATURES, pair_features
    from hoipipe.models.heads.head import AutomaticEpochs, Head
    from hoipipe.models.heads.idn.head import IdnHead
    from hoipipe.models.heads.spatial.head import SpatialHead
    from hoipipe.models.heads.text.head import TextHead
    from hoipipe.models.perception.interfaces import (
        Backbone,
        DetectedBoxes,
        Detector,
        FeatureMap,
        PoseEstimator,
        Segmenter,
    )
    from hoipipe.pipeline.dataset_readers import DatasetReader
    from hoipipe.pipeline.experiment import Experiment, evaluate
    from hoipipe.pipeline.output.results import Instance, Result
    from hoipipe.pipeline.output.triplet import Triplet
    from hoipipe.pipeline.predict import predict
    from hoipipe.pipeline.predictor import Predictor
    from hoipipe.pipeline.samples import Samples
    from hoipipe.settings.head_settings import HeadNeeds, HeadSettings
    from hoipipe.settings.section import OwnSettings, setting

__version__ = "0.2.0"
__all__ = [
    "PAIR_FEATURES",
    "AutomaticEpochs",
    "Backbone",
    "Batch",
    "ContextHead",
    "DatasetReader",
    "DetectedBoxes",
    "Detector",
    "Experiment",
    "FeatureMap",
    "Head",
    "HeadNeeds",
    "HeadSettings",
    "HoipipeError",
    "IdnHead",
    "Instance",
    "OwnSettings",
    "PoseEstimator",
    "Predictor",
    "Result",
    "Samples",
    "Segmenter",
    "SpatialHead",
    "TextHead",
    "Triplet",
    "evaluate",
    "pair_features",
    "predict",
    "setting",
]

# Each name's module is imported on first use, so that the commands and `evaluate` need no torch.
_NAMES_BY_MODULE = {
    "models.heads.batch": ("Batch",),
    "models.heads.context": ("ContextHead",),
    "models.heads.geometry": ("PAIR_FEATURES", "pair_features"),
    "models.heads.head": ("AutomaticEpochs", "Head"),
    "models.heads.idn.head": ("IdnHead",),
    "models.heads.spatial.head": ("SpatialHead",),
    "models.heads.text.head": ("TextHead",),
    "models.perception.interfaces": (
        "Backbone",
        "DetectedBoxes",
        "Detector",
        "FeatureMap",
        "PoseEstimator",
        "Segmenter",
    ),
    "pipeline.dataset_readers": ("DatasetReader",),
    "pipeline.experiment": ("Experiment", "evaluate"),
    "pipeline.output.results": ("Instance", "Result"),
    "pipeline.output.triplet": ("Triplet",),
    "pipeline.predict": ("predict",),
    "pipeline.predictor": ("Predictor",),
    "pipeline.samples": ("Samples",),
    "settings.head_settings": ("HeadNeeds", "HeadSettings"),
    "settings.section": ("OwnSettings", "setting"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"hoipipe.{module}"), name)
    raise AttributeError(f"module 'hoipipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
