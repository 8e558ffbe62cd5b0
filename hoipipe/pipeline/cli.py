"""The `hoipipe` command."""

import gc
import logging
import signal
import sys
from types import FrameType
from typing import Any

import click

from hoipipe import __version__
from hoipipe.errors import HoipipeError, StoppedError
from hoipipe.pipeline.commands import analysis, photos, stages, upkeep

# Reading labels makes millions of small objects, none of them garbage, and the default is 700.
YOUNG_OBJECTS = 200_000
INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM


def _terminate(_number: int, _frame: FrameType | None) -> None:
    raise SystemExit(TERMINATED)  # unwinds, so that workers are stopped and scratch files removed


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("hoipipe"), logging.StreamHandler(sys.stderr)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
        gc.set_threshold(YOUNG_OBJECTS)
        before = signal.signal(signal.SIGTERM, _terminate)
        try:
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
            raise click.ClickException(str(error)) from None
        finally:
            signal.signal(signal.SIGTERM, before)
            logger.handlers, logger.propagate = [], True
            logger.setLevel(logging.NOTSET)


@click.group(
    cls=Commands, commands=[photos.predict, *stages.COMMANDS, *analysis.COMMANDS, *upkeep.COMMANDS]
)
@click.version_option(__version__, prog_name="hoipipe")
def main() -> None:
    """Find (person, action, object) triplets in photographs.

    Each stage first builds what it lacks upstream, and never computes anything twice.
    """
