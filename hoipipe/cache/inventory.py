"""Listing the files that hoipipe wrote in a cache. Other files are not listed, so never deleted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hoipipe.cache.artifact import MANIFEST
from hoipipe.cache.file_formats import read_checked_json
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
        """The newest manifest; empty if no file is finished."""
        return max(self.finished.values(), key=lambda manifest: manifest["written"], default={})


def any_manifest(folder: Path) -> dict[str, Any] | None:
    """Return one of an artifact's manifests, or None. All have the same settings and inputs."""
    for path in folder.glob(f"*{MANIFEST}"):
        if manifest := read_checked_json(path):
            return manifest
    return None


def size_of(paths: list[Path]) -> int:
    """Return the total size of these files in bytes, skipping missing ones."""
    return sum(path.stat().st_size for path in paths if path.exists())


def _is_leftover(path: Path) -> bool:
    """Return whether a file with no manifest is hoipipe's: temporary, or named by its checksum."""
    if SCRATCH.fullmatch(path.name):
        return True
    return bool(DATA.fullmatch(path.name)) and checksum(path).startswith(path.stem)


def _read_folder(folder: Path) -> ArtifactFolder:
    files = [path for path in sorted(folder.iterdir()) if path.is_file()]
    finished = {}
    for path in files:
        manifest = read_checked_json(path) if path.name.endswith(MANIFEST) else None
        if manifest:
            data = path.with_name(path.name.removesuffix(MANIFEST))
            finished[data] = manifest
    leftovers = [path for path in files if path not in finished and _is_leftover(path)]
    return ArtifactFolder(folder, finished, leftovers)


def artifact_folders(cache: Path, kind: str = "*") -> Iterator[ArtifactFolder]:
    """Yield the folder of every artifact in a cache, or of one `kind`, sorted by path."""
    for folder in sorted(cache.glob(f"{kind}/*")):
        if KEY.fullmatch(folder.name) and folder.is_dir():
            yield _read_folder(folder)
