"""Finding detectron2's configs and weights. Only a download imports detectron2."""

import logging
import os
import pickletools
from contextlib import suppress
from functools import reduce
from http.client import HTTPException
from importlib.util import find_spec
from operator import getitem
from pathlib import Path
from typing import Any

from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.files import scratch_folder, write_whole, writing
from hoipipe.errors import HoipipeError, reading
from hoipipe.models.perception.network import NotDownloadedError, Weights, require
from hoipipe.settings.stage_settings import Detectron2Settings

FPN_STRIDE = 4  # of its finest level
FPN_CHANNELS = 256
ARCHITECTURES = ("GeneralizedRCNN", "PanopticFPN")
ROI_HEADS = ("StandardROIHeads", "CascadeROIHeads")
USED_BY = {"detectron2.detector": "detect.boxes", "detectron2.poser": "detect.keypoints"}
log = logging.getLogger(__name__)


def _with_bases(config: Path) -> dict[Path, dict[str, Any]]:
    """Read a config file and the files that it extends, in that order, and return each one's entries."""
    import yaml

    with reading(config, "a detectron2 config in YAML"):
        # All as text: some of the zoo's configs hold Python, which a safe loader would stop at.
        entries = yaml.load(config.read_bytes(), yaml.BaseLoader)
        base = entries.get("_BASE_")
    if not base:
        return {config: entries}
    return {config: entries} | _with_bases(config.parent / os.path.expanduser(base))


def _categories(configs: list[dict[str, Any]]) -> tuple[str, ...]:
    """Return a detector's category names, if its configs list them or name COCO as their dataset."""
    for entries in configs:
        if "CLASS_NAMES" in entries:
            return tuple(map(str, entries["CLASS_NAMES"]))
    datasets = [entries.get("DATASETS", {}).get("TRAIN") for entries in configs]
    first = str(next(filter(None, datasets), "")).lstrip("([\"'")
    return tuple(coco_categories().values()) if first.startswith("coco_20") else ()


def _stated(configs: list[dict[str, Any]], *path: str) -> Any:
    """Return the entry at `path` from the first config that has it, or None."""
    for entries in configs:
        with suppress(KeyError):
            return reduce(getitem, path, entries)
    return None


def _require_rcnn(configs: list[dict[str, Any]], named: str) -> None:
    """Raise if the model lacks the modules that hoipipe calls, as RetinaNet and a C4 R-CNN do."""
    architecture = _stated(configs, "MODEL", "META_ARCHITECTURE") or "GeneralizedRCNN"
    heads = _stated(configs, "MODEL", "ROI_HEADS", "NAME") or "Res5ROIHeads"
    proposals = _stated(configs, "MODEL", "PROPOSAL_GENERATOR", "NAME") or "RPN"
    for module, known in ((architecture, ARCHITECTURES), (heads, ROI_HEADS), (proposals, ("RPN",))):
        if module not in known:
            raise HoipipeError(
                f"{named} is no FPN R-CNN: it has {module}. Choose a Faster, Mask, Keypoint or "
                "Cascade R-CNN with FPN in its name."
            )


def _is_whole_pickle(path: Path) -> bool:
    """Return whether the file holds a pickle up to its end mark. Nothing in it is executed."""
    try:
        with path.open("rb") as file:
            return any(code.name == "STOP" for code, _, _ in pickletools.genops(file))
    except (ValueError, FileNotFoundError):
        return False


def _is_downloaded(path: Path) -> bool:
    """Return whether the weights are complete. A `.size` file beside them saves checking again."""
    if not path.exists():
        return False
    note = path.with_suffix(".size")
    size = str(path.stat().st_size)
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
    command = f"hoipipe download --set {USED_BY[setting]}=detectron2 --set {setting}={name}"
    if not download:
        raise NotDownloadedError(f"{name} is not downloaded yet; `{command}` fetches it")
    from detectron2.model_zoo import get_checkpoint_url
    from torch.hub import download_url_to_file

    log.info("downloading %s", name)
    with writing(path.parent), scratch_folder(path.parent) as folder:
        scratch = folder / path.name
        try:
            download_url_to_file(get_checkpoint_url(f"{name}.yaml"), str(scratch))
            if not _is_whole_pickle(scratch):
                raise OSError("the download was cut off")
        except (OSError, RuntimeError, HTTPException) as error:
            raise HoipipeError(
                f"the weights of {name} cannot be downloaded ({error}). Run `{command}` "
                f"where the model zoo can be reached, or set {setting}_weights to a file."
            ) from None
        return scratch.replace(path)


def _zoo_config(name: str) -> Path:
    """Return the path of a zoo model's config, without importing detectron2."""
    package = find_spec("detectron2")
    assert package and package.origin
    return Path(package.origin).parent / "model_zoo" / "configs" / f"{name}.yaml"


def find_detectron2_weights(settings: Detectron2Settings, model: str, download: bool) -> Weights:
    """Find the config and weights of `model`, which is `detector` or `poser`."""
    require("detectron2")
    setting = f"detectron2.{model}"
    name = getattr(settings, model)
    given_weights = getattr(settings, f"{model}_weights")
    config = Path(name).expanduser()
    if not config.is_file():
        name = name.removesuffix(".yaml")
        config = _zoo_config(name)
        if not config.is_file():
            raise HoipipeError(f"{setting}={name} is neither a file nor a name in the model zoo")
    elif not given_weights:
        raise HoipipeError(f"{setting} is a file, so {setting}_weights must name its weights")
    configs = _with_bases(config)
    entries = list(configs.values())
    _require_rcnn(entries, f"{setting}={name}")
    if given_weights:
        weights = Path(given_weights).expanduser()
    else:
        weights = _zoo_weights(name, setting, download)
    if not weights.is_file():
        raise HoipipeError(f"{weights}: no such file; change {setting}_weights")
    return Weights(
        location=(os.path.abspath(config), os.path.abspath(weights)),
        files=(*configs, weights),
        categories=_categories(entries),
        stride=FPN_STRIDE,
        channels=int(_stated(entries, "MODEL", "FPN", "OUT_CHANNELS") or FPN_CHANNELS),
    )
