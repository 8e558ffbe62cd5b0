"""Float32 matrix products of the pretrained networks on x86, through oneDNN.

torch's own go through MKL, which lays the weights out afresh at every call and leaves AVX-512 unused
on AMD's processors. These give the same results up to rounding, and hold a second copy of the weights.
The operators are private to torch, so they are used only where a trial shows that they work.
"""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

TYPICAL_ROWS = 256  # oneDNN chooses a layout for this many; any number works


class PackedLinear:
    """`inputs @ weight.T + bias` for a fixed weight (outputs, inputs). It gives no gradients."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach()

    @cached_property
    def _packed(self) -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), TYPICAL_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        """From (..., inputs) to (..., outputs)."""
        if not inputs.numel():
            return functional.linear(inputs, self.weight, self.bias)
        output: Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs.contiguous(), self._packed, self.bias, "none", [], ""
        )
        return output


class PackedPointwise(PackedLinear):
    """A 1×1 convolution, which torch also leaves to MKL when it has one thread."""

    def __call__(self, inputs: Tensor) -> Tensor:
        """From (..., inputs, H, W) to (..., outputs, H, W)."""
        cells = inputs.movedim(-3, -1)
        output = super().__call__(cells).movedim(-1, -3)
        return output if cells.is_contiguous() else output.contiguous()  # in the input's layout


@cache
def onednn_works() -> bool:
    """Whether this is an x86 processor, and this torch's operators give the right product."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    weight = torch.arange(12.0).view(3, 4)
    bias = torch.ones(3)
    try:
        product = PackedLinear(weight, bias)(weight)
        return torch.allclose(product, functional.linear(weight, weight, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


def _is_pointwise(layer: nn.Conv2d) -> bool:
    shape = layer.kernel_size, layer.stride, layer.padding, layer.groups
    return shape == ((1, 1), (1, 1), (0, 0), 1)


def pack_weights(model: nn.Module) -> None:
    """Send a float32 model's products through oneDNN. It must not be trained or moved afterwards."""
    if not onednn_works():
        return
    for layer in model.modules():
        if type(layer) is nn.Linear:
            vars(layer)["forward"] = PackedLinear(layer.weight, layer.bias)
        elif type(layer) is nn.Conv2d and _is_pointwise(layer):
            vars(layer)["forward"] = PackedPointwise(layer.weight.flatten(1), layer.bias)
