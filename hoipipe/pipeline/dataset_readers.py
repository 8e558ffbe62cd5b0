"""A user's own reader of a dataset."""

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
    """Reads labels in a layout of your own. They are then used and scored as `custom`'s are.

    A subclass implements `labels`. It may override `splits` and `images`, and have `Settings`.
    """

    role = "DatasetReader"
    Settings: ClassVar[type[OwnSettings]] = OwnSettings

    def __init__(self, settings: Any, root: Path) -> None:
        self.settings = settings
        self.root = root

    def splits(self) -> Sequence[str]:
        """The names of the splits that there are."""
        return ("train", "test")

    @abstractmethod
    def labels(self, split: str) -> Any:
        """A split's triplets, with the columns of `custom`: an Arrow table, a DataFrame, or dicts."""

    def images(self, split: str) -> Path:
        """The folder in which, or in whose `images/`, a split's images are."""
        return self.root


@dataclass(frozen=True, kw_only=True)
class PluginDataset(Dataset):
    """The dataset that the reader in `part` gives. `sized` boxes are x, y, width, height."""

    part: ConfiguredPlugin
    sized: bool

    @classmethod
    def of(cls, part: ConfiguredPlugin, sized: bool) -> "PluginDataset":
        """It has no layouts, as only the reader knows its files."""
        advice = f"{part.code.name}.splits must give their names."
        return cls(layouts=(), advice=advice, merge=merge_splits, part=part, sized=sized)

    def _reader(self, root: Path) -> DatasetReader:
        reader: DatasetReader = self.part.instance(self.part.settings, root.absolute())
        return reader

    def _read(self, root: Path, split: str, _path: Path) -> Split:
        reader = self._reader(root)
        name = f"{self.part.code.name}.labels({split!r})"
        rows = reader.labels(split)
        table = read_table(
            list(rows) if isinstance(rows, Iterator) else rows,
            scored=False,
            name=name,
            sized=self.sized,
        )
        return custom_split(split, table, Path(reader.images(split)).absolute())

    def labels(self, root: Path) -> list[tuple[str, Layout, Path]]:
        """Each of the reader's splits. The root stands for its file."""
        names = self._reader(root).splits() if root.is_dir() else ()
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise HoipipeError(f"{self.part.code.name}.splits must give a list of names")
        return [(name, Layout("", self._read), root) for name in names]

    def version(self, root: Path) -> None:
        """What the reader reads is not known, so its labels are never kept."""
