"""The source that a `detect.*` setting names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hoipipe.cache.memo import remember
from hoipipe.data.formats.detections.detection_files import is_results_file
from hoipipe.data.formats.detections.results_file import listed_objects, read_numbering
from hoipipe.models.perception.catalogue import (
    DETECTORS,
    POSE_ESTIMATORS,
    SEGMENTERS,
    NetworkFamily,
)
from hoipipe.models.perception.from_results import ResultsConfig
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.sources import (
    AnnotationSource,
    ResultsSource,
    Source,
    network_source,
)


class DetectTable(NamedTuple):
    """One table of the detect stage: its field in COCO's files, and the networks that can give it."""

    field: str
    family: NetworkFamily[Any]


DETECT_TABLES = {
    "detect.boxes": DetectTable("bbox", DETECTORS),
    "detect.masks": DetectTable("segmentation", SEGMENTERS),
    "detect.keypoints": DetectTable("keypoints", POSE_ESTIMATORS),
}


def _with_listed_objects(
    cache: Path, config: ResultsConfig, labels: Mapping[str, Path]
) -> ResultsConfig:
    """The config, with the labels' own list of objects for each split whose detections are a folder."""
    objects = {}
    for split, path in labels.items():
        if config.path(split).is_dir():
            (listed,) = remember(cache, path.parent, [path.name], listed_objects)
            objects[split] = tuple(listed or ())
    return replace(config, objects=objects)


def choose_source(
    cache: Path,
    setting: str,
    settings: Settings,
    objects: Sequence[str],
    download: bool,
    labels: Mapping[str, Path] | None = None,
) -> Source[Any]:
    """The annotations, the results file or the network that one of `DETECT_TABLES` is set to.

    `objects` are the head's, which a detector that reads text is asked for. `labels` are the files of a
    user's own dataset, by split.
    """
    field, family = DETECT_TABLES[setting]
    value = settings.detect.pick()[setting]
    if value == "annotations":
        return AnnotationSource(cache, setting, field)
    if is_results_file(value):
        # Keypoints are a person's, whatever the file's numbers.
        numbering = None if field == "keypoints" else read_numbering(settings.detect.categories)
        path = os.path.abspath(os.path.expanduser(value))
        results = ResultsConfig(path, field, numbering)
        if labels and not numbering:
            results = _with_listed_objects(cache, results, labels)
        return ResultsSource(cache, setting, results)
    config = NetworkConfig(settings.detect.precision)
    if family is DETECTORS and settings.detect.side:
        config = NetworkConfig(settings.detect.precision, side=settings.detect.side)
    source = network_source(cache, setting, family, config, settings, download, keyed_as=setting)
    return replace(source, objects=tuple(objects))
