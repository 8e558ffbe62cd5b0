"""Masks from SAM, prompted by boxes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hoipipe.data.masks import encode_mask
from hoipipe.errors import HoipipeError
from hoipipe.models.networks.transformers_network import Shapes, TransformersNetwork
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage, Segmenter
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.models.runtime.tensors import Download, upload

PROMPTS = 16  # per image and call of the mask decoder, which bounds its memory


class SamEncoder(nn.Module):
    """SAM's core: from padded images to embeddings (B, C, 64, 64) that prompts are decoded against."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.vision_encoder

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        with pixels.device:  # or each layer would make its indices on the host, and wait for them
            return (self.encoder(pixels)[0],)


class Sam(TransformersNetwork, Segmenter):
    """The Segment Anything Model. Its small decoder always runs in torch, and never in int8."""

    model_class = "SamModel"
    gpu_batch = 4  # each image's attention takes 2 GB

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        super().__init__(folder, config, device)
        self.start()
        decoder = self.load_model()
        decoder.vision_encoder = None
        self.decoder = decoder.to(device)

    def core_of(self, model: Any) -> nn.Module:
        return SamEncoder(model)

    def takes_int8(self, name: str) -> bool:
        """Leave out the neck, whose output the decoder reads."""
        return "layers" in name.split(".")

    def example_shapes(self) -> Shapes:
        side = self.config.vision_config.image_size
        return [(side, side)]

    def _decode(self, embeddings: Tensor, prompts: Sequence[np.ndarray]) -> list[Tensor]:
        """Return, per image, its masks' coarse logits (boxes, 1, h, w). No box affects another's mask."""
        most = max(map(len, prompts))
        repeated = np.stack([np.resize(boxes, (most, 4)) for boxes in prompts])
        with self.computing():
            outputs = [
                self.decoder(image_embeddings=embeddings, input_boxes=some, multimask_output=False)
                for some in upload(repeated, self.device, torch.float32).split(PROMPTS, 1)
            ]
        logits = torch.cat([output.pred_masks for output in outputs], 1).float()
        return [padded[: len(boxes)] for padded, boxes in zip(logits, prompts, strict=True)]

    def _masks(self, image: InputImage, inputs: dict[str, Any], logits: Download) -> list[str]:
        encoded = []
        for coarse in logits.wait()[0].split(1):
            if not coarse.isfinite().all():
                raise HoipipeError("SAM's masks are not finite; raise detect.precision")
            mask = self.processor.post_process_masks([coarse], **inputs)[0][0, 0].numpy()
            encoded.append(encode_mask(np.asarray(Image.fromarray(mask).resize(image.size))))
        return encoded

    def segment_batch(
        self, images: Sequence[InputImage], instances: Sequence[DetectedBoxes]
    ) -> Iterator[list[str]]:
        squares = []
        sizes = []
        prompts = []
        for image, boxes in zip(images, instances, strict=True):
            inputs = self.processor(self.uploaded(image), input_data_format="channels_first")
            squares.append(inputs["pixel_values"][0])
            sizes.append(
                {name: inputs[name] for name in ("original_sizes", "reshaped_input_sizes")}
            )
            height, width = map(int, inputs["reshaped_input_sizes"][0])
            prompts.append(boxes.box * np.tile(np.divide((width, height), image.size), 2))
        (embeddings,) = self.run_core(torch.stack(squares))
        logits = [Download([coarse]) for coarse in self._decode(embeddings, prompts)]
        return map(self._masks, images, sizes, logits)

    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        return next(self.segment_batch([image], [instances]))
