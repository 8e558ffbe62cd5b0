"""Masks from SAM, prompted by boxes."""

import numpy as np
import torch
from PIL import Image

from hoipipe.models.perception.implementations.inference import (
    TransformersNetwork,
    encode_mask,
    limit_size,
)
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage, Segmenter

PROMPTS = 16  # per call of the mask decoder, which bounds its memory


class Sam(TransformersNetwork, Segmenter):
    """The Segment Anything Model."""

    model_class = "SamModel"

    def segment(self, image: InputImage, instances: DetectedBoxes) -> list[str]:
        """A mask per box. The image is encoded once."""
        limited, _ = limit_size(image.pixels)
        inputs = self.processor(limited, return_tensors="pt")
        sizes = inputs["original_sizes"], inputs["reshaped_input_sizes"]
        height, width = inputs["reshaped_input_sizes"][0].tolist()
        factors = np.divide((width, height), image.size)
        prompts = torch.tensor(instances.box * np.tile(factors, 2)).float().to(self.device)
        with self.computing():
            encoded = self.model.get_image_embeddings(inputs["pixel_values"].to(self.device))
            logits = [
                self.model(
                    image_embeddings=encoded, input_boxes=some[None], multimask_output=False
                ).pred_masks[0]
                for some in prompts.split(PROMPTS)
            ]
        encoded_masks = []
        for coarse in torch.cat(logits).float().split(1):
            mask = self.processor.post_process_masks([coarse], *sizes)[0][0, 0].cpu().numpy()
            encoded_masks.append(encode_mask(np.asarray(Image.fromarray(mask).resize(image.size))))
        return encoded_masks
