"""Importing OpenVINO, and running a network that it has converted."""

import sys
import threading
from collections.abc import Hashable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

TELEMETRY = "openvino_telemetry"
KERNELS_KEPT = 256  # of each kind: enough for a few input sizes. The usual 5,000 take gigabytes
# OpenVINO reuses the attention that it made for a single token on other sizes, with wrong results.
# So an input that may be a single token, as none over this many pixels is, is compiled by itself.
ONE_TOKEN_SIDE = 64


@cache
def import_openvino() -> Any:
    """The package. Its import would report home, unless its telemetry seems not to be installed."""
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
    """The process's one `Core`.

    Each one gives its thread a stack for signals. If they are freed out of turn, a signal crashes it.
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
        """The outputs (B, ...) for images (B, 3, H, W)."""
        threads = torch.get_num_threads()
        shape = pixels.shape[2:]
        purpose = (threads, shape if max(shape) <= ONE_TOKEN_SIDE else None)
        with self._lock:
            if purpose != self._compiled_for:
                self._compile(threads)
                self._compiled_for = purpose
            by_image = [
                self._request.infer(image.numpy(), share_inputs=True).to_tuple()
                for image in pixels.contiguous().split(1)
            ]
        outputs = zip(*by_image, strict=True)
        return tuple(torch.from_numpy(np.concatenate(output)) for output in outputs)
