"""Finding a transformers model's weights, in a folder or on the Hugging Face hub, or a DETR checkpoint.

A hub model is named `name` or `name@revision`.
"""

import json
import logging
import os
import shlex
from pathlib import Path
from typing import Any

from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.vocabulary import common_name
from hoipipe.errors import HoipipeError, listing, reading, suggest
from hoipipe.models.perception.network import NotDownloadedError, Weights
from hoipipe.settings.networks import (
    DETR,
    NETWORKS,
    SIGLIP,
    TEXT_MODEL,
    built_in_words,
    table_setting,
)
from hoipipe.settings.plugin_settings import role_of, unknown_word

CONFIG_FILES = ("config.json", "preprocessor_config.json")
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
TOKENIZER_FILES += ["vocab.json", "merges.txt", "added_tokens.json"]
# The commits that the default models' names stand for, wherever their `main` branches move.
PINNED = {
    DETR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    SIGLIP: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "usyd-community/vitpose-base-simple": "a93ac0c67e0b7e2c55287d21d4c460c8f3c54d45",
}
ALL_AT_ONCE = (
    "`hoipipe download --predict` fetches all that `predict` needs, and `hoipipe download` with a "
    "run's --model, or its --dataset, --recipe and --set, all that it needs."
)
# A name that ends in one of these is a mistaken path, and is not sent to the hub.
FILE_SUFFIXES = {".pth", ".pt", ".pkl", ".ckpt", ".bin", ".safetensors", ".onnx", ".yaml", ".csv"}
FILE_SUFFIXES |= {".txt", ".jsonl", ".parquet", ".mat"}
COCO_PLACES = 92  # COCO's ids, with 0 and the unused ones
CONVOLUTION_STRIDE = 32
log = logging.getLogger(__name__)


def is_whole(folder: Path) -> bool:
    """Return whether a folder holds a transformers model's configs and all of its weights."""
    index = folder / "model.safetensors.index.json"
    weights = ["model.safetensors"]
    if index.exists():
        weights = list(json.loads(index.read_bytes())["weight_map"].values()) or weights
    return all((folder / name).is_file() for name in (*CONFIG_FILES, *weights))


def with_commit(name: str) -> str:
    """Return a default model's name as `name@commit`, and any other name unchanged."""
    return f"{name}@{PINNED[name]}" if name in PINNED else name


def _other_snapshots(repository: str) -> str:
    """Return a sentence that lists the model's complete snapshots on this machine, or "" for none."""
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    names = [f"{repository}@{path.name}" for path in sorted(home.glob("*")) if is_whole(path)]
    return f" This machine has {listing(names, 3)}." if names else ""


def _download_command(setting: str, name: str) -> str:
    """Return the command that downloads the model `name` for a setting."""
    if setting == TEXT_MODEL:
        other_model = f" --set train.head=text --set {setting}={shlex.quote(name)}"
        is_default = with_commit(name) == with_commit(SIGLIP)
        return "hoipipe download --text" + ("" if is_default else other_model)
    return f"hoipipe download --set {table_setting(setting)}={shlex.quote(name)}"


def _not_downloaded(what: str, setting: str, name: str) -> NotDownloadedError:
    return NotDownloadedError(
        f"{what} is not downloaded yet; `{_download_command(setting, name)}` fetches it"
    )


def snapshot(name: str, setting: str, otherwise: str, download: bool) -> Path:
    """Return a hub model's local folder, which is named by its commit. Download only if incomplete.

    `otherwise` says what else the setting takes, for the error message.
    """
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    repository, _, revision = with_commit(name).partition("@")
    try:
        config = try_to_load_from_cache(repository, CONFIG_FILES[0], revision=revision or None)
        if isinstance(config, str) and is_whole(Path(config).parent):
            return Path(config).parent
        if download:
            log.info("downloading %s", name)
            patterns = [*CONFIG_FILES, "model*.safetensors", "model.safetensors.index.json"]
            return Path(
                snapshot_download(repository, revision=revision or None, allow_patterns=patterns)
            )
    except Exception as error:  # the hub's client passes on those of its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise HoipipeError(
            f"{setting}: {name} is no folder here, and cannot be downloaded ({cause}). Run "
            f"`{_download_command(setting, name)}` where the hub can be reached, or set {setting} to "
            f"{otherwise}.{_other_snapshots(repository)} {ALL_AT_ONCE}"
        ) from None
    raise _not_downloaded(name, setting, name)


def tokenizer_beside(
    folder: Path, hub_name: str, setting: str = TEXT_MODEL, download: bool = True
) -> None:
    """Ensure that a model's folder has its tokenizer. Download that if the model came from the hub."""
    from huggingface_hub import snapshot_download

    present = {name for name in TOKENIZER_FILES if (folder / name).is_file()}
    has_vocabulary = "tokenizer.json" in present or {"vocab.json", "merges.txt"} <= present
    if has_vocabulary and "tokenizer_config.json" in present:
        return
    if not hub_name:
        raise HoipipeError(f"{folder}: lacks one of tokenizer.json and tokenizer_config.json")
    if not download:
        raise _not_downloaded(f"the tokenizer of {hub_name}", setting, hub_name)
    repository, _, revision = with_commit(hub_name).partition("@")
    try:
        snapshot_download(repository, revision=revision or None, allow_patterns=TOKENIZER_FILES)
    except Exception as error:  # as in `snapshot`
        cause = str(error).strip().partition("\n")[0]
        raise HoipipeError(
            f"the tokenizer of {hub_name} cannot be downloaded ({cause}). Run "
            f"`{_download_command(setting, hub_name)}` where the hub can be reached."
        ) from None


