"""Commands that look at a dataset, a cache or the settings: none of them runs a stage."""

import json
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hoipipe.errors import HoipipeError, listing
from hoipipe.pipeline.cli import options
from hoipipe.pipeline.printing import align_columns, printable
from hoipipe.settings.section import show


def _size(count: float) -> str:
    unit, name = next(((u, n) for u, n in ((1e9, "GB"), (1e6, "MB")) if count >= u), (1e3, "kB"))
    return f"{count / unit:.1f} {name}" if count else ""


@click.command()
@options.dataset
@options.recipe
@options.cache
@options.as_json
def check(as_json: bool, **given: Any) -> None:
    """Count a dataset's images and labels, and list its problems. Exits with 1 if there are any."""
    from hoipipe.pipeline.housekeeping.inspection import inspect

    inspection = inspect(options.run_of(given, download=False))
    counts, problems = inspection.splits, inspection.problems
    if as_json:
        click.echo(json.dumps(vars(inspection), indent=1))
    else:
        classes = dict.fromkeys(name for found in counts.values() for name in found["classes"])
        rows = [
            (name, *(found["classes"].get(name, 0) for found in counts.values()))
            for name in classes
        ]
        click.echo(align_columns([("class", *counts), *rows]) + "\n")
        facts = ("images", "without_labels", "boxes", "triplets")
        rows = [
            (fact.replace("_", " "), *(found[fact] for found in counts.values())) for fact in facts
        ]
        click.echo(align_columns([("", *counts), *rows]) + "\n")
        for kind, cases in (inspection.notes | problems).items():
            click.echo(f"{len(cases):,} {kind}:\n  " + listing(map(printable, cases), 10, "\n  "))
        click.echo("--json lists every case." if problems else "No problems found.")
    click.get_current_context().exit(int(bool(problems)))


@click.command()
@options.pipeline
@options.as_json
def status(as_json: bool, **given: Any) -> None:
    """Show what is built, partial or missing for these options, and why."""
    from hoipipe.pipeline.housekeeping.status import STAGE_OF, survey

    lines = survey(options.run_of(given, download=False))
    facts = ("kind", "key", "state", "done", "total", "size", "why")
    if as_json:
        found = [
            {"stage": STAGE_OF[line.kind]} | {f: getattr(line, f) for f in facts} for line in lines
        ]
        click.echo(json.dumps({"artifacts": found}, indent=1))
        return
    rows = [("stage", "artifact", "key", "state", "images", "size", "why")]
    for line in lines:
        count = f"{line.done:,}/{line.total:,}" if line.total > 1 else ""
        rows.append(
            (
                STAGE_OF[line.kind],
                line.kind,
                line.key,
                line.state,
                count,
                _size(line.size),
                line.why,
            )
        )
    click.echo(align_columns(rows, len(facts)))


@click.command()
@options.dataset
@options.recipe
@options.cache
@options.skip
@click.option(
    "--unused", is_flag=True, help="Also all that the run with these options does not use."
)
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    metavar="DAYS",
    help="Also, or of those only, files this old.",
)
@click.option("--model", "models", metavar="KEY", multiple=True, help="Also this trained model.")
@click.option("--yes", is_flag=True, help="Delete. Without it, only show what would go.")
def gc(
    unused: bool, older_than: float | None, models: tuple[str, ...], yes: bool, **given: Any
) -> None:
    """Delete what killed jobs left behind, and whatever else is asked for."""
    from hoipipe.cache.inventory import artifact_folders, size_of
    from hoipipe.pipeline.housekeeping.garbage import TRAINED, collect, files_in_use, find_garbage

    cache = options.runner_of(given).cache
    if not cache.is_dir():
        raise HoipipeError(f"--cache {given['cache']} is not a folder")
    kept: set[Path] | None = None if older_than is None else set()
    if unused:
        kept = files_in_use(options.run_of(given, download=False))
    garbage = list(find_garbage(cache, kept, models, older_than or 0))
    by_default = (
        click.get_current_context().get_parameter_source("dataset") == ParameterSource.DEFAULT
    )
    others_boxes = any(h.folder.parent.name == "boxes" and h.why == "unused" for h in garbage)
    if unused and by_default and not given["root"] and others_boxes:
        raise HoipipeError(
            "without --dataset, --unused keeps only the demo's files, and this cache holds other "
            "detections too. Give the options of the run to keep, or --dataset demo if that is meant."
        )
    rows = [(str(h.folder.relative_to(cache)), h.why, _size(size_of(h.files))) for h in garbage]
    total = _size(sum(size_of(heap.files) for heap in garbage)) or "nothing"
    if yes:
        collect(cache, garbage)
    click.echo(align_columns(rows, 2) + "\n" if rows else "", nl=False)
    click.echo(
        f"Deleted {total}."
        if yes
        else f"Would delete {total}." + " Pass --yes to go ahead." * bool(rows)
    )
    rows = [
        (
            f"{h.kind}/{h.folder.name}",
            f"{h.about['settings']['train.head']} on {h.about['trained_on']}",
            _size(size_of([*h.finished])),
        )
        for kind in TRAINED
        for h in artifact_folders(cache, kind)
        if h.finished and h.folder.name not in models
    ]
    if rows:
        click.echo(
            f"\nTrained models stay unless --model names their key:\n{align_columns(rows, 2)}"
        )


@click.command()
@options.dataset
@options.recipe
@click.option("--model", type=options.PATH, help="Fetch what this exported model needs instead.")
@click.option("--predict", "shipped", is_flag=True, help="Fetch what `predict` needs instead.")
def download(model: Path | None, shipped: bool, **given: Any) -> None:
    """Download the pretrained models that a recipe needs, for nodes that are offline."""
    import tempfile

    from hoipipe.pipeline.predictor import Predictor
    from hoipipe.pipeline.stage_graph import Graph
    from hoipipe.settings.recipe_files import parse_assignments

    with tempfile.TemporaryDirectory() as scratch:
        graph = Graph(Path(scratch), options.settings_of(given))
        if model or shipped:
            graph = Predictor.open(model, parse_assignments(given["changes"]), Path(scratch)).graph
        networks = graph.networks.values()
    places = dict.fromkeys(network.location[-1] for network in networks if network.location)
    click.echo("\n".join(places) or "These settings need no pretrained model.")


@click.command()
@options.dataset
@options.recipe
def settings(**given: Any) -> None:
    """List every setting, with its value under these options."""
    rows = []
    for prefix, section in options.settings_of(given).by_prefix().items():
        for name, field in type(section).model_fields.items():
            meaning = field.description
            if choices := section.choices(name):
                meaning = f"{meaning} ({', '.join(choices)})"
            rows.append((f"{prefix}.{name}", show(getattr(section, name)), meaning))
    click.echo(align_columns(rows, 3))


COMMANDS = [check, status, gc, download, settings]
