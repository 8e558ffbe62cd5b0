"""A network's convolutions and linear layers in int8.

These layers only mark where values are rounded. OpenVINO turns the marks into integer arithmetic.
Weights have a scale per output channel. An input's scale comes from calibration, if the network has
that. Otherwise it is found as the network runs, per token or image, which is slower and needs no data.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.files import write_whole
from hoipipe.models.runtime.conversion import ConversionError

COLOURS = 3  # the layer that reads the pixels stays in float32: it gains little, and loses most
TINY = 1e-12
SMOOTHING = 0.4  # how much of an input channel's range moves into the weights
RANGES_FOLDER = Path(__file__).parents[1] / "shipped"


def _rounded(values: Tensor, top: float, signed: bool) -> Tensor:
    """Round values to 256 levels that end at `top`, and begin at 0 unless they are `signed`."""
    lowest, highest = (-128, 127) if signed else (0, 255)
    return torch.fake_quantize_per_tensor_affine(values, top / highest, 0, lowest, highest)


def _smoothing(peaks: Tensor, weight: Tensor) -> Tensor:
    """Return a factor per input channel (C,) that shares its outliers between the input and the weights.

    This is SmoothQuant (Xiao et al., 2023). A few channels of a transformer dwarf the others.
    """
    magnitudes = weight.abs().flatten(1)
    shares = magnitudes / magnitudes.amax(1, keepdim=True).clamp(min=TINY)
    of_weights = shares.amax(0).clamp(min=0.01)
    of_inputs = peaks.clamp(min=peaks.max() / 1000)
    return of_weights ** (1 - SMOOTHING) / of_inputs**SMOOTHING


class Int8Convolution(nn.Module):
    """A convolution, or a linear layer as a pointwise one, with inputs and weights rounded to 8 bits.

    `peaks` are its input's largest magnitudes, if those are known: one, or one per channel.
    """

    def __init__(self, layer: nn.Conv2d | nn.Linear, signed: bool, peaks: Tensor | None) -> None:
        super().__init__()
        self.weight = layer.weight.detach()
        self.bias = None if layer.bias is None else layer.bias.detach()
        self.signed = signed
        self.top = None if peaks is None else float(peaks.max())
        self.factors: Tensor | None = None
        self.input_is_rounded = False
        if isinstance(layer, nn.Conv2d):
            self.geometry: tuple[Any, ...] = (layer.stride, layer.padding, layer.dilation)
            self.axes: tuple[int, ...] = (1, 2, 3)  # that share a scale
        else:
            self.geometry = ()
            self.axes = (1,)
            self.weight = self.weight[:, :, None, None]
            if peaks is not None:
                self.factors = _smoothing(peaks, self.weight)[:, None, None]
                self.weight = self.weight / self.factors
                self.top = float((peaks * self.factors.flatten()).max())
            if signed and layer.in_features > layer.out_features:
                self.top = None  # after a GELU a few tokens are huge, so each needs its own scale
        self.steps = self.weight.abs().amax((1, 2, 3)).clamp(min=TINY) / 127
        self.zeros = torch.zeros(len(self.weight), dtype=torch.int32)

    def forward(self, values: Tensor) -> Tensor:
        weight = torch.fake_quantize_per_channel_affine(
            self.weight, self.steps, self.zeros, 0, -128, 127
        )
        if self.factors is not None:
            values = values * self.factors
        if self.top:
            if not self.input_is_rounded:
                values = _rounded(values, self.top, self.signed)
            return functional.conv2d(values, weight, self.bias, *self.geometry)
        peak = (values.abs() if self.signed else values).amax(self.axes, keepdim=True) + TINY
        levels = _rounded(values / peak, 1, self.signed)
        products = functional.conv2d(levels, weight, None, *self.geometry) * peak
        return products if self.bias is None else products + self.bias[:, None, None]


class TokensAsMap(nn.Module):
    """A wrapper that runs pointwise `layers` on tokens (..., C) as on a map (1, C, 1, tokens).

    Without VNNI, OpenVINO's int8 convolution is twice as fast as its int8 matrix product.
    """

    def __init__(self, layers: nn.Module, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = layers
        self.inputs = inputs
        self.outputs = outputs

    def forward(self, tokens: Tensor) -> Tensor:
        as_map = tokens.reshape(1, 1, -1, self.inputs).permute(0, 3, 1, 2)
        results: Tensor = self.layers(as_map).permute(0, 2, 3, 1)
        return results.reshape(*tokens.shape[:-1], self.outputs)


def _is_feed_forward(module: nn.Module) -> bool:
    """Return whether `module` is a transformer's MLP: two linear layers, and no other weights."""
    weighted = [name for name, child in module.named_children() if list(child.parameters())]
    return type(module).__name__.endswith("MLP") and weighted == ["fc1", "fc2"]


