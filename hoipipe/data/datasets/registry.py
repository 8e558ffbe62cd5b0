"""The table of datasets, and the one way to open their splits."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hoipipe.data.datasets import custom, hicodet, vcoco
from hoipipe.data.datasets.layout import Layout
from hoipipe.data.files import file_version
from hoipipe.data.formats.labels.custom_classes import CLASSES_FILES
from hoipipe.data.formats.tables.table_files import refuse_workbooks
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import Images, Split, concatenate
from hoipipe.data.translation import merge_splits
from hoipipe.errors import HoipipeError, listing

Parse = Callable[[Callable[[Path, str], Any], Path, str], Any]


def parse_afresh(parse: Callable[[Path, str], Any], path: Path, split: str) -> Any:
    """Call a layout's `parse`, with no caching."""
    return parse(path, split)


def _generate_demo(root: Path) -> None:
    from hoipipe.data.datasets.demo import generate

    generate(root)


def _with_distinct_names(images: Images) -> Images:
    """Rename images that share a name by their paths from a common folder, as tables join by name."""
    counts = Counter(images.name)
    rows = [row for row, name in enumerate(images.name) if counts[name] > 1]
    paths = [Path(images.place(row)) for row in rows]
    folder = Path(os.path.commonpath([images.source[row].folder for row in rows]))
    names, sources = images.name.copy(), images.source.copy()
    names[rows] = [path.relative_to(folder).as_posix() for path in paths]
    sources[rows] = ImageFolder(folder)
    return replace(images, name=names, source=sources)


@dataclass(frozen=True)
class Dataset:
    """A choice of `--dataset`: how its splits are found and read.

    `layouts` are tried in order. `advice` tells a user how to get the data. `settings` are defaults
    that recipes and `--set` override. `merge` joins several splits. `generate` fills an empty root.
    """

    layouts: Sequence[Layout]
    advice: str
    train_split: str = "train"
    settings: dict[str, str] = field(default_factory=dict)
    merge: Callable[[Sequence[Split]], Split] = concatenate
    generate: Callable[[Path], None] | None = None
    companions: tuple[str, ...] = ()  # other files that its readers look for, from the root
    # Raises if a split that no layout finds seems to have labels in another format.
    refuse_unread: Callable[[Path, str], None] = lambda _root, _split: None

    def labels(self, root: Path) -> list[tuple[str, Layout, Path]]:
        """List (split, layout, file) for each label file under `root`, with its first matching layout."""
        labels = []
        taken: set[Path] = set()
        for layout in self.layouts:
            found = [(name, layout, path) for name, path in layout.find(root) if path not in taken]
            taken.update(path for _, _, path in found)
            labels += found
        return labels

    def splits(self, root: Path) -> dict[str, tuple[Layout, Path]]:
        """Return the first layout and file of each split, generating the data if the dataset can."""
        if self.generate and not (root.exists() and any(root.iterdir())):
            self.generate(root)
        splits: dict[str, tuple[Layout, Path]] = {}
        for name, layout, path in self.labels(root):
            splits.setdefault(name, (layout, path))
        if not splits:
            raise HoipipeError(self._no_labels(root))
        return splits

    def has_split(self, root: Path, name: str) -> bool:
        """Return whether a split has labels. Raise if they seem to be in an unreadable layout."""
        if name in self.splits(root):
            return True
        self.refuse_unread(root, name)
        return False

    def version(self, root: Path) -> Hashable | None:
        """Return a value that changes whenever the labels under `root` may have changed."""
        paths = [path for _, _, path in self.labels(root)]
        paths += [root / name for name in self.companions]
        return tuple((path, file_version(path)) for path in dict.fromkeys(paths) if path.is_file())

    def _no_labels(self, root: Path) -> str:
        if not root.is_dir():
            return f"--root {root} is not a folder. {self.advice}"
        for name, other in DATASETS.items():
            if labels := other.labels(root):
                _, _, path = labels[0]
                return f"--root {root} holds {path.name}; for that, pass --dataset {name}."
        for name in (self.train_split, "test"):
            self.refuse_unread(root, name)
        refuse_workbooks(sorted(root.iterdir()))
        return f"--root {root} holds no labels of this dataset. {self.advice}"

    def would_read(self, root: Path, path: Path, splits: Collection[str]) -> bool:
        """Return whether a file at `path` would be read as labels of `splits` or of an existing split."""
        existing = {name for name, _, file in self.labels(root) if file.name != path.name}
        matching = [layout for layout in self.layouts if layout.matches(root, path)]
        would_label = [name for layout in matching for name in layout.splits_of(path)]
        if not {*splits, *existing}.isdisjoint(would_label):
            return True
        inside_root = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))
        return inside_root and any(path.name == Path(name).name for name in self.companions)

    def load(self, root: Path, names: Sequence[str], parse: Parse = parse_afresh) -> Split:
        """Read the named splits, joined into one. `parse` may cache the results of `Layout.parse`."""
        available = self.splits(root)
        parts = []
        for name in names:
            if name not in available:
                self.refuse_unread(root, name)
                raise HoipipeError(
                    f"{root} has no split {name!r}, only {listing(available)}. "
                    "Name the splits with --train-split and --split."
                )
            layout, path = available[name]
            parsed = [parse(layout.parse, path, name)] if layout.parse else []
            part = layout.read(root.absolute(), name, path, *parsed)
            parts.append(replace(part, files={name: path}))
        split = self.merge(parts)
        if len(set(split.images.name)) == len(split):
            return split
        files = Counter(map(split.images.place, range(len(split))))
        if twice := [file for file, count in files.items() if count > 1]:
            raise HoipipeError(f"{root}: {split.name} lists images twice: {listing(twice, 3)}")
        return replace(split, images=_with_distinct_names(split.images))


DATASETS = {
    "hicodet": Dataset(hicodet.LAYOUTS, hicodet.DOWNLOAD, companions=hicodet.COMPANIONS),
    "vcoco": Dataset(
        vcoco.LAYOUTS, vcoco.DOWNLOAD, train_split="trainval", companions=vcoco.COMPANIONS
    ),
    "custom": Dataset(
        custom.custom_layouts(),
        custom.ADVICE,
        merge=merge_splits,
        companions=CLASSES_FILES,
        refuse_unread=custom.refuse_unread_labels,
    ),
    "demo": Dataset(
        vcoco.LAYOUTS[:1],
        "Give an empty or new folder, and the demo is generated there.",
        settings={
            "detect.boxes": "annotations",
            "detect.masks": "annotations",
            "detect.keypoints": "annotations",
            "extract.backbone": "colours",
            "text.close_ups": "0",
        },
        generate=_generate_demo,
        companions=vcoco.COMPANIONS,
    ),
}
