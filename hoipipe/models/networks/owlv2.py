"""Boxes from OWLv2, whose objects are named in text."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from hoipipe.data.verbs.phrasing import object_phrase
from hoipipe.errors import HoipipeError
from hoipipe.models.networks.detr import TransformersDetector
from hoipipe.models.networks.torch_network import limited_size
from hoipipe.models.networks.transformers_network import quietly
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage
from hoipipe.models.perception.network import NetworkConfig

MOST_BOXES = 300  # kept per image; the model gives thousands, one for each patch


class Patches(nn.Module):
    """OWLv2's core, which needs no prompt: each patch's features (B, P, C) and raw box (B, P, 4)."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        grid, _ = self.detector.image_embedder(pixels)
        features = grid.flatten(1, 2)
        return features, self.detector.box_predictor(features, grid)


class PromptedDetector(TransformersDetector):
    """OWLv2 as a detector. Object names are embedded once, and each box takes the best-scoring name."""

    model_class = "Owlv2ForObjectDetection"
    has_queries = False  # its boxes are in the order of its patches

    def __init__(self, folder: str, config: NetworkConfig, device: str) -> None:
        super().__init__(folder, config, device)
        self.names = config.objects
        model = self.load_model()
        with quietly():
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        with torch.no_grad():
            prompts = [self._embed(model.owlv2, tokenizer, name) for name in self.names]
        self.prompts = torch.stack(prompts, 1).to(device)  # (1, names, D)
        self.class_head = model.class_head.to(device)

    def _embed(self, towers: Any, tokenizer: Any, name: str) -> Tensor:
        with quietly():
            tokens = tokenizer(object_phrase(name), return_tensors="pt")["input_ids"]
        longest = self.config.text_config.max_position_embeddings
        if tokens.shape[1] > longest:
            raise HoipipeError(
                f"the prompt for {name!r} has {tokens.shape[1]} tokens, and OWLv2 reads {longest}; "
                "use fewer words"
            )
        embedding: Tensor = towers.text_projection(towers.text_model(tokens).pooler_output)
        return embedding

    def core_of(self, model: Any) -> nn.Module:
        return Patches(self.with_halved_backbone(model))

    def takes_int8(self, name: str) -> bool:
        return "vision_model" in name

    def queries(self, pixels: Tensor) -> list[Tensor]:
        """Return each patch's logit for each name, and its box."""
        features, boxes = self.run_core(pixels, halved=False)
        with self.computing(halved=False):
            logits, _ = self.class_head(features, self.prompts.expand(len(pixels), -1, -1), None)
        return [logits, boxes]

    def extent(self, image: InputImage) -> np.ndarray:
        """Return the size of the square to which the image is padded, at its right or below."""
        seen = np.array(limited_size(image.size))
        return np.asarray(seen.max() / seen * image.size)

    def detect(self, images: Sequence[InputImage]) -> Iterator[DetectedBoxes]:
        """Return only the best `MOST_BOXES` of each image."""
        return (
            boxes[np.argsort(-boxes.score, kind="stable")[:MOST_BOXES]]
            for boxes in super().detect(images)
        )
