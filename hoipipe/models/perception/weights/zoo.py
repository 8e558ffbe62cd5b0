"""Finding detectron2's configs and weights. Only a download imports detectron2."""

import logging
import os
import pickletools
from contextlib import suppress
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hoipipe.data.files import scratch_file, write_whole
from hoipipe.data.published_lists import coco_categories
from hoipipe.errors import HoipipeError, reading
from hoipipe.models.perception.network import Network, require
from hoipipe.models.perception.weights.hub import NotDownloadedError
from hoipipe.settings.stage_settings import Detectron2Settings

log = logging.getLogger(__name__)


def _with_bases(config: Path) -> dict[Path, dict[str, Any]]:
    """A config file and those that it extends, each with its own entries."""
    import yaml

    with reading(config, "a detectron2 config in YAML"):
        entries = yaml.safe_load(config.read_bytes())
        base = entries.get("_BASE_")
    return {config: entries} | (
        _with_bases(config.parent / os.path.expanduser(base)) if base else {}
    )


def _categories(configs: list[dict[str, Any]]) -> tuple[str, ...]:
    """A detector's names, if its configs list them or name COCO as their dataset."""
    for entries in configs:
        if "CLASS_NAMES" in entries:
            return tuple(map(str, entries["CLASS_NAMES"]))
    datasets = [entries.get("DATASETS", {}).get("TRAIN") for entries in configs]
    first = str(next(filter(None, datasets), "")).lstrip("([\"'")
    return tuple(coco_categories().values()) if first.startswith("coco_20") else ()


def _is_whole_pickle(path: Path) -> bool:
    """Whether the file holds a pickle up to its end mark. Nothing in it is run."""
    try:
        with path.open("rb") as file:
            return any(code.name == "STOP" for code, _, _ in pickletools.genops(file))
    except (ValueError, FileNotFoundError):
        return False


def _is_downloaded(path: Path) -> bool:
    """Whether the weights are here and whole. A note beside them keeps the size that was checked."""
    if not path.exists():
        return False
    note, size = path.with_suffix(".size"), str(path.stat().st_size)
    if note.exists() and note.read_text() == size:
        return True
    if not _is_whole_pickle(path):
        return False
    with suppress(HoipipeError):  # a read-only folder is only slower
        write_whole(note, size)
    return True


def _zoo_weights(name: str, setting: str, download: bool) -> Path:
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("hoipipe", "detectron2") / f"{name.replace('/', '--')}.pkl"
    if _is_downloaded(path):
        return path
    if not download:
        raise NotDownloadedError(f"{name} is not downloaded yet; `hoipipe download` fetches it")
    from detectron2.model_zoo import get_checkpoint_url
    from torch.hub import download_url_to_file

    log.info("downloading %s", name)
    with scratch_file(path.parent) as scratch:
        try:
            download_url_to_file(get_checkpoint_url(f"{name}.yaml"), str(scratch))
            if not _is_whole_pickle(scratch):
                raise OSError("the download was cut off")
        except (OSError, RuntimeError, HTTPException) as error:
            raise HoipipeError(
                f"the weights of {name} cannot be downloaded ({error}). Run `hoipipe download` "
                f"where the model zoo can be reached, or set {setting}_weights to a file."
            ) from None
        return scratch.replace(path)


def from_zoo(settings: Detectron2Settings, role: str, download: bool) -> Network:
    """`role` is `detector` or `poser`."""
    require("detectron2")
    setting, name = f"detectron2.{role}", getattr(settings, role)
    config, given = Path(name).expanduser(), getattr(settings, f"{role}_weights")
    if not config.is_file():
        name, spec = name.removesuffix(".yaml"), find_spec("detectron2")
        config = (
            Path((spec and spec.origin) or "").parent / "model_zoo" / "configs" / f"{name}.yaml"
        )
        if not config.is_file():
            raise HoipipeError(f"{setting}={name} is neither a file nor a name in the model zoo")
    elif not given:
        raise HoipipeError(f"{setting} is a file, so {setting}_weights must name its weights")
    weights = Path(given).expanduser() if given else _zoo_weights(name, setting, download)
    if not weights.is_file():
        raise HoipipeError(f"{weights}: no such file; change {setting}_weights")
    location = (os.path.abspath(config), os.path.abspath(weights))
    configs = _with_bases(config)
    categories = _categories(list(configs.values()))
    return Network("rcnn:Rcnn", location, (*configs, weights), categories=categories)
