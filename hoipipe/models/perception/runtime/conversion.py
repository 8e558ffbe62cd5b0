"""From a torch module to an OpenVINO model, which is made once and kept beside the hub's cache."""

import hashlib
import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hoipipe.data.files import checksum, write_whole
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.runtime.compiled_network import (
    CompiledNetwork,
    import_openvino,
    openvino_core,
)

FLOAT_TOLERANCE = 1e-3  # of an output's norm: how far a converted network may lie from torch's
SUFFIXES = (".xml", ".bin")  # of the graph and the weights
RESIZING_MODE = "coordinate_transformation_mode"
log = logging.getLogger(__name__)


class ConversionError(Exception):
    """A network cannot run through OpenVINO. The message is the cause."""


def noise_images(shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    """A seeded input (1, 3, H, W) of each height and width."""
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(1, 3, *shape, generator=generator) for shape in shapes]


def _traced(module: nn.Module, examples: Sequence[Tensor]) -> Any:
    """The module as an OpenVINO model, whose input is free along the axes where the examples differ."""
    openvino = import_openvino()
    # `convert_model` does the same, but reports home if the caller imported OpenVINO before us.
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder
    from openvino.passes import ConstantFolding, Manager

    trace: Any = torch.jit.trace
    script = trace(module, examples[0], check_trace=False)
    frontend = FrontEndManager().load_by_framework("pytorch")
    decoder = TorchScriptPythonDecoder(script, example_input=examples[:1], shared_memory=False)
    model = frontend.convert(frontend.load(decoder))
    axes = zip(*(example.shape for example in examples), strict=True)
    shape = [lengths[0] if len(set(lengths)) == 1 else -1 for lengths in axes]
    (pixels,) = model.get_parameters()
    pixels.set_partial_shape(openvino.PartialShape(shape))
    pixels.set_element_type(openvino.Type.f32)
    model.validate_nodes_and_infer_types()
    for operation in model.get_ops():
        if operation.get_type_name() != "Interpolate":
            continue
        # Resizing to a single row, this mode takes the first row, where torch takes the middle.
        if operation.get_attributes()[RESIZING_MODE] == "pytorch_half_pixel":
            operation.set_attribute(RESIZING_MODE, "half_pixel")
    # Only a rounding whose range is a plain constant is turned into integer arithmetic.
    passes = Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(model)
    return model


@torch.no_grad()
def convert(module: nn.Module, examples: Sequence[Tensor], exact: bool) -> CompiledNetwork:
    """The module, traced on the first example and tried on the last. If `exact`, it must match torch."""
    try:
        with warnings.catch_warnings(action="ignore"):
            network = CompiledNetwork(_traced(module, examples))
        outputs = list(zip(network(examples[-1]), module(examples[-1]), strict=True))
    except Exception as error:  # the tracer and OpenVINO raise many types
        cause = " ".join(str(error).split())
        raise ConversionError(f"it does not convert ({cause:.300})") from error
    for ours, theirs in outputs:
        sound = ours.shape == theirs.shape and ours.isfinite().all()
        if not sound or (exact and (ours - theirs).norm() > FLOAT_TOLERANCE * theirs.norm()):
            raise ConversionError("once converted, it gives other results")
    return network


def _checksums(stem: Path) -> str:
    return " ".join(checksum(stem.with_suffix(suffix)) for suffix in SUFFIXES)


def _is_kept(stem: Path) -> bool:
    try:
        return stem.with_suffix(".sha256").read_bytes() == _checksums(stem).encode()
    except OSError:
        return False


def _keep(model: Any, stem: Path) -> None:
    """Store a model. Its checksums come last, so that no reader takes one that is half written."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=stem.parent) as scratch:
        written = Path(scratch, stem.name)
        import_openvino().save_model(model, written.with_suffix(".xml"), compress_to_fp16=False)
        checksums = _checksums(written)
        for suffix in SUFFIXES:
            written.with_suffix(suffix).replace(stem.with_suffix(suffix))
    write_whole(stem.with_suffix(".sha256"), checksums)


def converted_once(identity: Sequence[Any], make: Callable[[], CompiledNetwork]) -> CompiledNetwork:
    """The network that is kept for this `identity`, which is JSON values; or else a new one."""
    from huggingface_hub import constants

    openvino = import_openvino()
    key = hashlib.sha256(json.dumps([openvino.__version__, *identity]).encode()).hexdigest()
    stem = Path(constants.HF_ASSETS_CACHE, "hoipipe", "openvino", key[:20])
    if not _is_kept(stem):
        network = make()
        try:
            _keep(network.model, stem)
        except (OSError, RuntimeError, HoipipeError):
            log.warning("%s cannot be written, so each run converts its networks anew", stem.parent)
            return network
    # A new one is read back too: in int8 it would round otherwise than every later run's.
    return CompiledNetwork(openvino_core().read_model(stem.with_suffix(".xml")))
