"""What the perception networks share: loading, precision, and batches that need no padding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.networks.onednn import pack_weights

T = TypeVar("T")
LONGEST_SIDE = 4096
LONGEST_RATIO = 24


class Runs:
    """A network on a device. Float32 weights are autocast to a lower precision."""

    def __init__(self, device: str, precision: str) -> None:
        self.device, self.dtype = torch.device(device), getattr(torch, precision)

    @contextmanager
    def computing(self) -> Iterator[None]:
        lower = self.dtype != torch.float32
        with torch.inference_mode(), torch.autocast(self.device.type, self.dtype, enabled=lower):
            yield


class Transformer(Runs):
    """A transformers model with its image processor. `auto` names the class that loads it."""

    auto = "AutoModel"
    optional: tuple[str, ...] = ()  # prefixes of weights that a checkpoint may lack

    def __init__(self, folder: str, device: str, precision: str) -> None:
        import transformers

        super().__init__(device, precision)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.processor = transformers.AutoImageProcessor.from_pretrained(folder)
        model, report = getattr(transformers, self.auto).from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(k for k in report["missing_keys"] if not k.startswith(self.optional)):
            raise HoipipeError(f"{folder}: lacks the weights {listing(missing, 3)}")
        self.model: Any = self.tuned(model.eval()).to(self.device)
        if self.dtype == torch.float32 and self.device.type == "cpu":
            pack_weights(self.model)

    def tuned(self, model: Any) -> Any:
        return model


def limit_size(image: Image.Image) -> tuple[Image.Image, np.ndarray]:
    """Shrink a huge image and widen a thin one. Also gives the factors for its boxes."""
    longest = min(max(*image.size, 32), LONGEST_SIDE)
    scale = longest / max(image.size)
    width, height = (max(round(s * scale), longest // LONGEST_RATIO, 8) for s in image.size)
    factors = np.array([width / image.width, height / image.height] * 2)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3), factors


def by_shape(
    tensors: Sequence[torch.Tensor], run: Callable[[torch.Tensor], Sequence[T]]
) -> list[T]:
    """Run on stacks of tensors of one shape. Padding would let a batch change a result."""
    groups = defaultdict(list)
    for position, tensor in enumerate(tensors):
        groups[tensor.shape].append(position)
    results: dict[int, T] = {}
    for rows in groups.values():
        results.update(zip(rows, run(torch.stack([tensors[row] for row in rows])), strict=True))
    return [results[position] for position in range(len(tensors))]
