"""The table of datasets, and the one way to open their splits."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hoipipe.data import custom, hicodet, vcoco
from hoipipe.data.layout import Layout
from hoipipe.data.split import Split, concatenate
from hoipipe.errors import HoipipeError, listing


def _generate_demo(root: Path) -> None:
    from hoipipe.data.demo import generate

    generate(root)


@dataclass(frozen=True)
class Dataset:
    """`layouts` are tried in order. `settings` are defaults that recipes and `--set` override."""

    layouts: Sequence[Layout]
    advice: str
    train_split: str = "train"
    settings: dict[str, str] = field(default_factory=dict)
    merge: Callable[[Sequence[Split]], Split] = concatenate
    generate: Callable[[Path], None] | None = None

    def splits(self, root: Path) -> dict[str, tuple[Layout, Path]]:
        """The splits under `root`, each with the first layout that has it."""
        if self.generate and not (root.exists() and any(root.iterdir())):
            self.generate(root)
        found: dict[str, tuple[Layout, Path]] = {}
        for layout in self.layouts:
            for name, path in layout.find(root):
                found.setdefault(name, (layout, path))
        if not found:
            state = "holds no labels of this dataset" if root.is_dir() else "is not a folder"
            raise HoipipeError(f"--root {root} {state}. {self.advice}")
        return found

    def load(self, root: Path, names: Sequence[str]) -> Split:
        """Read the named splits as one."""
        found, parts = self.splits(root), []
        for name in names:
            if name not in found:
                raise HoipipeError(
                    f"{root} has no split {name!r}, only {listing(found)}. "
                    "Name the splits with --train-split and --split."
                )
            layout, path = found[name]
            parts.append(layout.read(root.absolute(), name, path))
        split = self.merge(parts)
        if len(set(split.images.name)) < len(split):
            twice = [name for name, count in Counter(split.images.name).items() if count > 1]
            raise HoipipeError(f"{root}: {split.name} lists images twice: {listing(twice, 3)}")
        return split


DATASETS = {
    "hicodet": Dataset(hicodet.LAYOUTS, hicodet.DOWNLOAD),
    "vcoco": Dataset(vcoco.LAYOUTS, vcoco.DOWNLOAD, train_split="trainval"),
    "custom": Dataset(custom.LAYOUTS, custom.ADVICE, merge=custom.merge),
    "demo": Dataset(
        vcoco.LAYOUTS[:1],
        "Give an empty or new folder, and the demo is generated there.",
        settings={
            "detect.boxes": "annotations",
            "detect.masks": "annotations",
            "detect.keypoints": "annotations",
            "extract.backbone": "colours",
        },
        generate=_generate_demo,
    ),
}
