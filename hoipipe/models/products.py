"""Float32 matrix products for trained networks on x86, through oneDNN.

torch's own go through MKL, which lays the weights out afresh at every call and leaves AVX-512 unused
on AMD's processors. These give the same results up to rounding, and hold a second copy of the weights.
"""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

TYPICAL_ROWS = 256  # oneDNN chooses a layout for this many; any number works


@cache
def _offered() -> bool:
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and bool(torch.backends.mkldnn.is_available())


def gains(weight: Tensor, fewest_weights: int = 0) -> bool:
    """Whether oneDNN takes this matrix. It prepares each new shape, which small ones do not repay."""
    plain = weight.is_cpu and weight.dtype == torch.float32
    return _offered() and plain and weight.numel() >= fewest_weights


class Product:
    """`inputs @ weight.T + bias`, for a fixed weight that `gains`. It gives no gradients."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach()

    @cached_property
    def _packed(self) -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), TYPICAL_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return functional.linear(inputs, self.weight, self.bias)
        output: Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs.contiguous(), self._packed, self.bias, "none", [], ""
        )
        return output


class Pointwise(Product):
    """A 1×1 convolution, which torch also leaves to MKL when it has one thread."""

    def __call__(self, inputs: Tensor) -> Tensor:
        cells = inputs.movedim(-3, -1)
        output = super().__call__(cells).movedim(-1, -3)
        return output if cells.is_contiguous() else output.contiguous()  # in the input's layout


class Packable(nn.Module):
    """A module that multiplies by weights of its own, outside any linear layer."""

    def pack(self, fewest_weights: int) -> None:
        """Use `Product` from now on, for each matrix that `gains`."""
        raise NotImplementedError


def _is_pointwise(layer: nn.Conv2d) -> bool:
    shape = layer.kernel_size, layer.stride, layer.padding, layer.groups
    return shape == ((1, 1), (1, 1), (0, 0), 1)


def pack(model: nn.Module, fewest_weights: int = 0) -> None:
    """Have a model's linear layers use `Product`. It must not be trained, moved or autocast after."""
    for layer in model.modules():
        if isinstance(layer, Packable):
            layer.pack(fewest_weights)
        elif type(layer) is nn.Linear and gains(layer.weight, fewest_weights):
            vars(layer)["forward"] = Product(layer.weight, layer.bias)
        elif type(layer) is nn.Conv2d and _is_pointwise(layer) and gains(layer.weight):
            vars(layer)["forward"] = Pointwise(layer.weight.flatten(1), layer.bias)
