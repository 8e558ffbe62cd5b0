"""Commands that compare and explain scores."""

import json
from pathlib import Path
from typing import Any

import click

from hoipipe.errors import HoipipeError
from hoipipe.pipeline.cli import options
from hoipipe.pipeline.experiment import RESAMPLES
from hoipipe.pipeline.output.printing import align_columns, format_diagnosis

MOVERS_SHOWN = 15
resamples = click.option(
    "--resamples",
    type=click.IntRange(10, 100_000),
    default=RESAMPLES,
    show_default=True,
    help="Random subsets of the images, from which the 95% interval is found.",
)


@click.command(short_help="Compare variants of a run, over several seeds.")
@click.argument("study", default="regrouping")
@options.pipeline
@resamples
@options.as_json
@click.option(
    "--out", type=options.PATH, help="A folder for the tables.  [default: results/<study>]"
)
@click.option("--dry-run", is_flag=True, help="Only show what would be reused and computed.")
def ablate(
    study: str, resamples: int, as_json: bool, out: Path | None, dry_run: bool, **given: Any
) -> None:
    """Train and compare the variants of a STUDY.

    It is a TOML file, or spatial-table2, idn-ablations or regrouping.
    """
    from hoipipe.pipeline.output.comparison_tables import as_plain

    out = out or Path("results", Path(study).stem)
    result = options.experiment_of(given).ablate(study, out, resamples, dry_run)
    if dry_run:
        click.echo(result["plan"])
    else:
        click.echo(json.dumps(result, indent=1) if as_json else as_plain(result))
        click.echo(f"the tables are in {out}", err=True)
    if failed := result["failed"]:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in failed.items())
        raise HoipipeError(f"{len(failed)} of {result['variants']} variants failed:{causes}")


@click.command(short_help="Compare two files of predictions.")
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.dataset
@options.recipe
@options.cache
@resamples
@options.as_json
@click.option("--out", type=options.PATH, help="A folder for the table in every format.")
def compare(
    a: Path, b: Path, resamples: int, as_json: bool, out: Path | None, **given: Any
) -> None:
    """Give prediction file B's gain over A, with a 95% interval and the classes that moved most."""
    from hoipipe.pipeline.output.comparison_tables import as_plain

    result = options.experiment_of(given).compare(a, b, out, resamples)
    if as_json:
        click.echo(json.dumps(result, indent=1))
        return
    headings = ("class", "positives", "A", "B", "difference")
    moved = [tuple(row.values()) for row in result["moved"][:MOVERS_SHOWN]]
    click.echo(as_plain(result))
    click.echo(align_columns([headings, *moved]) if moved else "No class moved.")


@click.command(short_help="Show which kinds of error cost the most.")
@options.pipeline
@options.model
@options.predictions
@options.as_json
def diagnose(predictions: Path | None, as_json: bool, **given: Any) -> None:
    """Sort the errors into kinds, with the mAP that mending each would gain."""
    summary = options.experiment_of(given).diagnose(predictions)
    click.echo(json.dumps(summary, indent=1) if as_json else format_diagnosis(summary))


@click.command()
@options.pipeline
@options.model
@options.predictions
@click.option(
    "--out", type=options.PATH, default="report.html", show_default=True, help="The file to write."
)
def report(predictions: Path | None, out: Path, **given: Any) -> None:
    """Write a web page with the scores, the errors and pictures."""
    click.echo(options.experiment_of(given).report(out, predictions))


COMMANDS = [ablate, compare, diagnose, report]
