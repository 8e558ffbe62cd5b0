"""Finding a pretrained network's files without importing torch, and loading it once per process."""

import json
import os
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hoipipe.data.files import file_version
from hoipipe.data.published_lists import coco_categories
from hoipipe.data.vocabulary import common_name
from hoipipe.errors import HoipipeError, reading, suggest
from hoipipe.models.perception.weights.hub import (
    DESCRIPTIONS,
    NotDownloadedError,
    is_whole,
    snapshot,
)

PACKAGE = "hoipipe.models.perception.networks"
# A name that ends in one of these is a mistaken path, and is not sent to the hub.
FILE_SUFFIXES = {".pth", ".pt", ".pkl", ".ckpt", ".bin", ".safetensors", ".onnx", ".yaml", ".csv"}
FILE_SUFFIXES |= {".txt", ".jsonl", ".parquet", ".mat"}
COCO_PLACES = 92  # COCO's ids, with 0 and the unused ones


@dataclass(frozen=True)
class Network:
    """A pretrained network that is not loaded yet. `loader(location, device, precision)` builds it."""

    loader: str
    location: tuple[str, ...]
    files: tuple[Path, ...]  # what its output depends on
    precision: str = "float32"
    needs: tuple[str, ...] = ()  # packages
    categories: tuple[str, ...] = ()  # empty if not known before it is loaded
    checksums: tuple[str, ...] = ()  # of `files`, once a key has been made from them
    hub_name: str = ""  # `name@commit`, if it came from the hub
    absent: str = ""  # why it has no files yet, for commands that download nothing

    def check(self) -> None:
        if self.absent:
            raise NotDownloadedError(self.absent)
        for package in self.needs:
            require(package)

    def load(self, device: str) -> Any:
        """The last network is kept, for as long as its files stay the same."""
        return _load(self, device, tuple(map(file_version, self.files)))


@lru_cache(maxsize=1)
def _load(network: Network, device: str, _versions: Hashable) -> Any:
    try:
        build = resolve_name(f"{PACKAGE}.{network.loader}")
        return build(*network.location, device, network.precision)
    except HoipipeError:
        raise
    except Exception as error:  # each library has error types of its own
        raise HoipipeError(
            f"{' with '.join(network.location)}: cannot be loaded: {error}"
        ) from error


def require(package: str) -> None:
    if not find_spec(package):
        remedy = f"run `pip install {package}`"
        if package == "detectron2":
            remedy = "run `make setup-detectron2`, then add VENV=.venv-detectron2 to make commands"
        raise HoipipeError(f"the package {package} is not installed; {remedy}")


def _categories(names: dict[str, str]) -> tuple[str, ...]:
    """From a config's `id2label`. DETR's also names COCO's unused ids, which it never learned."""
    coco = {str(number): name for number, name in coco_categories().items()}
    is_coco = all(common_name(names.get(number, "")) == name for number, name in coco.items())
    if is_coco and len(names) <= COCO_PLACES:
        return tuple(names[number] for number in coco)
    return tuple(names.values())


def _check_hub_name(name: str, setting: str, keywords: tuple[str, ...]) -> None:
    """Refuse what is meant as a path, so that it never leaves the machine."""
    path, repository = Path(name).expanduser(), name.partition("@")[0]
    if path.is_file() or path.suffix.lower() in FILE_SUFFIXES:
        state = "is a file of a kind that it cannot use" if path.is_file() else "names no file"
        results = "a results file in JSON, " if setting.startswith("detect.") else ""
        raise HoipipeError(
            f"{setting}={name} {state}. It takes {results}the folder or hub name of a transformers "
            f"model, or one of {', '.join(keywords)}."
        )
    if "/" not in repository:
        raise HoipipeError(
            f"{setting}={name} is no folder, file or hub name; {suggest(name, keywords)}"
        )
    if repository.count("/") > 1 or name.startswith((".", "/", "~")):
        raise HoipipeError(f"{path}: no such folder; change {setting}")


def pretrained(
    loader: str, name: str, setting: str, keywords: tuple[str, ...], kind: str, download: bool
) -> Network:
    """A transformers model by folder or hub name, whose architecture's name holds `kind`."""
    folder = Path(name).expanduser()
    hub_name = ""
    if not folder.is_dir():
        _check_hub_name(name, setting, keywords)
        otherwise = f"a model's folder or one of {', '.join(keywords)}"
        folder = snapshot(name, setting, otherwise, download)
        hub_name = f"{name.partition('@')[0]}@{folder.name}"
    with reading(folder, "a transformers model"):
        if not is_whole(folder):
            raise HoipipeError(
                f"{setting}={name} lacks one of model.safetensors, {' and '.join(DESCRIPTIONS)}"
            )
        config = json.loads((folder / DESCRIPTIONS[0]).read_bytes())
    found = " ".join(config.get("architectures") or [])
    if found and kind not in found:
        raise HoipipeError(f"{setting}={name} is a {found}, not a {kind} model")
    files = (*(folder / n for n in DESCRIPTIONS), *sorted(folder.glob("model*.safetensors")))
    files += tuple(folder.glob("processor_config.json"))  # overrides the preprocessor's own file
    needs = ("transformers", "timm") if config.get("use_timm_backbone") else ("transformers",)
    return Network(
        loader,
        (os.path.abspath(folder),),
        files,
        needs=needs,
        categories=_categories(config.get("id2label", {})),
        hub_name=hub_name,
    )
