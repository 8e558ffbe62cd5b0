"""SigLIP's two towers: embeddings of windows of an image, and of phrases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.boxes import clip
from hoipipe.errors import HoipipeError
from hoipipe.models.networks.transformers_network import Shapes, TransformersNetwork, quietly
from hoipipe.models.perception.interfaces import InputImage
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.runtime.tensors import Download, upload


class PooledTower(nn.Module):
    """SigLIP's core: from images to unnormalised embeddings (B, D), in the space of its phrases."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = model.vision_model

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (self.tower(pixels).pooler_output,)


class CloseUpEncoder(TransformersNetwork):
    """SigLIP's image tower, for windows of an image. Each is stretched to a square, as in training."""

    gpu_batch = 32

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        super().__init__(folder, config, device)
        self.side = self.config.vision_config.image_size
        self.width = self.config.vision_config.hidden_size
        self.start()

    def core_of(self, model: Any) -> nn.Module:
        return PooledTower(model)

    def example_shapes(self) -> Shapes:
        return [(self.side, self.side)]

    def read_ahead(self, image: InputImage) -> InputImage:
        """Only decode the image, since the windows are cut before they are scaled."""
        return replace(image, decoded=image.reduced)

    def _cut(
        self, photo: Image.Image, full_size: tuple[int, int], window: np.ndarray
    ) -> np.ndarray:
        scaled = window * np.tile(np.divide(photo.size, full_size), 2)
        box = tuple(clip(scaled, *photo.size).tolist())
        size = self.side, self.side
        return np.array(photo.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=3))

    def _split(self, arriving: Download, counts: Sequence[int]) -> Iterator[np.ndarray]:
        embeddings = torch.cat(arriving.wait()).numpy()
        if not np.isfinite(embeddings).all():
            raise HoipipeError("the close-ups' embeddings are not finite; raise text.precision")
        yield from np.split(embeddings, np.cumsum(counts)[:-1])

    def embed(
        self, images: Sequence[InputImage], windows: Sequence[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Return, per image, the unit embeddings (K, D) of its windows (K, 4), of which it has some."""
        photos = (image.reduced for image in images)
        cuts = [
            self._cut(photo, image.size, window)
            for image, photo, image_windows in zip(images, photos, windows, strict=True)
            for window in image_windows
        ]
        pixels = self.normalised(upload(np.stack(cuts), self.device).permute(0, 3, 1, 2))
        # On a CPU, no other window may change a window's rounding.
        batches = [pixels] if self.device == "cuda" else pixels.split(1)
        embeddings = [functional.normalize(self.run_core(batch)[0]) for batch in batches]
        return self._split(Download(embeddings), list(map(len, windows)))


class TextTower:
    """SigLIP's text tower. It embeds one phrase at a time on the CPU, so no batch or device matters."""

    def __init__(self, folder: str) -> None:
        with quietly():
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
            self.model: Any = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32
            ).eval()
        self.length = self.model.config.text_config.max_position_embeddings

    def tokens(self, phrase: str) -> list[int]:
        """Tokenise a phrase, padded to the full length as in SigLIP's training. Raise if it is longer."""
        tokens = self.tokenizer(phrase, padding="max_length", max_length=self.length)["input_ids"]
        if len(tokens) > self.length:
            raise HoipipeError(
                f"{phrase!r} has {len(tokens)} tokens, and the text model reads {self.length}; "
                "use fewer words"
            )
        return list(tokens)

    @torch.inference_mode()
    def embed(self, phrase: str) -> np.ndarray:
        """Return a phrase's unit embedding (D,), in float16."""
        embedding = self.model.text_model(torch.tensor([self.tokens(phrase)])).pooler_output[0]
        return np.array((embedding / embedding.norm()).half().numpy())
