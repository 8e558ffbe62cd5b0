"""The seven stages, and `export`."""

import json
from pathlib import Path
from typing import Any

import click

from hoipipe.pipeline.api.experiment import EXPORT_FORMATS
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
    def command(shard: tuple[int, int], **given: Any) -> None:
        has_worked = getattr(options.experiment_of(given), stage)(shard)
        state = "is done; its results are" if has_worked else "is up to date"
        click.echo(f"{stage} {state} in {given['cache']}", err=True)

    return command


@click.command()
@options.pipeline
def train(**given: Any) -> None:
    """Train the recipe's head, or resume it. Prints the model's path."""
    from hoipipe.stages.train.model_file import read_card

    path = options.experiment_of(given).train()
    card = read_card(path)
    if exchange := card.findings.get("exchange"):
        click.echo(format_exchange(exchange), err=True)
    if card.history and card.history[-1].held_out_map is not None:
        click.echo(
            f"held-out mAP after the last epoch: {card.history[-1].held_out_map:.2f}", err=True
        )
    click.echo(path)


@click.command("evaluate")
@options.pipeline
@options.model
@options.predictions
@options.as_json
@click.option("--per-class", is_flag=True, help="Also print each class's AP and recall.")
def print_scores(predictions: Path | None, as_json: bool, per_class: bool, **given: Any) -> None:
    """Print the official scores: of this pipeline, of a finished model, or of anyone's predictions."""
    result = options.experiment_of(given).evaluate(predictions)
    click.echo(json.dumps(result, indent=1) if as_json else format_scores(result, per_class))


@click.command()
@options.pipeline
@options.model
@options.predictions
@click.option(
    "--format", "form", type=click.Choice(EXPORT_FORMATS), default="table", show_default=True
)
@click.option("--out", type=options.PATH, required=True, help="The file to write.")
def export(predictions: Path | None, form: str, out: Path, **given: Any) -> None:
    """Write the predictions, as a table or in the official format, or the trained model."""
    click.echo(options.experiment_of(given).export(out, form, predictions))


COMMANDS = [
    *map(_sharded, ("detect", "parts", "extract")),
    train,
    *map(_sharded, ("score", "regroup")),
    print_scores,
    export,
]
