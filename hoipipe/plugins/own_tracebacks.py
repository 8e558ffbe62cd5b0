"""Telling a mistake in a user's own code from one of hoipipe's, by the files in its traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from hoipipe.errors import HoipipeError

OWN_FILES: set[str] = set()  # of all the plug-ins that this process has met


def _own_traceback(error: BaseException) -> str:
    """An error's traceback from the user's own code on, or the empty string if it is not from there."""
    step = error.__traceback__
    while step and step.tb_frame.f_code.co_filename not in OWN_FILES:
        step = step.tb_next
    if step or (isinstance(error, SyntaxError) and error.filename in OWN_FILES):
        return "".join(traceback.format_exception(type(error), error, step)).rstrip()
    return ""


@contextmanager
def own_mistakes_as_messages() -> Iterator[None]:
    """Raise an error from the user's own code as a `HoipipeError` that shows their traceback."""
    try:
        yield
    except HoipipeError:
        raise
    except Exception as error:
        if shown := _own_traceback(error):
            raise HoipipeError(f"your own code failed:\n{shown}") from error
        raise
