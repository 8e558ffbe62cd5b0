"""The seven stages, and `export`."""

import json
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

from hoipipe.errors import HoipipeError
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
    """The command of a stage that works image by image, and so takes `--shard`."""

    @click.command(stage, help=HELP[stage])
    @options.pipeline
    @options.share
    def command(**given: Any) -> None:
        with options.running(given) as experiment:
            experiment.build(stage)
        state = "is done; its results are" if experiment.executor.has_worked else "is up to date"
        click.echo(f"{stage} {state} in {given['cache']}", err=True)

    return command


@click.command()
@options.pipeline
def train(**given: Any) -> None:
    """Train the recipe's head, or resume it. Prints the model's path."""
    from hoipipe.stages.train.model_file import read_card

    with options.running(given) as experiment:
        model = experiment.repairing(experiment.train)
    if exchange := read_card(model.path).findings.get("exchange"):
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
        result = options.findings_of(predictions, given).scores
    else:
        with options.running(given) as experiment:
            result = experiment.repairing(experiment.evaluate)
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
    from hoipipe.pipeline.export import export_model, export_predictions

    outputs = options.outputs_of(given, predictions)
    outputs.claim(out, form)
    if predictions:
        if form == "model":
            raise HoipipeError("--format model takes no --predictions")
        data = options.data_of(given)
        read = partial(data.read_predictions, predictions, to_score=False)
        export_predictions(read, data.for_scoring[0], form, out, outputs)
    else:
        with options.running(given) as experiment:
            if form == "model":
                outputs.write(out, form, experiment.repairing(partial(export_model, experiment)))
            else:
                predict = partial(experiment.repairing, experiment.predictions)
                export_predictions(predict, experiment.data.for_scoring[0], form, out, outputs)
    click.echo(out)


COMMANDS = [
    *map(_sharded, ("detect", "parts", "extract")),
    train,
    *map(_sharded, ("score", "regroup")),
    evaluate,
    export,
]
