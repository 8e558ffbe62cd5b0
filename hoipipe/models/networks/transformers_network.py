"""The base class of networks from transformers: loading one, and running it in torch or OpenVINO."""

import logging
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from hoipipe.data.files import current_checksum
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.networks.torch_network import TorchNetwork
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.perception.weights import model_files
from hoipipe.models.runtime.conversion import (
    CompiledNetwork,
    ConversionError,
    convert,
    converted_once,
    noise_images,
)
from hoipipe.models.runtime.quantisation import int8_layers, quantise, shipped_peaks
from hoipipe.models.runtime.tensors import upload
from hoipipe.versions import version_of

Shapes = list[tuple[int, int]]
# A trace keeps the branches that it took, so it may be wrong on an input of another size. The tests
# show that it is right for these model types. A model whose input has a fixed size can be of any type.
TRACED_AT_ANY_SIZE = {"detr", "dinov2", "dinov2_with_registers", "vit", "resnet"}
TRACED_AT_ANY_SIZE |= {"clip", "clip_vision_model", "siglip", "siglip_vision_model"}
INT8_PROCESSORS = ("x86_64", "amd64")  # elsewhere, as on ARM, OpenVINO only simulates int8
log = logging.getLogger(__name__)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence transformers' log messages and progress bars within the block."""
    hf_logging = transformers.logging
    verbosity = hf_logging.get_verbosity()
    had_bars = hf_logging.is_progress_bar_enabled()
    hf_logging.set_verbosity_error()
    hf_logging.disable_progress_bar()
    try:
        yield
    finally:
        hf_logging.set_verbosity(verbosity)
        if had_bars:
            hf_logging.enable_progress_bar()


class TransformersNetwork(TorchNetwork, ABC):
    """A transformers model with its image processor. `model_class` names the class that loads it.

    Its `core` is the heavy part, from normalised images (B, 3, H, W) to a tuple of tensors (B, ...).
    On a CPU, in float32 or int8, that runs through OpenVINO. A subclass calls `start` in its `__init__`.
    """

    model_class = "AutoModel"
    optional_weights: tuple[str, ...] = ()  # prefixes of weights that a checkpoint may lack
    has_queries = False  # whether the core's outputs are (B, Q, ...), in no fixed order
    core: Callable[[Tensor], tuple[Tensor, ...]]

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        super().__init__(config, device)
        self.folder = folder
        self.is_auto = config.precision == "auto"
        with quietly():
            self.processor = transformers.AutoImageProcessor.from_pretrained(folder)
            self.config = transformers.AutoConfig.from_pretrained(folder)

    @abstractmethod
    def core_of(self, model: Any) -> nn.Module:
        """Return the heavy part of the loaded `model`, which this may modify."""

    @abstractmethod
    def example_shapes(self) -> Shapes:
        """Return the height and width of the core's input; if they vary, two that differ in both."""

    def takes_int8(self, name: str) -> bool:
        """Return whether the core's layer of this name is quantised to int8."""
        return True

    def load_model(self) -> Any:
        """Load the whole model in float32 on the host. Raise if the checkpoint lacks weights."""
        with quietly():
            model, report = getattr(transformers, self.model_class).from_pretrained(
                self.folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
            )
        missing = sorted(
            name for name in report["missing_keys"] if not name.startswith(self.optional_weights)
        )
        if missing:
            raise HoipipeError(f"{self.folder}: lacks the weights {listing(missing, 3)}")
        return model.eval()

    @cached_property
    def _checksums(self) -> list[str]:
        return [current_checksum(path) for path in model_files(Path(self.folder))]

    def _convert(self) -> CompiledNetwork:
        log.info("converting %s for the CPU; that is done once", self.config.model_type)
        module = self.core_of(self.load_model()).eval()
        examples = noise_images(self.example_shapes())
        if self.precision == "int8":
            layers = int8_layers(module, self.takes_int8)
            quantise(module, layers, shipped_peaks(self._checksums), examples[0])
        with quietly():
            return convert(
                module, examples, exact=self.precision == "float32", unordered=self.has_queries
            )

    def _converted(self) -> CompiledNetwork:
        shapes = self.example_shapes()
        if not find_spec("openvino"):
            raise ConversionError("OpenVINO is missing (`pip install openvino` adds it)")
        if len(shapes) > 1 and self.config.model_type not in TRACED_AT_ANY_SIZE:
            raise ConversionError(f"a {self.config.model_type} is not converted for OpenVINO")
        code = [type(self).__name__, version_of("conversion", "int8"), transformers.__version__]
        return converted_once([code, self._checksums, self.precision, shapes], self._convert)

    def _suits_int8(self) -> bool:
        """Return whether this CPU has int8 arithmetic, and a calibration ships for these weights."""
        has_int8 = self.device == "cpu" and platform.machine().lower() in INT8_PROCESSORS
        return has_int8 and bool(shipped_peaks(self._checksums))

    def start(self) -> None:
        """Build the `core`. The precision `auto` becomes int8 where that suits it, and else float32."""
        if self.is_auto and self._suits_int8():
            self.precision = "int8"
            with suppress(ConversionError):
                self.core = self._converted()
                return
            self.precision = "float32"
        if self.device == "cpu" and self.precision in ("float32", "int8"):
            try:
                self.core = self._converted()
                return
            except ConversionError as error:
                if self.precision == "int8":
                    raise HoipipeError(
                        f"{self.folder}: cannot run in int8, as {error}. Choose another precision."
                    ) from error
                self.remark = f"{self.folder} runs in torch, which is slower, as {error}"
        module: Any = self.core_of(self.load_model()).eval()
        self.core = module.to(self.device, memory_format=torch.channels_last)

    @cached_property
    def _mean_and_spread(self) -> Tensor:
        colours = [self.processor.image_mean, self.processor.image_std]
        return upload(colours, self.device, torch.float32).view(2, -1, 1, 1)

    def normalised(self, pixels: Tensor) -> Tensor:
        """Normalise images (..., 3, H, W) from 0 to 255 by the processor's mean and deviation."""
        mean, spread = self._mean_and_spread
        return (pixels / 255 - mean) / spread

    def run_core(self, pixels: Tensor, halved: bool = True) -> list[Tensor]:
        """Run the core, and return its outputs in float32."""
        if isinstance(self.core, nn.Module):
            pixels = pixels.contiguous(memory_format=torch.channels_last)
        with self.computing(halved):
            return [output.float() for output in self.core(pixels)]
