"""Errors that reach the user as one message, with no traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# A reader raises these when a file has another layout than it expects, and also when it has a bug.
AMBIGUOUS_ERRORS = (
    TypeError,
    AttributeError,
    IndexError,
    NameError,
    ArithmeticError,
    AssertionError,
)


class HoipipeError(Exception):
    """A mistake in the input or the settings. The message names the cause."""


class ImageError(HoipipeError):
    """One image cannot be used. The other images of a run carry on."""


class OtherImagesError(HoipipeError):
    """A file of predictions is about images that the split does not have."""


class SettingError(HoipipeError):
    """An unknown setting, or a wrong value of one. `name` is the setting's full name."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class CellError(ValueError):
    """A cell of a table holds no value of its column's type. The reader adds the file and the line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


class StoppedError(HoipipeError):
    """A signal ended the work early. Running the same command again resumes it."""


def counted(count: int, noun: str) -> str:
    """Return a number with its noun: `1 image`, `1,200 images`, `2 classes`."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def listing(items: Iterable[object], limit: int = 8, separator: str = ", ") -> str:
    """Join the first `limit` items, and count the rest."""
    names = [str(item) for item in items]
    listed = separator.join(names[:limit])
    if len(names) > limit:
        return f"{listed}{separator}and {len(names) - limit} more"
    return listed


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown word: its likely spelling, or the choices."""
    choices = list(known)
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.75)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from {listing(choices, limit=30)}."


@contextmanager
def reading(path: Path | str, expected: str) -> Iterator[None]:
    """Turn whatever goes wrong while parsing `path` into a message that names it."""
    try:
        yield
    except HoipipeError:
        raise
    except FileNotFoundError:
        raise HoipipeError(f"{path}: no such file (expected {expected})") from None
    except KeyError as error:
        raise HoipipeError(f"{path}: not {expected}: it lacks the entry {error}") from error
    except AMBIGUOUS_ERRORS as error:
        raise HoipipeError(
            f"{path}: either it is not laid out as {expected}, or hoipipe's reader has a bug "
            f"({type(error).__name__}: {error}). --debug shows where."
        ) from error
    except Exception as error:  # parsers of binary formats raise nearly every type there is
        raise HoipipeError(f"{path}: cannot be read as {expected}: {error}") from error
