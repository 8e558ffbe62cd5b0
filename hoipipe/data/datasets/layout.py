"""How a dataset's splits are found under its root."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hoipipe.data.split import Split


@dataclass(frozen=True)
class Layout:
    """One way to arrange a dataset's label files, with their reader.

    The files match `pattern`, whose `*` is the split's name unless `splits` lists it.
    `read(root, split, path)` reads one split. If a file is slow to parse, `parse(path, split)` turns it
    into JSON values that a cache can keep, and `read` also gets those.
    """

    pattern: str
    read: Callable[..., Split]
    splits: tuple[str, ...] = ()
    parse: Callable[[Path, str], Any] | None = None

    def splits_of(self, path: Path) -> tuple[str, ...]:
        """The splits that a file with a matching name labels."""
        before, _, after = Path(self.pattern).name.partition("*")
        return self.splits or (path.name.removeprefix(before).removesuffix(after),)

    def matches(self, root: Path, path: Path) -> bool:
        """Whether a file at `path` would be found under `root`. It need not exist."""
        pattern = root / self.pattern
        same_folder = os.path.realpath(path.parent) == os.path.realpath(pattern.parent)
        return same_folder and fnmatchcase(path.name, pattern.name)

    def find(self, root: Path) -> Iterator[tuple[str, Path]]:
        """Each split that this layout has under `root`, with its file."""
        for path in sorted(root.glob(self.pattern)):
            for name in self.splits_of(path):
                yield name, path
