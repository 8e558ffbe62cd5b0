"""Making sure that work read the very files that its key was made from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hoipipe.data.files import current_checksum, stamp
from hoipipe.errors import HoipipeError


def _stamp_if_there(path: Path) -> list[int] | None:
    try:
        return stamp(path)
    except FileNotFoundError:
        return None


class WatchedFiles:
    """Files with the checksums that they should have, watched from now on. `hash_file` gives one.

    Their stamps catch a file that is changed and put back.
    """

    def __init__(
        self, checksums: Mapping[Path, str], hash_file: Callable[[Path], str] = current_checksum
    ) -> None:
        self.checksums = checksums
        self.hash_file = hash_file
        self.stamps = {path: _stamp_if_there(path) for path in checksums}

    def _is_unchanged(self, path: Path) -> bool:
        try:
            return self.hash_file(path) == self.checksums[path] and stamp(path) == self.stamps[path]
        except FileNotFoundError:
            return False

    def confirm(self, paths: Iterable[Path] | None = None) -> None:
        """Raise unless these files, or else all, have had their checksums all along."""
        for path in self.checksums if paths is None else paths:
            if not self._is_unchanged(path):
                raise HoipipeError(
                    f"{path} changed during the run, so what was computed from it is not kept. Other "
                    "finished work is; run the same command again."
                )


@contextmanager
def unchanged(checksums: Mapping[Path, str]) -> Iterator[None]:
    """Raise unless each file has its checksum from the start of the block to its end.

    Store results after the block.
    """
    files = WatchedFiles(checksums)
    files.confirm()
    yield
    files.confirm()
