"""The options that commands share, and the `Experiment` that they describe."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from hoipipe.data.datasets.registry import DATASETS
from hoipipe.pipeline.experiment import Experiment
from hoipipe.settings.recipe_files import DEFAULT_RECIPE, parse_assignments
from hoipipe.settings.stage_settings import DEVICES

F = TypeVar("F", bound=Callable[..., Any])
Options = dict[str, Any]
PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _parse_shard(
    _context: click.Context, _option: click.Parameter, value: str | None
) -> tuple[int, int]:
    index, _, count = (value or "0/1").partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter(f"{value!r} is not I/N with I from 0 to N-1, such as 0/8")
    return int(index), int(count)


dataset = _together(
    click.option(
        "--dataset",
        metavar="NAME",
        default="demo",
        show_default=True,
        help=f"{', '.join(DATASETS)}, or your own reader: FILE.py:Class.",
    ),
    click.option("--root", type=PATH, help="The dataset's folder.  [default: data/<dataset>]"),
    click.option(
        "--train-split",
        metavar="NAME[,NAME]",
        help="The splits to train on.  [default: train; V-COCO: trainval]",
    ),
    click.option(
        "--split",
        metavar="NAME",
        help="The split to score, or `holdout` for the held-out training images.  [default: test]",
    ),
)
changes = click.option(
    "--set",
    "changes",
    metavar="KEY=VALUE",
    multiple=True,
    help="Change a setting; see `hoipipe settings`.",
)
recipe = _together(
    click.option(
        "--recipe",
        help=f"A set of settings: idn, context, text..., or a TOML file.  [default: {DEFAULT_RECIPE}]",
    ),
    changes,
)
cache = click.option(
    "--cache",
    type=PATH,
    default="cache",
    show_default=True,
    help="The folder that keeps each stage's results.",
)
skip = click.option(
    "--skip-bad-images", is_flag=True, help="Go on without the images that cannot be read."
)
resources = _together(
    click.option("--workers", type=COUNT, help="Worker processes.  [default: one per core]"),
    click.option(
        "--device",
        type=click.Choice(DEVICES),
        default="auto",
        show_default=True,
        help="`auto` takes the GPUs, if there are any.",
    ),
    click.option("--scheduler", metavar="ADDRESS|FILE", help="Use a running Dask scheduler."),
    click.option(
        "--slurm", type=PATH, metavar="FILE.toml", help="Start the workers as SLURM jobs."
    ),
    click.option(
        "--shard-size", type=COUNT, help="Images per file of the cache.  [default: suits the stage]"
    ),
    click.option(
        "--batch-size",
        type=COUNT,
        help="Images per call of a network.  [default: suits the device]",
    ),
)
shard = click.option(
    "--shard",
    metavar="I/N",
    callback=_parse_shard,
    help="Do only the I-th of N slices of the images, from 0.",
)
predictions = click.option(
    "--predictions", type=PATH, help="Take the predictions from this file, and run no model."
)
model = click.option(
    "--model", metavar="default|fast|FILE", help="Use this finished model, and train nothing."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
pipeline = _together(dataset, recipe, cache, skip, resources)


def experiment_of(options: Options) -> Experiment:
    """Make the `Experiment` for a command's options, which have the names of its arguments.

    The settings are checked only when they are read, as some may belong to a plug-in that a study
    names.
    """
    arguments = {name: value for name, value in options.items() if name != "changes"}
    settings = parse_assignments(options.get("changes", ()))
    return Experiment(**arguments, settings=settings, check_settings=False)
