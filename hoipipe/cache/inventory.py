"""Everything that hoipipe wrote in a cache. Any other file is not listed, and so never deleted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hoipipe.cache.artifact import MANIFEST
from hoipipe.cache.checked_json import read_checked_json
from hoipipe.cache.keys import KEY_LENGTH
from hoipipe.data.files import TEMPORARY_SUFFIX, checksum

KEY = re.compile(rf"[0-9a-f]{{{KEY_LENGTH}}}")
DATA = re.compile(rf"{KEY.pattern}\.(parquet|h5|json|safetensors)")
SCRATCH = re.compile(rf"[0-9a-f]{{32}}{re.escape(TEMPORARY_SUFFIX)}")


@dataclass(frozen=True)
class ArtifactFolder:
    """One artifact's folder. `finished` maps each data file to its manifest."""

    folder: Path
    finished: dict[Path, dict[str, Any]]
    leftovers: list[Path]  # of jobs that were killed while writing

    @property
    def kind(self) -> str:
        return self.folder.parent.name

    @property
    def about(self) -> dict[str, Any]:
        return max(self.finished.values(), key=lambda manifest: manifest["written"], default={})


def any_manifest(folder: Path) -> dict[str, Any] | None:
    """One of an artifact's manifests. They agree on its settings and inputs."""
    return next(filter(None, map(read_checked_json, folder.glob(f"*{MANIFEST}"))), None)


def size_of(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())


def _is_leftover(path: Path) -> bool:
    """A scratch file, or a file that is named by its own checksum but has no manifest."""
    if SCRATCH.fullmatch(path.name):
        return True
    return bool(DATA.fullmatch(path.name)) and checksum(path).startswith(path.stem)


def artifact_folders(cache: Path, kind: str = "*") -> Iterator[ArtifactFolder]:
    for folder in sorted(cache.glob(f"{kind}/*")):
        if KEY.fullmatch(folder.name) and folder.is_dir():
            finished, files = {}, [path for path in sorted(folder.iterdir()) if path.is_file()]
            for path in files:
                if path.name.endswith(MANIFEST) and (manifest := read_checked_json(path)):
                    finished[path.with_name(path.name.removesuffix(MANIFEST))] = manifest
            yield ArtifactFolder(
                folder, finished, [p for p in files if p not in finished and _is_leftover(p)]
            )
