"""`predict`."""

from pathlib import Path
from typing import Any

import click

from hoipipe.pipeline.cli import options
from hoipipe.settings.recipe_files import parse_assignments
from hoipipe.settings.stage_settings import MIN_SCORE


@click.command("predict")
@click.argument("inputs", metavar="PHOTO_OR_FOLDER...", type=options.PATH, nargs=-1)
@click.option(
    "--out",
    type=options.PATH,
    help="A folder for predictions.parquet and pictures/.",
)
@click.option(
    "--model",
    metavar="default|fast|FILE",
    default="default",
    help="A shipped model, or a file from `export --format model`.",
)
@click.option(
    "--verbs",
    metavar="VERBS",
    help="vcoco, hicodet, a file with an entry a line, or entries such as wash,feed:horse.  "
    "[default: the model's own]",
)
@click.option("--list-verbs", is_flag=True, help="Only list the verbs, with their objects.")
@click.option("--min-score", type=click.FloatRange(0, 1), default=MIN_SCORE, show_default=True)
@options.changes
@options.cache
@options.skip
@options.resources
def predict_photos(
    inputs: tuple[Path, ...],
    out: Path | None,
    model: str,
    verbs: str | None,
    list_verbs: bool,
    min_score: float,
    **given: Any,
) -> None:
    """Find the interactions in your own photographs."""
    from hoipipe.cache.locks import lease
    from hoipipe.data.images.finding import find_photos
    from hoipipe.pipeline.execution.build import settle_unusable_images
    from hoipipe.pipeline.execution.executor import Executor
    from hoipipe.pipeline.printing import format_verbs
    from hoipipe.pipeline.report.prediction_folder import PredictionFolder, format_triplets
    from hoipipe.pipeline.runs.finished_model import FinishedModel
    from hoipipe.pipeline.runs.photo_run import PhotoRun

    if not (list_verbs or (inputs and out)):
        missing = "option '--out'" if inputs else "argument 'PHOTO_OR_FOLDER...'"
        raise click.UsageError(f"Missing {missing}.")
    executor = Executor(options.resources_of(given), options.cache_of(given))
    finished = FinishedModel.open(model, parse_assignments(given["changes"]), executor.cache)
    finished = finished.with_verbs(verbs)
    if list_verbs or not out:
        click.echo(format_verbs(finished.vocabulary, finished.admitted))
        return
    run = PhotoRun.of(finished, executor.cache)
    photos = find_photos(inputs)
    images = run.images(photos, given["skip_bad_images"])
    folder = PredictionFolder(out, finished)
    folder.claim(photos)
    with lease(executor.cache), executor:
        predictions = run.predict(images, executor, min_score)
    for name, triplets in folder.write(predictions, images.usable(needs_pixels=True)).items():
        click.echo(format_triplets(name, triplets))
    settle_unusable_images([images])
