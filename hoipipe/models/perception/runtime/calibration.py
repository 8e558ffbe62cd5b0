"""The ranges of the inputs of a network's layers: measuring them, and those that ship."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from hoipipe.data.files import write_whole

RANGES_FOLDER = Path(__file__).parents[2] / "shipped"


@torch.no_grad()
def input_ranges(
    module: nn.Module, layers: Iterable[nn.Module], images: Iterable[Tensor]
) -> dict[nn.Module, Tensor]:
    """Each layer's lowest and highest input (2, C), as means over the images, in the order of their use.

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
    """Ship the largest magnitudes in these ranges, for the weights' file with this checksum.

    They go by the layers' order, as their names change with the version of transformers.
    """
    peaks = {f"{number:03}": both.abs().amax(0).half() for number, both in enumerate(ranges)}
    write_whole(_peaks_file(checksum), save(peaks))


def shipped_peaks(checksums: Iterable[str]) -> list[Tensor]:
    """Those of a network that has one of these files, or none."""
    for path in map(_peaks_file, checksums):
        if path.exists():
            return [peaks.float() for _, peaks in sorted(load_file(path).items())]
    return []
