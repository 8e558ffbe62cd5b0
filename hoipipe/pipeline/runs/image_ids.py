"""Whether a results file tells all of a run's images apart, whichever split they are in."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hoipipe.data.formats.detections.detection_files import SPLIT
from hoipipe.data.formats.joining import ImageKey
from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.split import Images
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.from_results import ResultsConfig
from hoipipe.pipeline.runs.stage_graph import Perception
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.sources import ResultsSource
from hoipipe.versions import version_of

REMEDY = 'give each entry a "file_name" with the path that the labels have'


def _check_file(config: ResultsConfig, split: str, images: Images) -> None:
    """Refuse an id that fits two of these images, and an image that two ids fit."""
    path = config.path(split)
    known = config.read(split).keys
    names_by_key: dict[ImageKey, dict[tuple[ImageSource, str], str]] = defaultdict(dict)
    for row, (name, number) in enumerate(zip(images.name, images.number.tolist(), strict=True)):
        keys = known.of(name, number)
        if len(keys) > 1:
            raise HoipipeError(f"{path}: {name} may be {listing(keys, 3, ' or ')}; {REMEDY}")
        if keys:
            names_by_key[keys[0]][images.source[row], name] = name
    for key, names in names_by_key.items():
        if len(set(names.values())) > 1:
            listed = listing(names.values(), 3, " and ")
            raise HoipipeError(f"{path}: {key!r} may be {listed}; {REMEDY}")
        if len(names) > 1:
            listed = listing((source.path(name) for source, name in names), 3, " and ")
            raise HoipipeError(
                f"{path}: {key!r} may be {listed}; use a file per split, with {SPLIT} in its name"
            )


def check_image_ids(perception: Perception, sets: Sequence[ImageSet]) -> None:
    """Raise if a results file would give one image another's detections. A pass is remembered."""
    sources = [own for own in perception.sources.values() if isinstance(own, ResultsSource)]
    if not (sources and sets):
        return
    images = Images.concatenate([own.labels.images for own in sets])
    fingerprints = np.concatenate([own.label_fingerprints.name for own in sets])
    for source in sources:
        splits_by_file: dict[Path, list[str]] = defaultdict(list)
        for split in sorted(set(images.split)):
            splits_by_file[source.config.path(split)].append(split)
        for splits in splits_by_file.values():
            rows = np.isin(images.split, splits)
            folders = len(set(images.source[rows]))
            check = partial(_check_file, source.config, splits[0], images[rows])
            source.remembered(
                splits[0], check, version_of("checks"), "ids", fingerprints[rows], folders
            )
