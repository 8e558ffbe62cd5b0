"""The `hoipipe` command."""

import gc
import logging
import signal
import sys
import traceback
from types import FrameType
from typing import Any

import click

from hoipipe import __version__
from hoipipe.data.images.image_facts import ignore_image_warnings
from hoipipe.errors import HoipipeError, StoppedError
from hoipipe.models.runtime.process import restore_torch_state
from hoipipe.pipeline.cli import (
    analysis_commands,
    housekeeping_commands,
    predict_command,
    stage_commands,
)
from hoipipe.plugins.plugin import user_errors_as_messages

# Reading labels makes millions of small objects, none of them garbage, and the default is 700.
YOUNG_OBJECTS = 200_000
INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM
DEBUG = "hoipipe.debug"


def _terminate(_number: int, _frame: FrameType | None) -> None:
    raise SystemExit(TERMINATED)  # unwinds, so that workers are stopped and scratch files removed


def _remember_debug(context: click.Context, _option: click.Parameter, given: bool) -> None:
    if given:
        context.meta[DEBUG] = True


debug = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show the traceback of an error.",
)


def _print_traceback(error: BaseException) -> None:
    """Print the error's traceback with its whole chain, including what `from None` has hidden."""
    link: BaseException | None = error
    while link:
        link.__suppress_context__ = False
        link = link.__context__
    traceback.print_exception(error)


class Commands(click.Group):
    """The group of all commands. It turns a user's mistake into one message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the pipeline's order, not alphabetically."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, with its log on stderr."""
        logger = logging.getLogger("hoipipe")
        logger.handlers = [logging.StreamHandler(sys.stderr)]
        logger.propagate = False
        logger.setLevel(logging.INFO)
        gc.set_threshold(YOUNG_OBJECTS)
        ignore_image_warnings()
        before = signal.signal(signal.SIGTERM, _terminate)
        try:
            with restore_torch_state(restore=False), user_errors_as_messages():
                return super().invoke(ctx)
        except StoppedError as error:
            click.echo(f"Stopped: {error}. The same command goes on from there.", err=True)
            ctx.exit(TERMINATED)
        except KeyboardInterrupt:
            click.echo("\nStopped. Finished work is kept.", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            raise
        except (HoipipeError, OSError) as error:
            if ctx.meta.get(DEBUG):
                _print_traceback(error)
            raise click.ClickException(str(error)) from None
        finally:
            signal.signal(signal.SIGTERM, before)
            logger.handlers = []
            logger.propagate = True
            logger.setLevel(logging.NOTSET)


COMMANDS = [
    predict_command.predict_photos,
    *stage_commands.COMMANDS,
    *analysis_commands.COMMANDS,
    *housekeeping_commands.COMMANDS,
]


@click.group(cls=Commands, commands=[debug(command) for command in COMMANDS])
@debug
@click.version_option(__version__, prog_name="hoipipe")
def main() -> None:
    """Find (person, action, object) triplets in photographs.

    Start with `predict`. The seven stages from `detect` to `evaluate` train and score a model on a
    dataset. Each runs the earlier ones if it must, and computes nothing twice.
    """
