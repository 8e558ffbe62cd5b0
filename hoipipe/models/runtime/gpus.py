"""Finding this machine's GPUs, checking that torch can use them, and recognising a full one.

Only `usable_gpus` imports torch, which takes seconds.
"""

import ctypes
import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hoipipe.errors import HoipipeError

# What `cuInit` gives where NVIDIA's library is installed but no GPU is in reach, as on a login node.
STUB_LIBRARY = 34
NO_DEVICE = 100
OR_ON_THE_CPU = "To run on the CPU instead, pass --device cpu."
OTHER_TORCH = "reinstall torch and torchvision in a build for {}, from https://pytorch.org"
# How the driver, cuBLAS and cuDNN report a full GPU. Only torch's allocator has a type for that.
ALLOCATION_FAILED = re.compile(
    r"(CUDA|HIP) (driver )?error: out of memory|_STATUS_\w*ALLOC\w*_FAILED"
)


@dataclass(frozen=True)
class Driver:
    """The GPUs and the CUDA version that NVIDIA's driver reports to this process."""

    names: tuple[str, ...]  # of the GPUs
    cuda: tuple[int, int]  # the newest version of CUDA that it runs
    failure: int = 0  # the error with which it refused to start


def nvidia_driver() -> Driver | None:
    """Query NVIDIA's driver directly. Return None if there is no driver, or no GPU for it."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    status = library.cuInit(0)
    if status in (STUB_LIBRARY, NO_DEVICE):
        return None
    version = ctypes.c_int()
    count = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    library.cuDeviceGetCount(ctypes.byref(count))
    names = []
    for number in range(count.value):
        name = ctypes.create_string_buffer(256)
        library.cuDeviceGetName(name, len(name), number)
        names.append(name.value.decode())
    cuda = (version.value // 1000, version.value % 1000 // 10)
    return Driver(tuple(names), cuda, status) if names or status else None


def may_have_gpu() -> bool:
    """Return whether NVIDIA's driver has a GPU, or AMD's or WSL's GPU device file exists."""
    return bool(nvidia_driver()) or os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg")


def listed_gpus() -> tuple[str, ...]:
    """Return the names of the GPUs: NVIDIA's whether or not torch can use them, and AMD's from torch."""
    if driver := nvidia_driver():
        return driver.names
    return tuple(usable_gpus()) if may_have_gpu() else ()


def _why_unavailable(driver: Driver, built_for: str | None) -> str:
    """Explain why torch finds none of the driver's GPUs, and give the remedy."""
    supported = "CUDA {}.{}".format(*driver.cuda)
    if driver.failure:
        return (
            f"its driver does not start (CUDA error {driver.failure}). Run nvidia-smi to see why; "
            "after an update of the driver, reboot"
        )
    if not built_for:
        return f"this torch is built without CUDA; {OTHER_TORCH.format(supported)}"
    if int(built_for.partition(".")[0]) > driver.cuda[0]:
        return (
            f"this torch needs a driver for CUDA {built_for}, and the driver has {supported}. "
            f"Update the driver, or {OTHER_TORCH.format(supported)}"
        )
    return "CUDA does not start in it. `python -c 'import torch; torch.cuda.init()'` shows why"


def _has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Return whether any of a build's architectures, such as `sm_90` or `compute_120`, suits a GPU."""
    for architecture in architectures:
        kind, _, number = architecture.partition("_")
        built = divmod(int(number.rstrip("af")), 10)
        if built <= capability and (kind == "compute" or built[0] == capability[0]):
            return True
    return False


def usable_gpus() -> list[str]:
    """Return the names of the GPUs that torch can use. Raise if there is an NVIDIA GPU that it cannot."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch only warns, and goes on without
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        names = [torch.cuda.get_device_name(number) for number in range(count)]
    if not count and (driver := nvidia_driver()):
        name = driver.names[0] if driver.names else "GPU"
        cause = _why_unavailable(driver, torch.version.cuda)
        raise HoipipeError(f"torch cannot use this machine's {name}: {cause}. {OR_ON_THE_CPU}")
    for number, name in enumerate(names if torch.version.cuda else []):
        capability = torch.cuda.get_device_capability(number)
        if not _has_kernels(capability, torch.cuda.get_arch_list()):
            wanted = "compute capability {}.{}".format(*capability)
            raise HoipipeError(
                f"torch cannot use this machine's {name}, as it has no kernels for it; "
                f"{OTHER_TORCH.format(wanted)}. {OR_ON_THE_CPU}"
            )
    return names


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports that a GPU is out of memory."""
    torch = sys.modules.get("torch")
    if torch and isinstance(error, torch.OutOfMemoryError):
        return True
    return bool(ALLOCATION_FAILED.search(str(error)))


def empty_gpu_cache() -> None:
    """Give back the GPU memory that torch keeps for reuse, which no other library or process can have."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    """Turn a GPU's out-of-memory error within the block into a `HoipipeError` that gives `remedy`."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise HoipipeError(
                f"the GPU is out of memory. Finished work is kept. {remedy}"
            ) from error
        raise
