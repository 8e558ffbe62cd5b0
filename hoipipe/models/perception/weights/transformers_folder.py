"""The weights of a transformers model, from a folder or the hub."""

import json
import os
from pathlib import Path
from typing import Any

from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.vocabulary import common_name
from hoipipe.errors import HoipipeError, reading, suggest
from hoipipe.models.perception.network import Weights
from hoipipe.models.perception.weights.hub import (
    DESCRIPTIONS,
    TOKENIZER_FILES,
    is_whole,
    snapshot,
    tokenizer_beside,
)
from hoipipe.settings.own_parts import role_of, unknown_word

# A name that ends in one of these is a mistaken path, and is not sent to the hub.
FILE_SUFFIXES = {".pth", ".pt", ".pkl", ".ckpt", ".bin", ".safetensors", ".onnx", ".yaml", ".csv"}
FILE_SUFFIXES |= {".txt", ".jsonl", ".parquet", ".mat"}
OWLV2_TYPE = "owlv2"
COCO_PLACES = 92  # COCO's ids, with 0 and the unused ones
CONVOLUTION_STRIDE = 32


def backbone_stride(config: dict[str, Any]) -> int:
    """The stride of a model's last map, from its config. A network in stages counts as convolutional."""
    config = config.get("vision_config") or config
    patch = config.get("patch_size")
    if isinstance(patch, int) and "depths" not in config:
        return patch
    return CONVOLUTION_STRIDE


def _channels(config: dict[str, Any]) -> int | None:
    """The channels of a model's last map, if its config says."""
    config = config.get("vision_config") or config
    widths = config.get("hidden_sizes") or [config.get("hidden_size")]
    return widths[-1]


def _categories(names: dict[str, str]) -> tuple[str, ...]:
    """From a config's `id2label`. DETR's also names COCO's unused ids, which it never learned."""
    coco = {str(number): name for number, name in coco_categories().items()}
    is_coco = all(common_name(names.get(number, "")) == name for number, name in coco.items())
    if is_coco and len(names) <= COCO_PLACES:
        return tuple(names[number] for number in coco)
    return tuple(names.values())


def model_files(folder: Path) -> tuple[Path, ...]:
    """The files in a model's folder that its output depends on."""
    files = [folder / description for description in DESCRIPTIONS]
    files += sorted(folder.glob("model*.safetensors"))
    files += folder.glob("processor_config.json")  # overrides the preprocessor's own file
    return tuple(files)


def _check_hub_name(name: str, setting: str, keywords: tuple[str, ...]) -> None:
    """Refuse what is meant as a path, so that it never leaves the machine."""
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
    name: str, setting: str, keywords: tuple[str, ...], architecture: str, download: bool
) -> Weights:
    """A model by folder or hub name, whose architecture's name must hold `architecture`.

    Messages name the `setting` that gave it, and the `keywords` that it also takes.
    """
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
    stated = " ".join(config.get("architectures") or [])
    if stated and architecture not in stated:
        raise HoipipeError(f"{setting}={name} is a {stated}, not a {architecture} model")
    files = model_files(folder)
    if config.get("model_type") == OWLV2_TYPE:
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
