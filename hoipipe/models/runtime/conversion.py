"""Conversion of a torch module to an OpenVINO model, which is made once and stored in the hub's cache."""

import hashlib
import json
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import constants
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from hoipipe.data.files import checksum, scratch_folder

FLOAT_TOLERANCE = 1e-3  # of an output's norm: how far a converted network may lie from torch's
SUFFIXES = (".xml", ".bin")  # of the graph and the weights
RESIZING_MODE = "coordinate_transformation_mode"
TELEMETRY = "openvino_telemetry"
KERNELS_KEPT = 256  # of each kind: enough for a few input sizes. The usual 5,000 take gigabytes
# OpenVINO reuses the attention that it made for a single token on other sizes, with wrong results.
# So an input that may be a single token, as none over this many pixels is, is compiled by itself.
ONE_TOKEN_SIDE = 64
log = logging.getLogger(__name__)


@cache
def import_openvino() -> Any:
    """Import OpenVINO with its telemetry package hidden, as the import would otherwise report usage."""
    modules: dict[str, Any] = sys.modules
    imported = modules.get(TELEMETRY)
    modules[TELEMETRY] = None
    try:
        return import_module("openvino")
    finally:
        del modules[TELEMETRY]
        if imported:
            modules[TELEMETRY] = imported


@cache
def openvino_core() -> Any:
    """Return the process's single OpenVINO `Core`.

    Each `Core` gives its thread a signal stack. If those are freed out of order, a signal causes a
    crash.
    """
    return import_openvino().Core()


class CompiledNetwork:
    """An OpenVINO model of one image, called like the torch module that it was made from.

    It uses as many threads as torch does at the time of the call.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._request: Any = None
        self._compiled_for: Hashable = None
        self._lock = threading.Lock()

    def _compile(self, threads: int) -> None:
        properties = {
            "INFERENCE_PRECISION_HINT": "f32",  # some processors would get a half precision
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # every worker would take the first core
            "CPU_RUNTIME_CACHE_CAPACITY": KERNELS_KEPT,
        }
        compiled = openvino_core().compile_model(self.model, "CPU", properties)
        self._request = compiled.create_infer_request()

    def __call__(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs (B, ...) for images (B, 3, H, W), which run one at a time."""
        threads = torch.get_num_threads()
        shape = pixels.shape[2:]
        configuration = (threads, shape if max(shape) <= ONE_TOKEN_SIDE else None)
        with self._lock:
            if configuration != self._compiled_for:
                self._compile(threads)
                self._compiled_for = configuration
            by_image = [
                self._request.infer(image.numpy(), share_inputs=True).to_tuple()
                for image in pixels.contiguous().split(1)
            ]
        outputs = zip(*by_image, strict=True)
        return tuple(torch.from_numpy(np.concatenate(output)) for output in outputs)


class ConversionError(Exception):
    """The error for a network that cannot run through OpenVINO. Its message is the cause."""


def noise_images(shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    """Return a seeded random input (1, 3, H, W) of each height and width."""
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(1, 3, *shape, generator=generator) for shape in shapes]


def _traced(module: nn.Module, examples: Sequence[Tensor]) -> Any:
    """Trace the module to an OpenVINO model, with dynamic input axes where the examples differ."""
    openvino = import_openvino()
    # `convert_model` does the same, but sends telemetry if the caller imported OpenVINO before us.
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


def _in_order_of(expected: Sequence[Tensor], converted: Sequence[Tensor]) -> list[Tensor]:
    """Reorder the Q queries of `converted` outputs (1, Q, ...) to match the nearest `expected` ones."""
    rows = [
        torch.cat([output[0].flatten(1) for output in side], 1) for side in (expected, converted)
    ]
    _, order = linear_sum_assignment(torch.cdist(rows[0].double(), rows[1].double()).numpy())
    return [output[:, order] for output in converted]


def _is_near(converted: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    pairs = zip(converted, expected, strict=True)
    return all((got - want).norm() <= FLOAT_TOLERANCE * want.norm() for got, want in pairs)


@torch.no_grad()
def convert(
    module: nn.Module, examples: Sequence[Tensor], exact: bool, unordered: bool = False
) -> CompiledNetwork:
    """Trace the module on the first example, and test it on the last. If `exact`, it must match torch.

    `unordered` outputs have a row per query, in any order: `topk` may rank near ties either way.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            network = CompiledNetwork(_traced(module, examples))
        converted: Sequence[Tensor] = network(examples[-1])
        expected = module(examples[-1])
    except Exception as error:  # the tracer and OpenVINO raise many types
        cause = " ".join(str(error).split())
        raise ConversionError(f"it does not convert ({cause:.300})") from error
    is_sound = [output.shape for output in converted] == [output.shape for output in expected]
    is_sound &= all(output.isfinite().all() for output in (*converted, *expected))
    if is_sound and exact and unordered:
        converted = _in_order_of(expected, converted)
    if not is_sound or (exact and not _is_near(converted, expected)):
        raise ConversionError("once converted, it gives other results")
    return network


def _checksums(stem: Path) -> str:
    return " ".join(checksum(stem.with_suffix(suffix)) for suffix in SUFFIXES)


def _is_stored(stem: Path) -> bool:
    try:
        return stem.with_suffix(".sha256").read_bytes() == _checksums(stem).encode()
    except OSError:
        return False


def _store(model: Any, stem: Path) -> None:
    """Store a model. Its checksums come last, so that no reader takes one that is half written."""
    with scratch_folder(stem.parent) as scratch:
        written = scratch / stem.name
        import_openvino().save_model(model, written.with_suffix(".xml"), compress_to_fp16=False)
        written.with_suffix(".sha256").write_text(_checksums(written))
        for suffix in (*SUFFIXES, ".sha256"):
            written.with_suffix(suffix).replace(stem.with_suffix(suffix))


def _unless_failed_before(note: Path, make: Callable[[], CompiledNetwork]) -> CompiledNetwork:
    """Return `make()`. A failure's cause is stored in `note`, which spares later runs the attempt."""
    if os.path.isfile(note):
        raise ConversionError(f"{note.read_text()} (delete {note} to try again)")
    try:
        return make()
    except ConversionError as error:
        with suppress(OSError), scratch_folder(note.parent) as scratch:
            (scratch / note.name).write_text(str(error))
            (scratch / note.name).replace(note)
        raise


def converted_once(identity: Sequence[Any], make: Callable[[], CompiledNetwork]) -> CompiledNetwork:
    """Load the network stored for `identity`, a list of JSON values; or else `make` and store it."""
    openvino = import_openvino()
    key = hashlib.sha256(json.dumps([openvino.__version__, *identity]).encode()).hexdigest()
    stem = Path(constants.HF_ASSETS_CACHE, "hoipipe", "openvino", key[:20])
    if not _is_stored(stem):
        network = _unless_failed_before(stem.with_suffix(".failed"), make)
        try:
            _store(network.model, stem)
        except (OSError, RuntimeError):
            log.warning("%s cannot be written, so each run converts its networks anew", stem.parent)
            return network
    # A new network is read back too: in int8 it would round differently from every later run's.
    return CompiledNetwork(openvino_core().read_model(stem.with_suffix(".xml")))
