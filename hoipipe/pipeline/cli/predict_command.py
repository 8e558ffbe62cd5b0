"""`predict`."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hoipipe.data.formats.joining import to_table
from hoipipe.errors import counted
from hoipipe.pipeline.cli import options
from hoipipe.pipeline.printing import align_columns, printable
from hoipipe.progress import progress
from hoipipe.settings.recipe_files import parse_assignments
from hoipipe.settings.stage_settings import MIN_SCORE


@click.command()
@click.argument("inputs", metavar="PHOTO_OR_FOLDER...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--out",
    type=options.PATH,
    required=True,
    help="A folder for predictions.parquet and pictures/.",
)
@click.option(
    "--model", type=options.PATH, help="From `export --format model`.  [default: the shipped one]"
)
@click.option("--min-score", type=click.FloatRange(0, 1), default=MIN_SCORE, show_default=True)
@options.changes
@options.cache
@options.skip
@options.resources
def predict(
    inputs: tuple[Path, ...], out: Path, model: Path | None, min_score: float, **given: Any
) -> None:
    """Find the interactions in your own photographs."""
    from hoipipe.cache.locks import lease
    from hoipipe.data.formats.table_files import write_table
    from hoipipe.data.images.finding import find_photos
    from hoipipe.pipeline.execution.build import settle_bad_images
    from hoipipe.pipeline.outputs import Outputs
    from hoipipe.pipeline.predictor import Predictor, triplets
    from hoipipe.pipeline.report.drawing import worth_saying
    from hoipipe.pipeline.report.picture_folder import PictureFolder

    runner = options.runner_of(given)
    predictor = Predictor.open(model, parse_assignments(given["changes"]), runner.cache)
    photos, vocabulary = find_photos(inputs), predictor.file.vocabulary
    images = predictor.images(photos, given["skip_bad_images"])
    outputs, table_path = Outputs([predictor.file.path]), out / "predictions.parquet"
    pictures = PictureFolder(out / "pictures")
    pictures.check(photos)
    outputs.claim(table_path, "table")
    with lease(runner.cache), runner:
        found = predictor.predict(images, runner, min_score)

    names, replacing = images.labels.images.name, table_path.exists()
    table = replace(
        to_table(found, names, vocabulary), learned=frozenset(names[predictor.learned(images)])
    )
    with outputs.writing(table_path, "table"):
        removed = pictures.keep_only(names[images.good])
        write_table(table, table_path)
    if replacing or removed:
        also = (
            f", and removed its {counted(removed, 'picture')} of other photographs"
            if removed
            else ""
        )
        click.echo(f"replaced the earlier result in {out}{also}", err=True)

    by_image = defaultdict(list)
    for triplet in triplets(found, images):
        by_image[triplet.image].append(triplet)
    for name, own in by_image.items():
        by_image[name] = worth_saying(own, vocabulary)
    with progress("pictures", len(images.good), "image") as bar:
        checksums = images.image_checksums(images.good)
        for name, (path, checksum) in zip(names[images.good], checksums.items(), strict=True):
            pictures.write(name, path, checksum, by_image[name])
            bar.update()
    for name in names[images.good]:
        people = list(dict.fromkeys(triplet.human_box for triplet in by_image[name]))
        rows = [
            ("", f"person {number}", t.verb, t.object or "-", t.score)
            for number, person in enumerate(people, 1)
            for t in by_image[name]
            if t.human_box == person
        ]
        click.echo(f"{printable(name)}\n{align_columns(rows, 4) or '  nothing found'}")
    settle_bad_images([images])
