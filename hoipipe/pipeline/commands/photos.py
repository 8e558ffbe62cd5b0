"""`predict`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from hoipipe.errors import HoipipeError
from hoipipe.pipeline.commands import options
from hoipipe.pipeline.printing import columns, printable
from hoipipe.pipeline.recipe import parse_assignments
from hoipipe.progress import progress
from hoipipe.settings.stages import MIN_SCORE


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
    from hoipipe.data.photos import find_photos
    from hoipipe.data.table import write_table
    from hoipipe.pipeline import pictures
    from hoipipe.pipeline.build import settle_bad_images
    from hoipipe.pipeline.photos import Predictor, triplets

    runner, folder = options.runner_of(given), out / "pictures"
    predictor = Predictor.open(model, parse_assignments(given["changes"]), runner.cache)
    photos = find_photos(inputs)
    if any((base / name).resolve().is_relative_to(folder.resolve()) for base, name in photos):
        raise HoipipeError(f"some of the photographs are in {folder}; choose another --out")
    images = predictor.images(photos, given["skip_bad_images"])
    pictures.claim(folder)
    with lease(runner.cache), runner:
        found = predictor.predict(images, runner, min_score)
    names, by_image = images.labels.images.name, defaultdict(list)
    write_table(found.table(names, predictor.file.vocabulary), out / "predictions.parquet")
    for triplet in triplets(found, images):
        by_image[triplet.image].append(triplet)
    for name, own in by_image.items():
        by_image[name] = pictures.worth_saying(own, predictor.file.vocabulary)
    with progress("pictures", len(images.good), "image") as bar:
        for row in images.good:
            target = pictures.picture_path(folder, names[row])
            pictures.write_picture(
                images.labels.images.path(row), images.files[row][0], by_image[names[row]], target
            )
            bar.update()
    for name in names[images.good]:
        people = list(dict.fromkeys(triplet.human_box for triplet in by_image[name]))
        rows = [
            ("", f"person {number}", t.verb, t.object or "-", t.score)
            for number, person in enumerate(people, 1)
            for t in by_image[name]
            if t.human_box == person
        ]
        click.echo(f"{printable(name)}\n{columns(rows, 4) or '  nothing found'}")
    settle_bad_images([images])
