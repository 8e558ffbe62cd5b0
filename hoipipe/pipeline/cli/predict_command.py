"""The `predict` command."""

import os
from pathlib import Path
from typing import Any

import click

from hoipipe.pipeline.cli import options
from hoipipe.pipeline.execution.executor import Executor, Resources
from hoipipe.pipeline.output.printing import format_result, format_verbs
from hoipipe.settings.recipe_files import parse_assignments
from hoipipe.settings.stage_settings import FPS, MIN_SCORE


@click.command("predict", short_help="Find the interactions in your photographs and videos.")
@click.argument("inputs", metavar="PHOTO_VIDEO_OR_FOLDER...", type=options.PATH, nargs=-1)
@click.option(
    "--out",
    type=options.PATH,
    help="A folder for the table, pictures/ and index.html.",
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
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    default=MIN_SCORE,
    show_default=True,
    help="Leave out what scores lower.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["parquet", "csv", "jsonl"]),
    default="parquet",
    show_default=True,
    help="The table's file format.",
)
@click.option(
    "--fps",
    type=float,
    default=FPS,
    show_default=True,
    help="Frames to take from a second of video.",
)
@click.option(
    "--labels",
    type=click.Choice(["table", "label-studio"]),
    multiple=True,
    help="Also write what is found as labels to correct.",
)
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
    form: str,
    fps: float,
    labels: tuple[str, ...],
    changes: tuple[str, ...],
    cache: Path,
    skip_bad_images: bool,
    **resources: Any,
) -> None:
    """Find the interactions in your own photographs and videos."""
    from hoipipe.pipeline.predict import predict_to_folder
    from hoipipe.stages.model import Model

    if not (list_verbs or (inputs and out)):
        missing = "option '--out'" if inputs else "argument 'PHOTO_VIDEO_OR_FOLDER...'"
        raise click.UsageError(f"Missing {missing}.")
    cache = Path(os.path.abspath(cache.expanduser()))
    executor = Executor(Resources(**resources), cache)
    loaded = Model.load(model, parse_assignments(changes), cache).with_verbs(verbs)
    if list_verbs or not out:
        click.echo(format_verbs(loaded.vocabulary, loaded.admitted))
        return
    results = predict_to_folder(
        inputs,
        out,
        loaded,
        executor,
        min_score=min_score,
        fps=fps,
        form=form,
        labels=labels,
        skip_bad=skip_bad_images,
    )
    for result in results:
        click.echo(format_result(result))
