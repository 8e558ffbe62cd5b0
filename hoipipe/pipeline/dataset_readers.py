"""Dataset plug-ins: the base class that users implement, and its adapter to `Dataset`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hoipipe.data.datasets.custom import custom_split
from hoipipe.data.datasets.layout import Layout
from hoipipe.data.datasets.registry import Dataset
from hoipipe.data.formats.tables.table_files import read_table
from hoipipe.data.split import Split
from hoipipe.data.translation import merge_splits
from hoipipe.errors import HoipipeError
from hoipipe.settings.plugin_settings import ConfiguredPlugin
from hoipipe.settings.section import OwnSettings


class DatasetReader(ABC):
    """Base class for reading labels in your own layout. They are used and scored as `custom`'s are.

    A subclass implements `labels`. It may override `splits` and `images`, and have `Settings`.
    """

    role = "DatasetReader"
    Settings: ClassVar[type[OwnSettings]] = OwnSettings

    def __init__(self, settings: Any, root: Path) -> None:
        self.settings = settings
        self.root = root

    def splits(self) -> Sequence[str]:
        """Return the names of the dataset's splits."""
        return ("train", "test")

    @abstractmethod
    def labels(self, split: str) -> Any:
        """Return a split's triplets in `custom`'s columns: an Arrow table, a DataFrame, or dicts."""

    def images(self, split: str) -> Path:
        """Return the folder that holds a split's images, directly or in `images/`."""
        return self.root


@dataclass(frozen=True, kw_only=True)
class PluginDataset(Dataset):
    """A `Dataset` that a plug-in reads. With `sized`, its boxes are x, y, width, height."""

    plugin: ConfiguredPlugin
    sized: bool

    @classmethod
    def of(cls, plugin: ConfiguredPlugin, sized: bool) -> "PluginDataset":
        """Wrap a configured reader. The dataset has no layouts, as only the reader knows its files."""
        advice = f"{plugin.code.name}.splits must give their names."
        return cls(layouts=(), advice=advice, merge=merge_splits, plugin=plugin, sized=sized)

    def _reader(self, root: Path) -> DatasetReader:
        reader: DatasetReader = self.plugin.instance(self.plugin.settings, root.absolute())
        return reader

    def _read(self, root: Path, split: str, _path: Path) -> Split:
        reader = self._reader(root)
        name = f"{self.plugin.code.name}.labels({split!r})"
        rows = reader.labels(split)
        table = read_table(
            list(rows) if isinstance(rows, Iterator) else rows,
            scored=False,
            name=name,
            sized=self.sized,
        )
        return custom_split(split, table, Path(reader.images(split)).absolute())

    def labels(self, root: Path) -> list[tuple[str, Layout, Path]]:
        """List the reader's splits, with `root` in place of each one's label file."""
        names = self._reader(root).splits() if root.is_dir() else ()
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise HoipipeError(f"{self.plugin.code.name}.splits must give a list of names")
        return [(name, Layout("", self._read), root) for name in names]

    def version(self, root: Path) -> None:
        """Return None, so that labels are never memoised: the reader's files are unknown."""
