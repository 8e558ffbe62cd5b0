"""Detecting a file's format from its content, and reading MATLAB files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

from hoipipe.errors import reading

FileKind = Literal["parquet", "mat", "pickle", "json", "jsonl", "text"]
START = 4096  # bytes
SIGNATURES: dict[bytes, FileKind] = {
    rb"PAR1": "parquet",
    rb"MATLAB ": "mat",
    rb"\x80[\x02-\x05]|\([ld]p\d+\n": "pickle",
    rb"""(\xef\xbb\xbf)?\s*(\[\s*[{\]]|"\{'|\{\s*"(preds|gts)")""": "json",
    rb"(\xef\xbb\xbf)?\s*\{[^\r\n]*\}[ \t]*[\r\n]": "jsonl",
}
KINDS_BY_SUFFIX: dict[str, FileKind] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".mat": "mat",
    ".pkl": "pickle",
    ".pickle": "pickle",
    ".json": "json",
    ".jsonl": "jsonl",
}


def kind_of_file(path: Path) -> FileKind:
    """Detect a file's format from its first bytes, or else, as for a missing file, from its suffix."""
    start = b""
    if path.is_file():
        with reading(path, "a file"), path.open("rb") as file:
            start = file.read(START)
    matching = (kind for signature, kind in SIGNATURES.items() if re.match(signature, start))
    return next(matching, KINDS_BY_SUFFIX.get(path.suffix.lower(), "text"))


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with reading(path, "a MATLAB 5 file"), path.open("rb") as file:
        try:
            yield file
        except OSError as error:  # SciPy's own has no number, and says only "could not read bytes"
            if error.errno:
                raise
            raise ValueError(f"it is cut off after {path.stat().st_size:,} bytes") from None


def load_mat(path: Path, *variables: str) -> dict[str, Any]:
    """Load variables of a MATLAB file, unsqueezed, so that one-element arrays keep their shape."""
    from scipy.io import loadmat

    with _opened(path) as file:
        return dict(loadmat(file, variable_names=variables))


def mat_shape(path: Path, variable: str) -> tuple[int, ...]:
    """Return the shape of one variable of a MATLAB file, from its header."""
    from scipy.io import whosmat

    with _opened(path) as file:
        return tuple({name: shape for name, shape, _ in whosmat(file)}[variable])
