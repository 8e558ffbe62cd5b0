"""Writing output files without harming the user's.

No command replaces or deletes a file that it reads, that belongs to the dataset, or that hoipipe did
not write. A hidden ledger in each output folder lists those that it did write, by path and checksum.
"""

import fcntl
import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from hoipipe.cache.artifact import manifest_of
from hoipipe.cache.keys import digest
from hoipipe.data.files import TEMPORARY_SUFFIX, checksum, writing
from hoipipe.errors import HoipipeError
from hoipipe.pipeline.output.comparison_tables import TABLE_FILES, render_tables
from hoipipe.pipeline.splits import ChosenSplits

# A line is a file's checksum, its kind, a hash of its kind and path, and perhaps one of what it was made
# from. Lines are only added, each before its file appears, so a killed command leaves no unlisted file.
LEDGER = ".hoipipe-outputs"
DELETED = "deleted"  # in place of a checksum, it cancels a path's earlier lines
OutputKind = Literal[
    "table", "official", "model", "report", "comparison", "page", "picture", "video", "labels"
]

log = logging.getLogger(__name__)


def _file_identity(path: Path) -> tuple[int, int] | str:
    """Return a value that is equal for all paths to one file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return os.path.realpath(path)


class Outputs:
    """The files that one command writes in a `folder`, each known by its path from there.

    `inputs` are the files that the command reads, besides those of its dataset, `data`. Call `claim`
    before the work, and write within `locked`.
    """

    def __init__(
        self, folder: Path, inputs: Sequence[Path] = (), data: ChosenSplits | None = None
    ) -> None:
        self.folder = folder
        self.inputs = set(map(_file_identity, inputs))
        self.data = data
        self._read_ledger()

    def _read_ledger(self) -> None:
        # By the hash of a kind and a path: each checksum that was written, and what it was made from.
        self._written: dict[str, dict[str, str]] = defaultdict(dict)
        with suppress(OSError):
            for line in (self.folder / LEDGER).read_text("ascii", errors="replace").splitlines():
                self._note(line)

    def _note(self, line: str) -> None:
        content, _kind, key, made_from, *_ = [*line.split(), "", "", "", ""]
        if content == DELETED:
            self._written.pop(key, None)
        else:
            self._written[key][content] = made_from

    def _record(self, content: str, name: str, kind: OutputKind, made_from: str = "") -> None:
        key = digest(kind, name)
        if self._written[key].get(content) != made_from:
            line = f"{content} {kind} {key} {made_from}".rstrip()
            self._ledger.write(f"{line}\n")
            self._note(line)

    def is_listed(self, name: str, kind: OutputKind) -> bool:
        """Return whether the ledger lists a file of this kind at this path, whatever is there now."""
        return bool(self._written.get(digest(kind, name)))

    def made_from(self, name: str, kind: OutputKind) -> str | None:
        """Return the `made_from` recorded with a file, or None unless it is as hoipipe wrote it."""
        path = self.folder / name
        if not self.is_listed(name, kind) or path.is_symlink() or not path.is_file():
            return None
        return self._written[digest(kind, name)].get(checksum(path))

    def _objection(self, name: str, kind: OutputKind) -> str:
        """Return why the file may not be written, or the empty string if it may."""
        path = self.folder / name
        if path.is_dir():
            return "is a folder"
        if not self.inputs.isdisjoint(map(_file_identity, (path, path.parent))):
            return "is one of this command's inputs"
        data = self.data
        if data and data.dataset.would_read(data.home, path, data.split_names):
            return f"would be read as labels of the dataset in {data.home}"
        if os.path.lexists(manifest_of(path)):
            return "is part of a cache"
        if not os.path.lexists(path):
            return ""
        if path.is_symlink() or not path.is_file():
            return "is not a plain file"
        is_empty = not path.stat().st_size  # as a program makes it to reserve the name
        if is_empty or self.made_from(name, kind) is not None:
            return ""
        if self.is_listed(name, kind):
            return "has been changed since hoipipe wrote it"
        return f"exists, and is not known to be hoipipe's own earlier {kind} file"

    def claim(self, name: str, kind: OutputKind) -> None:
        """Raise unless the file may be written."""
        if not self._objection(name, kind):
            return
        self._read_ledger()  # another command may have just written it
        if objection := self._objection(name, kind):
            raise HoipipeError(
                f"{self.folder / name} {objection}, so it is left alone; choose another --out"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock during a block, first waiting for any command that has it."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._ledger = (self.folder / LEDGER).open("a", buffering=1, encoding="ascii")
        with self._ledger:
            try:
                fcntl.flock(self._ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("another command is writing in %s; waiting for it", self.folder)
                fcntl.flock(self._ledger, fcntl.LOCK_EX)
            except OSError:
                pass  # some clusters' file systems have no locks
            self._read_ledger()
            yield

    @contextmanager
    def replacing(self, name: str, kind: OutputKind, made_from: str = "") -> Iterator[Path]:
        """Yield a temporary path to write, and then move it to `name` if `claim` allows that."""
        path = self.folder / name
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(TEMPORARY_SUFFIX, ".", path.parent) as scratch:
                written = Path(scratch, path.name)
                yield written
                self.claim(name, kind)
                self._record(checksum(written), name, kind, made_from)
                written.replace(path)

    def write(self, name: str, kind: OutputKind, content: bytes | str) -> None:
        """Write a whole file, if `claim` allows that."""
        with self.replacing(name, kind) as path:
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def delete(self, name: str, kind: OutputKind) -> bool:
        """Delete an unedited earlier output, and folders that this empties. Return whether it went."""
        if self.made_from(name, kind) is None or self._objection(name, kind):
            return False
        path = self.folder / name
        with writing(path.parent):
            path.unlink()
            self._record(DELETED, name, kind)
        with suppress(OSError):  # at the first that is not empty; `folder` holds the ledger
            os.removedirs(path.parent)
        return True

    def claim_tables(self) -> None:
        """Raise unless a comparison's file of every format may be written."""
        for name in TABLE_FILES:
            self.claim(name, "comparison")

    def write_tables(self, result: dict[str, Any]) -> None:
        """Write a comparison in every format, or in none if one of the files may not be written."""
        with self.locked():
            self.claim_tables()
            for name, text in render_tables(result).items():
                self.write(name, "comparison", text)