def _is_dense_convolution(module: nn.Module) -> bool:
    if type(module) is not nn.Conv2d:
        return False
    return module.groups == 1 and module.padding_mode == "zeros" and module.in_channels > COLOURS


def _round_before_the_shortcut(block: Any) -> None:
    """Round a ResNet block's input once for bounds branches, so that the sum before it stays in int8."""
    first = block.conv1
    first.input_is_rounded = True
    if block.downsample is not None:
        block.downsample[0].input_is_rounded = True
    block.register_forward_pre_hook(lambda _, inputs: _rounded(inputs[0], first.top, first.signed))


def int8_layers(module: nn.Module, chosen: Callable[[str], bool]) -> list[nn.Module]:
    """Return the layers that can run in int8, among those whose names are `chosen`."""
    return [
        layer
        for name, layer in module.named_modules()
        if chosen(name) and (type(layer) is nn.Linear or _is_dense_convolution(layer))
    ]


def quantise(
    module: nn.Module, layers: Sequence[nn.Module], peaks: Sequence[Tensor], example: Tensor
) -> None:
    """Replace these `layers` of the module by int8 ones, in place.

    `peaks` are their inputs' largest magnitudes in the order of use, or empty if not calibrated. Running
    `example` shows that order, and which inputs can be negative.
    """
    ranges = input_ranges(module, layers, [example])
    if not ranges:
        raise ConversionError("none of its layers can take it")
    if peaks and list(map(len, peaks)) != [bounds.shape[1] for bounds in ranges.values()]:
        raise ConversionError("this version of transformers builds it from other layers")
    known: dict[Any, Tensor] = dict(zip(ranges, peaks, strict=False))

    def rounding(layer: Any) -> Int8Convolution:
        return Int8Convolution(layer, bool(ranges[layer].min() < 0), known.get(layer))

    for name, part in list(module.named_modules()):
        if _is_feed_forward(part) and part.fc1 in ranges and part.fc2 in ranges:
            # Its wide middle stays a map, which saves two transpositions.
            module.set_submodule(
                name, TokensAsMap(part, part.fc1.in_features, part.fc2.out_features)
            )
            part.fc1 = rounding(part.fc1)
            part.fc2 = rounding(part.fc2)
    for name, layer in list(module.named_modules()):
        if layer in ranges and isinstance(layer, nn.Linear):
            as_map = TokensAsMap(rounding(layer), layer.in_features, layer.out_features)
            module.set_submodule(name, as_map)
        elif layer in ranges:
            module.set_submodule(name, rounding(layer))
    for block in module.modules():
        if hasattr(block, "downsample") and getattr(getattr(block, "conv1", None), "top", None):
            _round_before_the_shortcut(block)


@torch.no_grad()
def input_ranges(
    module: nn.Module, layers: Iterable[nn.Module], images: Iterable[Tensor]
) -> dict[nn.Module, Tensor]:
    """Return each layer's lowest and highest input (2, C), averaged over the images, in order of use.

    A linear layer has a pair per channel, and a convolution one for all.
    """
    extremes = defaultdict(list)

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        channels = layer.in_features if isinstance(layer, nn.Linear) else 1
        extremes[layer].append(torch.stack(inputs[0].reshape(-1, channels).aminmax(dim=0)))

    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    for image in images:
        module(image)
    for hook in hooks:
        hook.remove()
    return {layer: torch.stack(pairs).mean(0) for layer, pairs in extremes.items()}


def _peaks_file(checksum: str) -> Path:
    return RANGES_FOLDER / f"int8-{checksum[:20]}.safetensors"


def save_peaks(checksum: str, ranges: Iterable[Tensor]) -> None:
    """Save the ranges' largest magnitudes in the package, for the weights file with this checksum.

    They are keyed by the layers' order, as the layers' names change with the version of transformers.
    """
    peaks = {f"{number:03}": bounds.abs().amax(0).half() for number, bounds in enumerate(ranges)}
    write_whole(_peaks_file(checksum), save(peaks))


def shipped_peaks(checksums: Iterable[str]) -> list[Tensor]:
    """Return the shipped calibration of the weights file that has one of these checksums, or []."""
    for path in map(_peaks_file, checksums):
        if path.exists():
            return [peaks.float() for _, peaks in sorted(load_file(path).items())]
    return []
