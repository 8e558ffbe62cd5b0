"""Models on the Hugging Face hub, by `name` or `name@revision`."""

import json
import logging
import shlex
from pathlib import Path

from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.network import NotDownloadedError
from hoipipe.settings.head_settings import SIGLIP

DESCRIPTIONS = ("config.json", "preprocessor_config.json")
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
TOKENIZER_FILES += ["vocab.json", "merges.txt", "added_tokens.json"]
DETR = "facebook/detr-resnet-50"
# The commits that the default models' names stand for, wherever their `main` branches move.
PINNED = {
    DETR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    SIGLIP: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "usyd-community/vitpose-base-simple": "a93ac0c67e0b7e2c55287d21d4c460c8f3c54d45",
}
TEXT_MODEL = "text.model"
ALL_AT_ONCE = (
    "`hoipipe download --predict` fetches all that `predict` needs, and `hoipipe download` with a "
    "run's --model, or its --dataset, --recipe and --set, all that it needs."
)
log = logging.getLogger(__name__)


def is_whole(folder: Path) -> bool:
    """Whether a folder holds a transformers model's descriptions and all of its weights."""
    index = folder / "model.safetensors.index.json"
    weights = ["model.safetensors"]
    if index.exists():
        weights = list(json.loads(index.read_bytes())["weight_map"].values()) or weights
    return all((folder / name).is_file() for name in (*DESCRIPTIONS, *weights))


def with_commit(name: str) -> str:
    """A default model's name as `name@commit`. Any other name stays as it is."""
    return f"{name}@{PINNED[name]}" if name in PINNED else name


def _other_snapshots(repository: str) -> str:
    """A sentence that offers the model's whole snapshots on this machine, if there are any."""
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    names = [f"{repository}@{path.name}" for path in sorted(home.glob("*")) if is_whole(path)]
    return f" This machine has {listing(names, 3)}." if names else ""


def _download_command(setting: str, name: str) -> str:
    """The command that fetches this model for this setting, whichever run lacked it."""
    if setting == TEXT_MODEL:
        other_model = f" --set train.head=text --set {setting}={shlex.quote(name)}"
        is_default = with_commit(name) == with_commit(SIGLIP)
        return "hoipipe download --text" + ("" if is_default else other_model)
    if setting.startswith("features."):
        setting = "extract.backbone"
    return f"hoipipe download --set {setting}={shlex.quote(name)}"


def _not_downloaded(what: str, setting: str, name: str) -> NotDownloadedError:
    return NotDownloadedError(
        f"{what} is not downloaded yet; `{_download_command(setting, name)}` fetches it"
    )


def snapshot(name: str, setting: str, otherwise: str, download: bool) -> Path:
    """The model's folder, which is named by its commit. A whole one here needs no network."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    repository, _, revision = with_commit(name).partition("@")
    try:
        config = try_to_load_from_cache(repository, DESCRIPTIONS[0], revision=revision or None)
        if isinstance(config, str) and is_whole(Path(config).parent):
            return Path(config).parent
        if download:
            log.info("downloading %s", name)
            patterns = [*DESCRIPTIONS, "model*.safetensors", "model.safetensors.index.json"]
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
    """Make sure that a model's folder has its tokenizer, which is fetched if the model was."""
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
