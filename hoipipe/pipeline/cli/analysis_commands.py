"""Commands that compare and explain scores."""

import json
from collections.abc import Callable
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
    from hoipipe.pipeline.findings import Findings

    if predictions:
        return use(
            Findings.of_file(predictions, options.data_of(given), options.settings_of(given)), None
        )
    from hoipipe.pipeline.experiment import repairing

    with options.running(given) as run:
        return repairing(lambda: use(Findings.of_run(run), run))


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
    from hoipipe.pipeline.studies.comparison_tables import as_plain, claim_tables, write_tables
    from hoipipe.pipeline.studies.study_file import read_study
    from hoipipe.settings.recipe_files import parse_assignments

    plan = read_study(
        study, options.data_of(given), given["recipe"], parse_assignments(given["changes"])
    )
    outputs, out = options.outputs_of(given), out or Path("results", plan.name)
    claim_tables(outputs, out)
    with options.running(given) as run:
        run.data.for_scoring  # noqa: B018 - a missing test split is no failure of one variant
        ablation = Ablation(plan, run)
        click.echo(ablation.plan(), err=not dry_run)
        if not dry_run:
            result = ablation.run(resamples)
            click.echo(json.dumps(result, indent=1) if as_json else as_plain(result))
            write_tables(outputs, result, out)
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
    from hoipipe.pipeline.studies.comparison_tables import as_plain, claim_tables, write_tables

    data, outputs = options.data_of(given), options.outputs_of(given, a, b)
    if out:
        claim_tables(outputs, out)
    truth = data.for_scoring[0]
    found = [data.read_predictions(path) for path in (a, b)]
    first, second = (Resampled.of(truth, detections, resamples) for detections in found)
    result = summarise(truth, {f"A: {a}": [first], f"B: {b}": [second]}, f"A: {a}")
    result["moved"] = movers(truth, first, second)
    if out:
        write_tables(outputs, result, out)
    moved = [
        ("class", "positives", "A", "B", "difference"),
        *(tuple(m.values()) for m in result["moved"][:MOVERS_SHOWN]),
    ]
    text = f"{as_plain(result)}\n{align_columns(moved) if result['moved'] else 'No class moved.'}"
    click.echo(json.dumps(result, indent=1) if as_json else text)


@click.command()
@options.pipeline
@options.predictions
@options.as_json
def diagnose(predictions: Path | None, as_json: bool, **given: Any) -> None:
    """Sort the errors into kinds, with the mAP that mending each would gain."""
    found = _with_findings(predictions, given, lambda findings, _: findings.diagnosis.summary())
    text = "\n\n".join(
        [
            align_columns([(title(found["measure"], found["classes"]), found["score"])]),
            *map(align_columns, diagnosis_rows(found)),
        ]
    )
    click.echo(json.dumps(found, indent=1) if as_json else text)


@click.command()
@options.pipeline
@options.predictions
@click.option("--out", type=options.PATH, default="report.html", show_default=True)
def report(predictions: Path | None, out: Path, **given: Any) -> None:
    """Write one HTML file with the scores, the errors and a gallery."""
    from hoipipe.pipeline.report.page import render

    outputs = options.outputs_of(given, predictions)
    outputs.claim(out, "report")
    page = _with_findings(predictions, given, lambda found, run: render(found, run, given["cache"]))
    outputs.write(out, "report", page)
    click.echo(out)


COMMANDS = [ablate, compare, diagnose, report]
