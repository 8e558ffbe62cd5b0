"""A DETR from a checkpoint in its authors' format, as UPT's and PViC's fine-tuned ones are.

The checkpoint is rewritten in the layout of the hub's `facebook/detr-resnet-50`, and then loaded.
"""

import argparse
import json
import pickle
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from hoipipe.data.benchmarks import coco_categories
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.networks.detr import TransformersDetector
from hoipipe.models.perception.network import NetworkConfig

RENAMED = {  # applied in order
    r"^backbone\.0\.body\.": "model.backbone.conv_encoder.model.",
    r"^input_proj\.": "model.input_projection.",
    r"^query_embed\.": "model.query_position_embeddings.",
    r"^class_embed\.": "class_labels_classifier.",
    r"^bbox_embed\.": "bbox_predictor.",
    r"^transformer\.decoder\.norm\.": "model.decoder.layernorm.",
    r"^transformer\.": "model.",
    r"\.multihead_attn\.": ".encoder_attn.",
    r"\.linear(\d)\.": r".fc\1.",
    r"\.norm1\.": ".self_attn_layer_norm.",
    r"(decoder\.layers\.\d+)\.norm2\.": r"\1.encoder_attn_layer_norm.",
    r"\.norm[23]\.": ".final_layer_norm.",
}
NEEDED = (
    "backbone.0.body.conv1.weight",
    "input_proj.weight",
    "query_embed.weight",
    "class_embed.weight",
    "transformer.encoder.layers.0.linear1.weight",
    "transformer.decoder.layers.0.multihead_attn.in_proj_weight",
)
# Pre-norm layers and learned positions, which transformers' DETR would pass over in silence.
UNSUPPORTED = ("transformer.encoder.norm.", "backbone.1.")
RESNETS = {6: "resnet50", 23: "resnet101"}  # by the blocks of their third stage


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a checkpoint's weights. torch's restricted unpickler builds only tensors and plain values."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise HoipipeError(
            f"{path}: holds more than tensors and plain values, or is no checkpoint. Loading it could "
            "run code; save its weights alone."
        ) from None
    except (RuntimeError, EOFError, OSError) as error:
        raise HoipipeError(f"{path}: is cut off or damaged: {error}".partition(". ")[0]) from None
    if not isinstance(stored, dict):
        stored = {}
    for key in ("model_state_dict", "model"):
        if isinstance(stored.get(key), dict):
            stored = stored[key]
    # A whole UPT or PViC has the detector as a part.
    tensors = {
        re.sub(r"^(module\.)?(detector\.)?", "", name): value for name, value in stored.items()
    }
    if missing := [name for name in NEEDED if name not in tensors]:
        raise HoipipeError(
            f"{path}: is not a checkpoint of the original DETR; it lacks {listing(missing, 2)}. For "
            "detectron2's weights, set detect.boxes=detectron2 and detectron2.detector_weights."
        )
    if unsupported := [name for name in tensors if name.startswith(UNSUPPORTED)]:
        raise HoipipeError(
            f"{path}: is a variant of DETR that is not read, as it has {unsupported[0]}"
        )
    return tensors


def _names(path: Path, outputs: int) -> list[str]:
    """Return the category name of each output but the last, which is "no object"."""
    coco = coco_categories()
    if outputs == len(coco) + 1:
        return list(coco.values())
    if outputs == max(coco) + 2:
        return [coco.get(number, "") for number in range(outputs - 1)]
    raise HoipipeError(
        f"{path}: has {outputs - 1} classes, which are neither COCO's 80 in order nor its 91 ids. "
        "For other classes, give its detections as a results file."
    )


def _description(path: Path, tensors: dict[str, Tensor], dilated: bool) -> dict[str, Any]:
    """Infer the model's `config.json` from the shapes of its weights."""

    def count(prefix: str) -> int:
        inside = (name.removeprefix(prefix) for name in tensors if name.startswith(prefix))
        return len({name.partition(".")[0] for name in inside})

    blocks = count("backbone.0.body.layer3.")
    if blocks not in RESNETS:
        raise HoipipeError(f"{path}: its backbone is neither ResNet-50 nor ResNet-101")
    queries, width = tensors["query_embed.weight"].shape
    hidden = len(tensors["transformer.encoder.layers.0.linear1.weight"])
    return {
        "model_type": "detr",
        "backbone": RESNETS[blocks],
        "use_pretrained_backbone": False,
        "dilation": dilated,
        "d_model": width,
        "num_queries": queries,
        "encoder_layers": count("transformer.encoder.layers."),
        "decoder_layers": count("transformer.decoder.layers."),
        "encoder_ffn_dim": hidden,
        "decoder_ffn_dim": hidden,
        "id2label": dict(enumerate(_names(path, len(tensors["class_embed.weight"])))),
    }


def _renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the weights as on the hub, and split each attention's joint projection into q, k and v."""
    renamed: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        for pattern, replacement in RENAMED.items():
            name = re.sub(pattern, replacement, name)
        attention, is_joint, kind = name.partition("in_proj_")
        if is_joint:
            parts = zip("qkv", tensor.chunk(3), strict=True)
            renamed |= {f"{attention}{role}_proj.{kind}": part.clone() for role, part in parts}
        elif isinstance(tensor, Tensor):
            renamed[name] = tensor.contiguous()
    return renamed


class CheckpointDetector(TransformersDetector):
    """A DETR from an original checkpoint. It gets eight attention heads, as all published ones have."""

    def __init__(self, file: str, config: NetworkConfig, device: str) -> None:
        tensors = _read_tensors(Path(file))
        description = _description(Path(file), tensors, bool(config.dilated))
        with tempfile.TemporaryDirectory(prefix="hoipipe-") as folder:
            Path(folder, "config.json").write_text(json.dumps(description))
            save_file(_renamed(tensors), Path(folder, "model.safetensors"), {"format": "pt"})
            transformers.DetrImageProcessor().save_pretrained(folder)
            try:
                super().__init__(folder, config, device)
            except HoipipeError as error:
                raise HoipipeError(str(error).replace(folder, file)) from error
        self.remark = self.remark.replace(folder, file)
