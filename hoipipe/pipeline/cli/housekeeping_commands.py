"""Commands that look at a dataset, a cache or the settings: none of them runs a stage."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hoipipe.cache.inventory import size_of
from hoipipe.errors import HoipipeError, listing
from hoipipe.pipeline.cli import options
from hoipipe.pipeline.output.printing import align_columns, printable
from hoipipe.settings.section import show


def _size(count: float) -> str:
    """Format a number of bytes in a suitable unit. Zero gives the empty string."""
    if not count:
        return ""
    for unit, name in ((1e9, "GB"), (1e6, "MB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count / 1e3:.1f} kB"


def _echo_inspection(inspection: dict[str, Any]) -> None:
    splits = inspection["splits"]
    classes = dict.fromkeys(name for counts in splits.values() for name in counts["classes"])
    rows = [
        (name, *(counts["classes"].get(name, 0) for counts in splits.values())) for name in classes
    ]
    click.echo(align_columns([("class", *splits), *rows]) + "\n")
    totals = ("images", "without_labels", "boxes", "triplets")
    rows = [
        (name.replace("_", " "), *(counts[name] for counts in splits.values())) for name in totals
    ]
    click.echo(align_columns([("", *splits), *rows]) + "\n")
    for kind, cases in (inspection["notes"] | inspection["problems"]).items():
        click.echo(f"{len(cases):,} {kind}:\n  " + listing(map(printable, cases), 10, "\n  "))
    click.echo("--json lists every case." if inspection["problems"] else "No problems found.")


def _echo_trained_models(cache: Path, deleted: Collection[str]) -> None:
    from hoipipe.pipeline.housekeeping.garbage import trained_models

    rows = []
    for model in trained_models(cache):
        if model.folder.name not in deleted:
            described = f"{model.about['settings']['train.head']} on {model.about['trained_on']}"
            rows.append(
                (f"{model.kind}/{model.folder.name}", described, _size(size_of([*model.finished])))
            )
    if rows:
        click.echo(
            f"\nTrained models stay unless --model names their key:\n{align_columns(rows, 2)}"
        )


@click.command(short_help="Count a dataset's labels, and list its problems.")
@options.pipeline
@options.as_json
def check(as_json: bool, **given: Any) -> None:
    """Count a dataset's images and labels, and list its problems. Exits with 1 if there are any."""
    inspection = options.experiment_of(given).check()
    if as_json:
        click.echo(json.dumps(inspection, indent=1))
    else:
        _echo_inspection(inspection)
    click.get_current_context().exit(1 if inspection["problems"] else 0)


@click.command(short_help="Show what is done, and what the rest will need.")
@options.pipeline
@options.model
@options.as_json
def status(as_json: bool, **given: Any) -> None:
    """Show what is built, partial or missing, why, and what the rest will need."""
    from hoipipe.pipeline.execution.forecast import Forecast

    overview = options.experiment_of(given).overview()
    if as_json:
        click.echo(json.dumps(overview, indent=1))
        return
    rows = [("stage", "artifact", "key", "state", "images", "size", "why")]
    for artifact in overview["artifacts"]:
        images = f"{artifact['done']:,}/{artifact['total']:,}" if artifact["total"] > 1 else ""
        named = artifact["stage"], artifact["kind"], artifact["key"], artifact["state"]
        rows.append((*named, images, _size(artifact["size"]), artifact["why"]))
    click.echo(align_columns(rows, left=len(rows[0])))
    forecast = Forecast(**overview["forecast"])
    if forecast.seconds:
        click.echo(f"\n{forecast}")


@click.command(short_help="List the trained models in the cache.")
@options.cache
@options.as_json
def models(as_json: bool, **given: Any) -> None:
    """List the trained models in the cache, with the settings that tell them apart."""
    trained = options.experiment_of(given).models()
    if as_json:
        click.echo(json.dumps({"models": trained}, indent=1))
        return
    fields = ("key", "head", "trained_on", "written", "epochs", "held_out_map")
    rows = [["key", "head", "trained on", "written", "epochs", "held-out mAP", "differs in"]]
    for model in trained:
        differs = " ".join(f"{name}={show(value)}" for name, value in model["differs"].items())
        rows.append([*(model[name] for name in fields), differs])
    click.echo(align_columns(rows, left=len(rows[0])) if trained else "No model is trained yet.")


