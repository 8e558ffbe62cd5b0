"""Masks from SAM, prompted by boxes."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

from hoipipe.models.perception.networks.inference import Transformer, limit_size

PROMPTS = 16  # per call of the mask decoder, which bounds its memory


class Segmenter(Transformer):
    auto = "SamModel"

    def segment(self, image: Image.Image, boxes: np.ndarray, _: np.ndarray) -> Iterator[np.ndarray]:
        """A mask per box, at the image's size. The image is encoded once."""
        small, _ = limit_size(image)
        inputs = self.processor(small, return_tensors="pt")
        sizes = inputs["original_sizes"], inputs["reshaped_input_sizes"]
        height, width = np.array(sizes[1][0].tolist())
        prompts = torch.tensor(boxes * np.tile([width / image.width, height / image.height], 2))
        with self.computing():
            encoded = self.model.get_image_embeddings(inputs["pixel_values"].to(self.device))
            logits = [
                self.model(
                    image_embeddings=encoded, input_boxes=chunk[None], multimask_output=False
                ).pred_masks[0]
                for chunk in prompts.float().to(self.device).split(PROMPTS)
            ]
        for low in torch.cat(logits).float().split(1):
            mask = self.processor.post_process_masks([low], *sizes)[0][0, 0].cpu().numpy()
            yield np.asarray(Image.fromarray(mask).resize(image.size))
