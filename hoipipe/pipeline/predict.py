"""From photographs to triplets in one call: `hoipipe.predict`, and what the `predict` command does."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hoipipe.cache.locks import lease
from hoipipe.data.images.finding import find_photos
from hoipipe.data.split import Split, photo_split
from hoipipe.data.verbs.verb_lists import Verbs
from hoipipe.models.runtime.process import ModelCache, restore_torch_state
from hoipipe.pipeline import arguments
from hoipipe.pipeline.execution.build import check_unusable_images
from hoipipe.pipeline.execution.executor import Executor, Resources
from hoipipe.pipeline.model_checks import check_for_photos
from hoipipe.pipeline.output.folder import PredictionFolder
from hoipipe.pipeline.output.results import Result
from hoipipe.pipeline.output.triplet import Triplet
from hoipipe.pipeline.photos import (
    PATH_TYPES,
    NamedImage,
    Photo,
    each_photo,
    read_photo,
    with_frames,
)
from hoipipe.pipeline.predictor import Predictor, results_files_in
from hoipipe.pipeline.run import Run
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.stage_settings import FPS, MIN_SCORE
from hoipipe.stages.graph.node import reader_for
from hoipipe.stages.model import Model

# Room for one model: a detector, a segmenter, a pose estimator, two backbones and a head.
_LAST_NETWORKS = ModelCache(capacity=6)


def _run_on(
    photos: Sequence[NamedImage], model: Model, executor: Executor, fps: float, skip_bad: bool
) -> Run:
    """Return the run of a model on photographs and videos, without reading them yet."""

    def read() -> Split:
        return photo_split(with_frames(executor.cache, photos, fps), model.vocabulary)

    data = ChosenSplits(cache=executor.cache, settings=model.settings.labels, read_photos=read)
    run = Run(data, model.settings, executor, model, skip_bad)
    check_for_photos(model, run.perception)
    return run


def _read_results(run: Run, min_score: float) -> list[Result]:
    run.build("regroup")
    nodes = run.perception.selection, run.graph.predictions
    predicted = run.predicted
    reader = reader_for(nodes, predicted)
    assert run.model
    is_learned = run.model.learned.among(run.images)
    results = []
    for place, row in enumerate(predicted.rows.tolist()):
        records = {node.name: reader.read(node.name, place) for node in nodes}
        results.append(Result.of(run.images, row, records, bool(is_learned[row]), min_score))
    return results


def _cached_results(run: Run, min_score: float) -> list[Result]:
    """Compute a result for each usable image through the cache. The results hold no pixels."""
    if not len(run.predicted):
        check_unusable_images([run.images])
    with lease(run.cache), run.executor:
        return run.repairing(partial(_read_results, run, min_score))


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
    """Find the interactions in photographs: paths of files or folders, bytes, PIL images, or RGB arrays.

    An image from memory is named by its position in `photos`. Work is kept only if `cache` names
    a folder. `model` and `verbs` are as for a `Predictor`. A video gives `fps` frames a second.
    The networks stay loaded.
    """
    given = list(each_photo(photos))
    arguments.require_type("model", model, str | os.PathLike | None, "a path")
    min_score = arguments.as_min_score(min_score)
    fps = arguments.as_fps(fps)
    folder = arguments.optional_path("cache", cache or None)
    device = arguments.as_device(device)
    changes = arguments.as_changes(settings)
    paths = [Path(photo) for photo in given if isinstance(photo, PATH_TYPES)]
    named: list[NamedImage] = [*find_photos(paths)] if paths else []
    for position, photo in enumerate(given):
        if not isinstance(photo, PATH_TYPES):
            named.append((read_photo(photo, str(position)), str(position)))
    if not given:
        return []
    results: Iterable[Result]
    with restore_torch_state(_LAST_NETWORKS):
        if folder or results_files_in(changes):
            with tempfile.TemporaryDirectory(prefix="hoipipe-") as scratch:
                folder = Path(os.path.abspath(folder or scratch))
                loaded = Model.load(model, changes, folder).with_verbs(verbs)
                executor = Executor(Resources(workers=1, device=device), folder)
                run = _run_on(named, loaded, executor, fps, skip_bad=False)
                results = _cached_results(run, min_score)
                check_unusable_images([run.images])
        else:
            results = Predictor(model, verbs, device, changes).results(named, min_score, fps)
    return [triplet for result in results for triplet in result.triplets]


def predict_to_folder(
    inputs: Sequence[Path],
    out: Path,
    model: Model,
    executor: Executor,
    *,
    min_score: float,
    fps: float,
    form: str,
    labels: Collection[str],
    skip_bad: bool,
) -> Iterator[Result]:
    """Write a table in this `form`, pictures, a page and any `labels` to `out`. Then yield each result.

    Images that cannot be used are reported last, so that the others are done.
    """
    photos = find_photos(inputs)
    run = _run_on(photos, model, executor, arguments.as_fps(fps), skip_bad)
    folder = PredictionFolder(out, model, photos, form, labels)
    folder.claim()
    results = _cached_results(run, min_score)
    folder.write(results, min_score, fps)
    yield from results
    check_unusable_images([run.images])
