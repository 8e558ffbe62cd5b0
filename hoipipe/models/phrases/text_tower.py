"""The text half of a model such as SigLIP. Importing it imports torch."""

from typing import Any

import numpy as np
import torch
import transformers

from hoipipe.errors import HoipipeError
from hoipipe.models.perception.implementations.transformers_network import quietly


class TextTower:
    """Embeds phrases on the CPU, one at a time, so that none depends on the others or on a device."""

    def __init__(self, folder: str) -> None:
        with quietly():
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
            self.model: Any = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32
            ).eval()
        self.length = self.model.config.text_config.max_position_embeddings

    def tokens(self, phrase: str) -> list[int]:
        """A phrase's tokens. SigLIP learned from text that was padded to the full length."""
        tokens = self.tokenizer(phrase, padding="max_length", max_length=self.length)["input_ids"]
        if len(tokens) > self.length:
            raise HoipipeError(
                f"{phrase!r} has {len(tokens)} tokens, and the text model reads {self.length}; "
                "use fewer words"
            )
        return list(tokens)

    @torch.inference_mode()
    def embed(self, phrase: str) -> np.ndarray:
        """(D,): a phrase's embedding, of length 1, in float16."""
        embedding = self.model.text_model(torch.tensor([self.tokens(phrase)])).pooler_output[0]
        return np.array((embedding / embedding.norm()).half().numpy())
