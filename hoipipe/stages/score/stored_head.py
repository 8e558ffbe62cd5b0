"""A trained head before it is loaded. No torch is imported until then."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hoipipe.cache.artifact import StoredFile
from hoipipe.cache.file_formats import TensorFile
from hoipipe.errors import HoipipeError
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.models.runtime.process import loaded_once
from hoipipe.settings.own_parts import HEAD
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.phrases.asked_verbs import AskedVerbs
from hoipipe.stages.train.model_file import read_card

if TYPE_CHECKING:
    from hoipipe.models.heads.head import Head


@dataclass(frozen=True, eq=False)
class StoredHead:
    """The head in a model's `file`. `code` is the hash of a user's own class, if it is one."""

    file: StoredFile
    settings: Settings
    code: str
    asked: AskedVerbs | None = None
    buffers: Mapping[str, np.ndarray] = field(default_factory=dict)  # those of `asked`

    def _load(self, device: str) -> "Head":
        import torch

        from hoipipe.models.heads.head import build_head

        path = self.file.verified()
        card = read_card(path)
        vocabulary = self.asked.vocabulary if self.asked else card.vocabulary
        head = build_head(self.settings.head, vocabulary, card.inputs, self.settings.own.get(HEAD))
        tensors = TensorFile.open(path).tensors()
        if self.asked:
            tensors = self.asked.over(tensors, self.buffers)
        try:
            head.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()})
        except RuntimeError as error:
            raise HoipipeError(f"{path}: its weights do not fit the head. {error}") from error
        return head.to(device).eval()

    def open(self, device: str) -> "Head":
        """The head, ready to score. A process loads it once."""
        prepare_process(device)
        key = self.file, repr(self.settings.head), self.code, self.asked and self.asked.key, device
        return loaded_once(key, partial(self._load, device))
