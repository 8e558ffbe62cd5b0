"""Finding a pretrained network's files without importing torch, and loading it once per process."""

import json
import logging
import os
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hoipipe.errors import HoipipeError, reading, suggest

PACKAGE = "hoipipe.models.perception"
DESCRIPTIONS = ("config.json", "preprocessor_config.json")
log = logging.getLogger(__name__)


class NotDownloadedError(HoipipeError):
    """Raised in place of a download, for commands that only look."""


@dataclass(frozen=True)
class Network:
    """`loader(location, device, precision)` builds it. `files` are what its output depends on."""

    loader: str
    location: tuple[str, ...]
    files: tuple[Path, ...]
    precision: str = "float32"
    needs: tuple[str, ...] = ()  # packages
    categories: tuple[str, ...] = ()  # empty if not known before it is loaded

    def check(self) -> None:
        for package in self.needs:
            require(package)

    @lru_cache(maxsize=1)  # noqa: B019 - keeping the last network is the point
    def load(self, device: str) -> Any:
        try:
            return resolve_name(f"{PACKAGE}.{self.loader}")(*self.location, device, self.precision)
        except HoipipeError:
            raise
        except Exception as error:  # each library has error types of its own
            raise HoipipeError(
                f"{' with '.join(self.location)}: cannot be loaded: {error}"
            ) from error


def require(package: str) -> None:
    if not find_spec(package):
        remedy = f"run `pip install {package}`"
        if package == "detectron2":
            remedy = "run `make setup-detectron2`, then add VENV=.venv-detectron2 to make commands"
        raise HoipipeError(f"the package {package} is not installed; {remedy}")


def _is_whole(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else []
    return all((folder / n).is_file() for n in (*DESCRIPTIONS, *(weights or ["model.safetensors"])))


def _from_hub(name: str, setting: str, otherwise: str, download: bool) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, DESCRIPTIONS[0])
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        if download:
            log.info("downloading %s", name)
            patterns = [*DESCRIPTIONS, "model*.safetensors", "model.safetensors.index.json"]
            return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the hub's client passes on those of its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise HoipipeError(
            f"{setting}: {name} is no folder here, and cannot be downloaded ({cause}). Run "
            f"`hoipipe download` where the hub can be reached, or set {setting} to {otherwise}."
        ) from None
    raise NotDownloadedError(f"{name} is not downloaded yet; `hoipipe download` fetches it")


def pretrained(
    loader: str, name: str, setting: str, keywords: tuple[str, ...], kind: str, download: bool
) -> Network:
    """A transformers model by folder or hub name, whose architecture's name holds `kind`."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if "/" not in name:
            raise HoipipeError(
                f"{setting}={name} is no folder, file or hub name; {suggest(name, keywords)}"
            )
        if name.count("/") > 1 or name.startswith((".", "/", "~")):
            raise HoipipeError(f"{folder}: no such folder; change {setting}")
        otherwise = f"a model's folder or one of {', '.join(keywords)}"
        folder = _from_hub(name, setting, otherwise, download)
    with reading(folder, "a transformers model"):
        if not _is_whole(folder):
            raise HoipipeError(
                f"{setting}={name} lacks one of model.safetensors, {' and '.join(DESCRIPTIONS)}"
            )
        config = json.loads((folder / DESCRIPTIONS[0]).read_bytes())
    found = " ".join(config.get("architectures") or [])
    if found and kind not in found:
        raise HoipipeError(f"{setting}={name} is a {found}, not a {kind} model")
    files = (*(folder / n for n in DESCRIPTIONS), *sorted(folder.glob("model*.safetensors")))
    needs = ("transformers", "timm") if config.get("use_timm_backbone") else ("transformers",)
    return Network(
        loader,
        (os.path.abspath(folder),),
        files,
        needs=needs,
        categories=tuple(config.get("id2label", {}).values()),
    )
