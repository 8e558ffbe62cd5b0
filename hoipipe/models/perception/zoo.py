"""Finding detectron2's configs and weights. Only a download imports detectron2."""

import os
from importlib.util import find_spec
from pathlib import Path

from hoipipe.errors import HoipipeError, reading
from hoipipe.models.perception.network import Network, NotDownloadedError, require
from hoipipe.settings.stages import Detectron2


def _with_bases(config: Path) -> list[Path]:
    """A config file, and those that it extends."""
    import yaml

    with reading(config, "a detectron2 config in YAML"):
        base = yaml.safe_load(config.read_bytes()).get("_BASE_")
    return [config, *(_with_bases(config.parent / os.path.expanduser(base)) if base else [])]


def _zoo_weights(name: str, setting: str, download: bool) -> Path:
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("hoipipe", "detectron2") / f"{name.replace('/', '--')}.pkl"
    if path.exists():
        return path
    if not download:
        raise NotDownloadedError(f"{name} is not downloaded yet; `hoipipe download` fetches it")
    from detectron2.model_zoo import get_checkpoint_url
    from torch.hub import download_url_to_file

    try:
        download_url_to_file(get_checkpoint_url(f"{name}.yaml"), str(path))
    except (OSError, RuntimeError) as error:
        raise HoipipeError(
            f"the weights of {name} cannot be downloaded ({error}). Run `hoipipe download` "
            f"where the model zoo can be reached, or set {setting}_weights to a file."
        ) from None
    return path


def from_zoo(settings: Detectron2, role: str, download: bool) -> Network:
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
    return Network("rcnn:Rcnn", location, (*_with_bases(config), weights))
