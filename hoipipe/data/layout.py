"""How a dataset's splits are found under its root."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hoipipe.data.split import Split


@dataclass(frozen=True)
class Layout:
    """Label files that match `pattern`. The `*` is the split's name, unless `splits` lists it."""

    pattern: str
    read: Callable[[Path, str, Path], Split]
    splits: tuple[str, ...] = ()

    def find(self, root: Path) -> Iterator[tuple[str, Path]]:
        before, _, after = Path(self.pattern).name.partition("*")
        for path in sorted(root.glob(self.pattern)):
            for name in self.splits or [path.name.removeprefix(before).removesuffix(after)]:
                yield name, path
