"""Commands that compare and explain scores."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hoipipe.errors import HoipipeError
from hoipipe.pipeline.cli import options
from hoipipe.pipeline.printing import align_columns, diagnosis_rows, title

if TYPE_CHECKING:
    from hoipipe.pipeline.experiment import Experiment
    from hoipipe.pipeline.findings import Findings

T = TypeVar("T")
MOVERS_SHOWN = 15
resamples = click.option(
    "--resamples", type=click.IntRange(10, 100_000), default=1000, show_default=True
)


def _with_findings(
    predictions: Path | None,
    given: options.Options,
    use: Callable[["Findings", "Experiment | None"], T],
) -> T:
    """`use` the findings of a file, if one is given; else those of the options' experiment."""
    from hoipipe.pipeline.findings import Findings

    if predictions:
        return use(options.findings_of(predictions, given), None)
    with options.running(given) as experiment:
        return experiment.repairing(lambda: use(Findings.of_experiment(experiment), experiment))


@click.command()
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
    """Run a STUDY: a TOML file, or spatial-table2, idn-ablations or regrouping."""
    from hoipipe.pipeline.studies.ablation import Ablation
    from hoipipe.pipeline.studies.comparison_tables import as_plain
    from hoipipe.pipeline.studies.study_file import read_study
    from hoipipe.settings.recipe_files import parse_assignments

    changes = parse_assignments(given["changes"])
    plan = read_study(study, options.data_of(given), given["recipe"], changes)
    out = out or Path("results", plan.name)
    outputs = options.outputs_of(given)
    outputs.claim_tables(out)
    with options.running(given) as experiment:
        ablation = Ablation(plan, experiment)
        click.echo(ablation.plan(), err=not dry_run)
        if not dry_run:
            result = ablation.run(resamples)
            click.echo(json.dumps(result, indent=1) if as_json else as_plain(result))
            outputs.write_tables(out, result)
            click.echo(f"the tables are in {out}", err=True)
    if ablation.failed:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in ablation.failed.items())
        raise HoipipeError(
            f"{len(ablation.failed)} of {len(plan.variants)} variants failed:{causes}"
        )


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.dataset
@resamples
@options.as_json
@click.option("--out", type=options.PATH, help="A folder for the table in every format.")
def compare(
    a: Path, b: Path, resamples: int, as_json: bool, out: Path | None, **given: Any
) -> None:
    """Give prediction file B's gain over A, with a 95% interval and the classes that moved most."""
    from hoipipe.metrics.intervals import Resampled, movers, summarise
    from hoipipe.pipeline.studies.comparison_tables import as_plain

    data = options.data_of(given)
    outputs = options.outputs_of(given, a, b)
    if out:
        outputs.claim_tables(out)
    truth = data.for_scoring[0]
    both = [data.read_predictions(path) for path in (a, b)]  # B is checked before A is resampled
    first, second = (Resampled.of(truth, predictions, resamples) for predictions in both)
    result = summarise(truth, {f"A: {a}": [first], f"B: {b}": [second]}, baseline=f"A: {a}")
    result["moved"] = movers(truth, first, second)
    if out:
        outputs.write_tables(out, result)
    if as_json:
        click.echo(json.dumps(result, indent=1))
        return
    headings = ("class", "positives", "A", "B", "difference")
    moved = [tuple(row.values()) for row in result["moved"][:MOVERS_SHOWN]]
    click.echo(as_plain(result))
    click.echo(align_columns([headings, *moved]) if moved else "No class moved.")


@click.command()
@options.pipeline
@options.predictions
@options.as_json
def diagnose(predictions: Path | None, as_json: bool, **given: Any) -> None:
    """Sort the errors into kinds, with the mAP that mending each would gain."""
    summary = _with_findings(predictions, given, lambda findings, _: findings.diagnosis.summary())
    if as_json:
        click.echo(json.dumps(summary, indent=1))
        return
    headline = [(title(summary["measure"], summary["classes"]), summary["score"])]
    click.echo("\n\n".join(map(align_columns, [headline, *diagnosis_rows(summary)])))


@click.command()
@options.pipeline
@options.predictions
@click.option("--out", type=options.PATH, default="report.html", show_default=True)
def report(predictions: Path | None, out: Path, **given: Any) -> None:
    """Write one HTML file with the scores, the errors and a gallery."""
    from hoipipe.pipeline.report.page import render_report

    outputs = options.outputs_of(given, predictions)
    outputs.claim(out, "report")
    page = _with_findings(predictions, given, partial(render_report, cache=options.cache_of(given)))
    outputs.write(out, "report", page)
    click.echo(out)


COMMANDS = [ablate, compare, diagnose, report]
