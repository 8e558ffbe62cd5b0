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
    from hoipipe.pipeline.api.evaluation import evaluate
    from hoipipe.pipeline.api.experiment import Experiment
    from hoipipe.pipeline.api.one_call import predict
    from hoipipe.pipeline.api.predictor import Predictor
    from hoipipe.pipeline.api.results import Instance, Result
    from hoipipe.pipeline.api.samples import Samples
    from hoipipe.pipeline.dataset_readers import DatasetReader
    from hoipipe.pipeline.found.named_triplets import Triplet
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
    "pipeline.api.evaluation": ("evaluate",),
    "pipeline.api.experiment": ("Experiment",),
    "pipeline.api.one_call": ("predict",),
    "pipeline.api.predictor": ("Predictor",),
    "pipeline.api.results": ("Instance", "Result"),
    "pipeline.api.samples": ("Samples",),
    "pipeline.dataset_readers": ("DatasetReader",),
    "pipeline.found.named_triplets": ("Triplet",),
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
