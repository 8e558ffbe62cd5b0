"""The commands of the seven stages, and `export`."""

import json
from pathlib import Path
from typing import Any

import click

from hoipipe.pipeline.cli import options
from hoipipe.pipeline.experiment import EXPORT_FORMATS
from hoipipe.pipeline.output.printing import format_exchange, format_scores

HELP = {
    "detect": "Find people and objects, with any masks and poses.",
    "parts": "Cut objects and people into parts.",
    "extract": "Store each image's features, from a pretrained network.",
    "score": "Score each action of each person-object pair.",
    "regroup": "Decide between pairs that share a person or an object.",
}


def _sharded(stage: str) -> click.Command:
    """Make the command of a stage that works image by image, and so takes `--shard`."""

    @click.command(stage, help=HELP[stage])
    @options.pipeline
    @options.shard
    def command(shard: tuple[int, int], **given: Any) -> None:
        has_worked = getattr(options.experiment_of(given), stage)(shard)
        state = "is done; its results are" if has_worked else "is up to date"
        click.echo(f"{stage} {state} in {given['cache']}", err=True)

    return command


@click.command(short_help="Train the head: the network that scores actions.")
@options.pipeline
def train(**given: Any) -> None:
    """Train the head, which is the network that scores actions, and print its file's path.

    Training that was interrupted is resumed.
    """
    from hoipipe.stages.model_card import read_card

    path = options.experiment_of(given).train()
    card = read_card(path)
    if exchange := card.findings.get("exchange"):
        click.echo(format_exchange(exchange), err=True)
    if card.history and card.history[-1].held_out_map is not None:
        click.echo(
            f"held-out mAP after the last epoch: {card.history[-1].held_out_map:.2f}", err=True
        )
    click.echo(path)


@click.command("evaluate", short_help="Print the scores, by the benchmark's official rules.")
@options.pipeline
@options.model
@options.predictions
@options.as_json
@click.option("--per-class", is_flag=True, help="Also print each class's AP and recall.")
def print_scores(predictions: Path | None, as_json: bool, per_class: bool, **given: Any) -> None:
    """Print the official scores: of this pipeline, of a finished model, or of anyone's predictions."""
    result = options.experiment_of(given).evaluate(predictions)
    click.echo(json.dumps(result, indent=1) if as_json else format_scores(result, per_class))


@click.command(short_help="Write the predictions, or the trained model, to a file.")
@options.pipeline
@options.model
@options.predictions
@click.option(
    "--format",
    "form",
    type=click.Choice(EXPORT_FORMATS),
    default="table",
    show_default=True,
    help="The predictions as hoipipe's table or as the benchmark's own file; or the model.",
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
