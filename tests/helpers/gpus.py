"""A GPU for the tests: the real one, or a simulation of it that computes on the CPU.

The simulation marks the tensors that would be on the GPU, and refuses what CUDA would: mixing them with
the host's, reading them as arrays, using them in a forked process, or reading a copy before it is there.
It has no compiler, so it also refuses the products that torch would send to Triton.
"""

import os
import threading
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from hoipipe.models.runtime import gpus

CUDA = torch.device("cuda", 0)
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}
WAITS |= {"masked_select", "new_tensor", "bincount"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def _place(tensor):
    return getattr(tensor.untyped_storage(), "place", "host")


def _mark(values, place):
    for tensor in _tensors(values):
        tensor.untyped_storage().place = place
    return values


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _on_cpu(values):
    return tree_map(lambda value: "cpu" if _is_cuda(value) else value, values)


class _Marking(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args[0], args[1:], kwargs)
        if name == "_parse_to" or function is torch.device:
            return function(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        places = {_place(tensor) for tensor in tensors}
        assert "arriving" not in places, f"{name} reads a copy from the GPU before waiting for it"
        if "gpu" in places:
            self._check(name, args, tensors)
        asked = kwargs.get("device")
        if _is_cuda(asked) and name in ("tensor", "as_tensor") and "gpu" not in places:
            self.gpu.wait(name)
        result = function(*args, **(kwargs | {"device": "cpu"} if _is_cuda(asked) else kwargs))
        if name not in MAY_MIX and (_is_cuda(asked) or ("gpu" in places and asked is None)):
            _mark(result, "gpu")
        return result

    def _check(self, name, args, tensors):
        assert os.getpid() == self.gpu.process, f"{name} uses the GPU in a forked process"
        assert name not in ("numpy", "__array__"), "a tensor on the GPU is read as an array"
        on_host = [tensor for tensor in tensors if _place(tensor) != "gpu" and tensor.dim()]
        if name in ("__getitem__", "__setitem__"):
            indices = _tensors(args[1])
            assert _place(args[0]) == "gpu", "a tensor on the host is indexed from the GPU"
            if any(index.dtype == torch.bool or _place(index) != "gpu" for index in indices):
                self.gpu.wait(name)
            on_host = [tensor for tensor in on_host if not any(tensor is own for own in indices)]
        assert name in MAY_MIX or not on_host, f"{name} mixes tensors on the GPU and on the host"
        if name in WAITS:
            self.gpu.wait(name)

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        if _place(tensor) != "gpu":
            return value
        as_on_gpu = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        return as_on_gpu.get(getter.__self__.__name__, _mark(value, "gpu"))

    def _move(self, name, tensor, args, kwargs):
        given = [name, *args, *kwargs.values()]
        targets = [
            _place(value) == "gpu" if isinstance(value, torch.Tensor) else _is_cuda(value)
            for value in given
            if isinstance(value, torch.Tensor | torch.device) or str(value)[:3] in ("cpu", "cud")
        ]
        was_on_gpu = _place(tensor) == "gpu"
        to_gpu = targets[0] if targets else was_on_gpu
        moved = tensor.to(*_on_cpu(args), **_on_cpu(kwargs)) if name == "to" else tensor
        if to_gpu == was_on_gpu:
            return _mark(moved, "gpu") if to_gpu else moved
        assert os.getpid() == self.gpu.process, "a copy uses the GPU in a forked process"
        waits = not kwargs.get("non_blocking") or (to_gpu and _place(tensor) != "pinned")
        if waits:
            self.gpu.wait("a copy")
        copy = _mark(moved.clone(), "gpu" if to_gpu else "host" if waits else "arriving")
        if not (to_gpu or waits):
            self.gpu.arriving.append(copy)
        return copy


@contextmanager
def _without_a_compiler():
    """Within it, Triton starts enabled, as in a new process. Backward passes are checked too."""
    if not hasattr(torch.backends, "python_native"):  # an older torch compiles nothing
        yield
        return
    triton = torch.backends.python_native.triton

    def bmm(left, right):
        is_outer = left.shape[2] == 1 and left.numel() and right.numel()
        assert not (is_outer and triton.enabled), f"a bmm of {left.shape} needs Triton and gcc"
        return torch.bmm(left, right, out=left.new_empty(0))

    triton.enable()
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
            library.impl("bmm", bmm, "CPU")
        yield


class SimulatedGpu:
    """While it is `active`, hoipipe and torch find one GPU."""

    def __init__(self, full_size=False):
        self.full_size = full_size
        self.process = os.getpid()
        self.arriving = []
        self.may_wait = True

    def wait(self, cause):
        assert self.may_wait, f"{cause} waits for the GPU"

    @contextmanager
    def without_waiting(self):
        self.may_wait = False
        try:
            yield
        finally:
            self.may_wait = True

    def _patch(self, patch):
        gpu, run, autocast = self, threading.Thread.run, torch.autocast

        class Event:
            def __init__(self, **_):
                self.copies = []

            def record(self):
                self.copies, gpu.arriving = gpu.arriving, []

            def synchronize(self):
                with torch._C.DisableTorchFunction():
                    _mark(self.copies, "pinned")

        class Autocast(autocast):
            def __init__(self, device_type, *args, **kwargs):
                super().__init__("cpu", *args, **kwargs)

        def marking_thread(thread):
            with _Marking(gpu):
                run(thread)

        def pin_memory(tensor):
            with torch._C.DisableTorchFunction():
                return _mark(tensor.clone(), "pinned")

        def by_device(*args, group=torch._C._group_tensors_by_device_and_dtype):
            groups = group(*args).items()
            return {(own[0][0][0].device, dtype): own for (_, dtype), own in groups}

        answers = {
            "is_available": True,
            "device_count": 1,
            "get_device_name": "Simulated GPU",
            "get_device_capability": (9, 0),
            "get_arch_list": ["sm_90"],
            "get_rng_state": None,
            "set_rng_state": None,
            "is_current_stream_capturing": False,
        }
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        patch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        patch.setattr(torch.accelerator, "set_device_index", lambda _: None)
        stream = SimpleNamespace(is_capturing=lambda: False)
        patch.setattr(torch.accelerator, "current_stream", lambda: stream)
        patch.setattr(torch.cuda, "Event", Event)
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", by_device)
        patch.setattr(torch, "autocast", Autocast)
        patch.setattr(torch.Tensor, "pin_memory", pin_memory)
        patch.setattr(threading.Thread, "run", marking_thread)
        patch.setattr(gpus, "nvidia_driver", lambda: gpus.Driver(("Simulated GPU",), (13, 0)))

    @contextmanager
    def active(self):
        with pytest.MonkeyPatch.context() as patch:
            self._patch(patch)
            with _without_a_compiler(), _Marking(self):
                yield


class RealGpu:
    """The same interface on the machine's own."""

    full_size = True

    @contextmanager
    def active(self):
        yield

    @contextmanager
    def without_waiting(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