def backbone_stride(config: dict[str, Any]) -> int:
    """Return the stride of a model's last feature map. A hierarchical model counts as convolutional."""
    config = config.get("vision_config") or config
    patch = config.get("patch_size")
    if isinstance(patch, int) and "depths" not in config:
        return patch
    return CONVOLUTION_STRIDE


def _channels(config: dict[str, Any]) -> int | None:
    """Return the number of channels in a model's last feature map, if its config says."""
    config = config.get("vision_config") or config
    widths = config.get("hidden_sizes") or [config.get("hidden_size")]
    return widths[-1]


def _categories(names: dict[str, str]) -> tuple[str, ...]:
    """Return the names in a config's `id2label`, without the unused COCO ids that DETR's also lists."""
    coco = {str(number): name for number, name in coco_categories().items()}
    is_coco = all(common_name(names.get(number, "")) == name for number, name in coco.items())
    if is_coco and len(names) <= COCO_PLACES:
        return tuple(names[number] for number in coco)
    return tuple(names.values())


def model_files(folder: Path) -> tuple[Path, ...]:
    """Return the files in a model's folder that its output depends on."""
    files = [folder / name for name in CONFIG_FILES]
    files += sorted(folder.glob("model*.safetensors"))
    files += folder.glob("processor_config.json")  # overrides the preprocessor's own file
    return tuple(files)


def _check_hub_name(name: str, setting: str, keywords: list[str]) -> None:
    """Raise if `name` looks like a path or a misspelt keyword, so that it is never sent to the hub."""
    path = Path(name).expanduser()
    repository = name.partition("@")[0]
    if path.is_file() or path.suffix.lower() in FILE_SUFFIXES:
        state = "is a file of a kind that it cannot use" if path.is_file() else "names no file"
        results = "a results file, " if setting.startswith("detect.") else ""
        raise HoipipeError(
            f"{setting}={name} {state}. It takes {results}the folder or hub name of a transformers "
            f"model, or one of {', '.join(keywords)}."
        )
    if "/" not in repository:
        role = role_of(setting)
        advice = unknown_word(name, role, keywords) if role else suggest(name, keywords)
        raise HoipipeError(f"{setting}={name} is no folder, file or hub name; {advice}")
    if repository.count("/") > 1 or name.startswith((".", "/", "~")):
        raise HoipipeError(f"{path}: no such folder; change {setting}")


def find_transformers_weights(
    name: str, setting: str, architecture: str, download: bool
) -> Weights:
    """Find a model by its folder or hub name. The name of its architecture must contain `architecture`.

    `setting` is the one that gave the name, for messages.
    """
    folder = Path(name).expanduser()
    hub_name = ""
    if not folder.is_dir():
        keywords = built_in_words(setting)
        _check_hub_name(name, setting, keywords)
        otherwise = f"a model's folder or one of {', '.join(keywords)}"
        folder = snapshot(name, setting, otherwise, download)
        hub_name = f"{name.partition('@')[0]}@{folder.name}"
    with reading(folder, "a transformers model"):
        if not is_whole(folder):
            raise HoipipeError(
                f"{setting}={name} lacks one of model.safetensors, {' and '.join(CONFIG_FILES)}"
            )
        config = json.loads((folder / CONFIG_FILES[0]).read_bytes())
    stated = " ".join(config.get("architectures") or [])
    if stated and architecture not in stated:
        raise HoipipeError(f"{setting}={name} is a {stated}, not a {architecture} model")
    files = model_files(folder)
    types = NETWORKS[table_setting(setting)].values()
    if any(entry.prompted and config.get("model_type") in entry.model_types for entry in types):
        tokenizer_beside(folder, hub_name, setting, download)
        files += tuple(folder / name for name in TOKENIZER_FILES if (folder / name).is_file())
    return Weights(
        location=(os.path.abspath(folder),),
        files=files,
        packages=("transformers", "timm") if config.get("use_timm_backbone") else ("transformers",),
        categories=_categories(config.get("id2label", {})),
        stride=backbone_stride(config),
        channels=_channels(config),
        model_type=config.get("model_type", ""),
        hub_name=hub_name,
    )


def find_detr_checkpoint(name: str, setting: str) -> Weights:
    """Find a `.pth` file of a DETR in its authors' format."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if not path.is_file():
        raise HoipipeError(f"{setting}={name} names no file")
    return Weights(
        location=(str(path),),
        files=(path,),
        packages=("transformers", "timm"),
        categories=tuple(coco_categories().values()),
    )
