"""The options that commands share, and the objects that they stand for."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hoipipe.data.datasets.registry import DATASETS
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.settings.recipe_files import parse_assignments
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import DEVICES

if TYPE_CHECKING:
    from hoipipe.pipeline.execution.executor import Executor
    from hoipipe.pipeline.experiment import Experiment
    from hoipipe.pipeline.findings import Findings
    from hoipipe.pipeline.outputs import Outputs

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


def _share(_context: click.Context, _option: click.Parameter, value: str | None) -> tuple[int, int]:
    index, _, count = (value or "0/1").partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter(f"{value!r} is not I/N with I from 0 to N-1, such as 0/8")
    return int(index), int(count)


dataset = _together(
    click.option("--dataset", type=click.Choice(list(DATASETS)), default="demo", show_default=True),
    click.option("--root", type=PATH, help="The dataset's folder.  [default: data/<dataset>]"),
    click.option("--train-split", metavar="NAME[,NAME]", help="[default: train; V-COCO: trainval]"),
    click.option("--split", metavar="NAME", help="The split to score.  [default: test]"),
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
        "--recipe", default="spatial", show_default=True, help="A recipe's name, or a TOML file."
    ),
    changes,
)
cache = click.option(
    "--cache", type=PATH, default="cache", show_default=True, help="Where artifacts live."
)
skip = click.option(
    "--skip-bad-images", is_flag=True, help="Go on without the images that cannot be read."
)
resources = _together(
    click.option("--workers", type=COUNT, help="Worker processes.  [default: one per core]"),
    click.option("--device", type=click.Choice(DEVICES), default="auto", show_default=True),
    click.option("--scheduler", metavar="ADDRESS|FILE", help="Use a running Dask scheduler."),
    click.option(
        "--slurm", type=PATH, metavar="FILE.toml", help="Start the workers as SLURM jobs."
    ),
    click.option("--shard-size", type=COUNT, help="Images per shard.  [default: suits the stage]"),
)
share = click.option(
    "--shard", metavar="I/N", callback=_share, help="Do the I-th of N slices, counted from 0."
)
predictions = click.option(
    "--predictions", type=PATH, help="Use this file in place of the pipeline's own."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
pipeline = _together(dataset, recipe, cache, skip, resources)


def data_of(options: Options) -> ChosenSplits:
    """The dataset and the splits that a command's options name."""
    return ChosenSplits(
        options["dataset"], options["root"], options["train_split"], options["split"]
    )


def settings_of(options: Options) -> Settings:
    """The dataset's defaults, the recipe and `--set`, together."""
    return data_of(options).settings(options["recipe"], parse_assignments(options["changes"]))


def findings_of(predictions: Path, options: Options) -> "Findings":
    """A prediction file, scored against the options' dataset."""
    from hoipipe.pipeline.findings import Findings

    return Findings.of_file(predictions, data_of(options), settings_of(options))


def outputs_of(options: Options, *inputs: Path | None) -> "Outputs":
    """The guard for a command's outputs. It reads `inputs`, and any file that a setting names."""
    from hoipipe.pipeline.outputs import Outputs

    read = [path for path in (*inputs, options.get("slurm")) if path]
    if "recipe" in options:
        values = [options["recipe"], *settings_of(options).flat().values()]
        named = (Path(os.path.expanduser(value)) for value in values if isinstance(value, str))
        read += [path for path in named if os.path.isfile(path)]
    return Outputs(read, data_of(options))


def cache_of(options: Options) -> Path:
    """The cache's folder, as every worker will find it."""
    return Path(os.path.abspath(options["cache"].expanduser()))


def executor_of(options: Options) -> "Executor":
    """An executor with the resources that the options give, if the command has such options."""
    from hoipipe.pipeline.execution.executor import Executor, Resources

    names = ("workers", "device", "scheduler", "slurm", "shard_size")
    given = {name: options[name] for name in names if name in options}
    return Executor(Resources(**given), cache_of(options))


def experiment_of(options: Options, download: bool = True) -> "Experiment":
    """The experiment that the options describe. Nothing is read yet."""
    from hoipipe.pipeline.experiment import Experiment

    return Experiment(
        data=data_of(options),
        settings=settings_of(options),
        executor=executor_of(options),
        skip_bad=options.get("skip_bad_images", False),
        job=options.get("shard", (0, 1)),
        download=download,
    )


@contextmanager
def running(options: Options) -> Iterator["Experiment"]:
    """An experiment that holds a lease on its cache, and stops its workers afterwards."""
    from hoipipe.cache.locks import lease, require_locks

    experiment = experiment_of(options)
    data = experiment.data
    data.dataset.splits(data.home)  # a wrong root leaves no empty cache behind
    require_locks(experiment.cache)
    with lease(experiment.cache), experiment.executor:
        yield experiment