@click.command(short_help="Free space in the cache.")
@options.pipeline
@click.option(
    "--unused", is_flag=True, help="Also delete all that the run with these options does not use."
)
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    metavar="DAYS",
    help="Also delete files this old; with --unused, only the unused ones.",
)
@click.option(
    "--model",
    "named",
    metavar="KEY|default|fast|FILE",
    multiple=True,
    help="With a key, also delete this trained model. Else the finished model of the run to keep.",
)
@click.option("--yes", is_flag=True, help="Delete. Without it, only show what would go.")
def gc(
    unused: bool, older_than: float | None, named: tuple[str, ...], yes: bool, **given: Any
) -> None:
    """Delete what killed jobs left behind, and whatever else is asked for."""
    from hoipipe.pipeline.housekeeping.garbage import delete_garbage, find_garbage
    from hoipipe.stages.model import model_path

    cache = options.experiment_of(given).cache
    if not cache.is_dir():
        raise HoipipeError(f"--cache {given['cache']} is not a folder")
    kept: set[Path] | None = None if older_than is None else set()
    finished = [name for name in named if unused and model_path(name).is_file()]
    models = [name for name in named if name not in finished]
    if unused:
        experiments = (
            options.experiment_of(given | {"model": name}) for name in [*finished] or [""]
        )
        kept = {path for experiment in experiments for path in experiment.files()}
    garbage = list(find_garbage(cache, kept, models, older_than or 0))
    dataset_source = click.get_current_context().get_parameter_source("dataset")
    demo_by_default = dataset_source == ParameterSource.DEFAULT and not given["root"]
    if unused and demo_by_default and any(entry.is_detections for entry in garbage):
        raise HoipipeError(
            "without --dataset, --unused keeps only the demo's files, and this cache holds other "
            "detections too. Give the options of the run to keep, or --dataset demo if that is meant."
        )
    rows = [
        (str(entry.folder.relative_to(cache)), entry.why, _size(size_of(entry.files)))
        for entry in garbage
    ]
    total = _size(sum(size_of(entry.files) for entry in garbage)) or "nothing"
    if yes:
        delete_garbage(cache, garbage)
    if rows:
        click.echo(align_columns(rows, 2))
    if yes:
        click.echo(f"Deleted {total}.")
    elif rows:
        click.echo(f"Would delete {total}. Pass --yes to go ahead.")
    else:
        click.echo("Would delete nothing.")
    _echo_trained_models(cache, deleted=models)


@click.command(short_help="Download the pretrained networks, for use offline.")
@options.dataset
@options.recipe
@click.option(
    "--model", metavar="default|fast|FILE", help="Fetch what this exported model needs instead."
)
@click.option("--predict", "shipped", is_flag=True, help="Fetch what `predict` needs instead.")
@click.option(
    "--text", "with_text", is_flag=True, help="Also fetch the model that reads new verbs."
)
def download(model: str | None, shipped: bool, with_text: bool, **given: Any) -> None:
    """Download the pretrained models that a recipe needs, for nodes that are offline."""
    from hoipipe.stages.model import DEFAULT_MODEL

    model = model or (DEFAULT_MODEL if shipped else None)
    chosen = {"model": model, "recipe": None} if model else {}
    places = options.experiment_of(given | chosen).download(with_text)
    click.echo("\n".join(places) or "These settings need no pretrained model.")


@click.command("settings")
@options.dataset
@options.recipe
def list_settings(**given: Any) -> None:
    """List every setting, with its value and meaning."""
    described = options.experiment_of(given).describe_settings()
    rows = [(name, show(value), meaning) for name, value, meaning in described]
    click.echo(align_columns(rows, 3))


COMMANDS = [check, status, models, gc, download, list_settings]
