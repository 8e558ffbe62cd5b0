"""What the perception networks share: loading, precision, and batches that need no padding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from hoipipe.data import masks
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.implementations.onednn import pack_weights
from hoipipe.models.perception.network import NetworkConfig

T = TypeVar("T")
LONGEST_SIDE = 4096
LONGEST_RATIO = 24


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """Within it, transformers shows neither its notes nor its progress bars."""
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


class TorchNetwork:
    """A network on a device. Float32 weights are autocast to a lower precision."""

    def __init__(self, config: NetworkConfig, device: str) -> None:
        self.device = torch.device(device)
        self.dtype = getattr(torch, config.precision)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Within it, the network runs at its precision and keeps no gradients."""
        lower = self.dtype != torch.float32
        with torch.inference_mode(), torch.autocast(self.device.type, self.dtype, enabled=lower):
            yield


class TransformersNetwork(TorchNetwork):
    """A transformers model with its image processor. `model_class` names the class that loads it."""

    model_class = "AutoModel"
    optional_weights: tuple[str, ...] = ()  # prefixes of weights that a checkpoint may lack

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        import transformers

        super().__init__(config, device)
        with _quietly(transformers.logging):
            self.processor = transformers.AutoImageProcessor.from_pretrained(folder)
            model, report = getattr(transformers, self.model_class).from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
            )
        missing = sorted(
            name for name in report["missing_keys"] if not name.startswith(self.optional_weights)
        )
        if missing:
            raise HoipipeError(f"{folder}: lacks the weights {listing(missing, 3)}")
        self.model: Any = self.prepared(model.eval()).to(self.device)
        if self.dtype == torch.float32 and self.device.type == "cpu":
            pack_weights(self.model)

    def prepared(self, model: Any) -> Any:
        """The loaded model, as it is to be run. A subclass may rearrange it."""
        return model


def limit_size(image: Image.Image) -> tuple[Image.Image, np.ndarray]:
    """Shrink a huge image and widen a thin one. Also gives the factors (4,) that scale its boxes."""
    longest = min(max(*image.size, 32), LONGEST_SIDE)
    scale = longest / max(image.size)
    shortest = max(longest // LONGEST_RATIO, 8)
    width, height = (max(round(side * scale), shortest) for side in image.size)
    factors = np.array([width / image.width, height / image.height] * 2)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3), factors


def run_by_shape(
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


def encode_mask(mask: np.ndarray) -> str:
    """A mask (H, W) as a `Segmenter` gives it."""
    return masks.encode(mask) if mask.any() else ""
