"""`hoipipe.predict`: from photographs to triplets in one call."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from hoipipe.cache.locks import lease
from hoipipe.data.images.finding import find_photos
from hoipipe.data.images.image_sources import ImageInMemory, ImageSource
from hoipipe.data.verbs.verb_lists import Verbs
from hoipipe.models.runtime.process import Shelf, as_guest
from hoipipe.pipeline.api import arguments
from hoipipe.pipeline.api.photos import PATH_TYPES, Photo, each_photo, upright_pixels
from hoipipe.pipeline.api.predictor import Predictor, results_files_in
from hoipipe.pipeline.execution.build import settle_unusable_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.resources import Resources
from hoipipe.pipeline.found.named_triplets import Triplet, sightings_in
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.pipeline.runs.photo_run import PhotoRun
from hoipipe.settings.stage_settings import FPS, MIN_SCORE

# Room for one model: a detector, a segmenter, a pose estimator, two backbones and a head.
_LAST_NETWORKS = Shelf(room=6)


def _through_the_cache(
    run: PhotoRun,
    photos: Sequence[tuple[ImageSource, str]],
    device: str,
    min_score: float,
    fps: float,
) -> list[Triplet]:
    cache = run.graph.model.cache
    images = run.images(photos, fps, skip_bad=False)
    with lease(cache), Executor(Resources(workers=1, device=device), cache) as executor:
        predictions = run.predict(images, executor, min_score)
    settle_unusable_images([images])
    rows = images.usable(needs_pixels=True).rows
    sightings = sightings_in(predictions, images.labels, rows, run.model.learned.among(images))
    return [triplet for sighting in sightings for triplet in sighting.triplets]


def predict(
    photos: Photo | Iterable[Photo],
    model: arguments.PathLike | None = None,
    min_score: float = MIN_SCORE,
    cache: arguments.PathLike | None = None,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    verbs: Verbs | None = None,
    fps: float = FPS,
) -> list[Triplet]:
    """The interactions in photographs: paths of files or folders, bytes, PIL images, or RGB arrays.

    An image from memory is named by its position in `photos`. Work is kept only if `cache` names
    a folder. `model` and `verbs` are as for a `Predictor`. A video gives `fps` frames a second.
    The networks stay loaded.
    """
    given = list(each_photo(photos))
    arguments.require_type("model", model, str | os.PathLike | None, "a path")
    min_score = arguments.as_min_score(min_score)
    fps = arguments.as_fps(fps)
    home = arguments.optional_path("cache", cache or None)
    device = arguments.as_device(device)
    changes = arguments.as_changes(settings)
    paths = [Path(photo) for photo in given if isinstance(photo, PATH_TYPES)]
    files = find_photos(paths) if paths else []
    in_memory = {
        str(position): upright_pixels(photo, str(position))
        for position, photo in enumerate(given)
        if not isinstance(photo, PATH_TYPES)
    }
    if not given:
        return []
    with as_guest(_LAST_NETWORKS):
        if home or results_files_in(changes):
            sources = [*files, *((ImageInMemory(image), name) for name, image in in_memory.items())]
            with tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch:
                home = Path(os.path.abspath(home or scratch))
                run = PhotoRun.of(FinishedModel.open(model, changes, home).with_verbs(verbs), home)
                return _through_the_cache(run, sources, device, min_score, fps)
        predictor = Predictor(model, verbs, device=device, settings=changes)
    results = chain(
        *(
            predictor.file_results(name, folder.path(name), min_score, fps)
            for folder, name in files
        ),
        (predictor.named_result(name, image, min_score) for name, image in in_memory.items()),
    )
    return [triplet for result in results for triplet in result.triplets]
