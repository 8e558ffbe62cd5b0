"""The seven stages, and `export`."""

import json
from pathlib import Path
from typing import Any, Literal

import click

from hoipipe.data.formats.joining import to_table
from hoipipe.pipeline.cli import options
from hoipipe.pipeline.printing import format_exchange, format_scores

HELP = {
    "detect": "Find boxes, and the masks and keypoints that the recipe reads.",
    "parts": "Cut objects and people into parts.",
    "extract": "Store the backbone's features.",
    "score": "Score every pair of the test and held-out images.",
    "regroup": "Settle rival pairs, and store the predictions.",
}


def _sharded(stage: str) -> click.Command:
    @click.command(stage, help=HELP[stage])
    @options.pipeline
    @options.share
    def command(**given: Any) -> None:
        from hoipipe.pipeline.experiment import repairing
        from hoipipe.pipeline.stage_graph import PERCEPTION

        with options.running(given) as run:
            repairing((lambda: run.perceive(stage)) if stage in PERCEPTION else getattr(run, stage))
        state = "is done; its results are" if run.runner.has_worked else "is up to date"
        click.echo(f"{stage} {state} in {given['cache']}", err=True)

    return command


@click.command()
@options.pipeline
def train(**given: Any) -> None:
    """Train the recipe's head, or resume it. Prints the model's path."""
    from hoipipe.cache.model_file import ModelFile
    from hoipipe.pipeline.experiment import repairing

    with options.running(given) as run:
        model = repairing(run.train)
    if exchange := ModelFile.open(model.path).about["findings"].get("exchange"):
        click.echo(format_exchange(exchange), err=True)
    click.echo(model.path)


@click.command()
@options.pipeline
@options.predictions
@options.as_json
@click.option("--per-class", is_flag=True, help="Also print each class's AP and recall.")
def evaluate(predictions: Path | None, as_json: bool, per_class: bool, **given: Any) -> None:
    """Print the official scores, of this pipeline or of anyone's predictions."""
    if predictions:
        from hoipipe.pipeline.findings import Findings

        data, settings = options.data_of(given), options.settings_of(given)
        result = Findings.of_file(predictions, data, settings).scores
    else:
        from hoipipe.pipeline.experiment import repairing

        with options.running(given) as run:
            result = repairing(run.evaluate)
    click.echo(json.dumps(result, indent=1) if as_json else format_scores(result, per_class))


@click.command()
@options.pipeline
@options.predictions
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "official", "model"]),
    default="table",
    show_default=True,
)
@click.option("--out", type=options.PATH, required=True, help="The file to write.")
def export(
    predictions: Path | None, form: Literal["table", "official", "model"], out: Path, **given: Any
) -> None:
    """Write the predictions, as a table or in the official format, or the trained model."""
    from hoipipe.data.formats.prediction_files import check_official, write_official
    from hoipipe.data.formats.table_files import check_table_name, write_table
    from hoipipe.errors import HoipipeError
    from hoipipe.pipeline.experiment import repairing
    from hoipipe.pipeline.export import export_model

    data, outputs = options.data_of(given), options.outputs_of(given, predictions)
    outputs.claim(out, form)
    if form == "model":
        if predictions:
            raise HoipipeError("--format model takes no --predictions")
        with options.running(given) as run:
            outputs.write(out, form, repairing(lambda: export_model(run)))
    else:
        truth = data.for_scoring[0]
        check_table_name(out) if form == "table" else check_official(out, truth)
        if predictions:
            found = data.read_predictions(predictions, to_score=False)
        else:
            with options.running(given) as run:
                found = repairing(lambda: run.detections(run.regroup()))
        with outputs.writing(out, form):
            if form == "table":
                write_table(to_table(found, truth.images.name, truth.vocabulary), out)
            else:
                write_official(out, found, truth)
    click.echo(out)


COMMANDS = [*map(_sharded, ("detect", "parts", "extract")), train]
COMMANDS += [*map(_sharded, ("score", "regroup")), evaluate, export]
