"""What every head offers to training and scoring."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.appearance import Appearance
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.inputs import Corpus, Example, InputSizes
from hoipipe.settings.head_settings import HeadSettings


@dataclass(frozen=True)
class Phase:
    """A stretch of training, with its shares of the epochs and the rate, and multiple of the batch."""

    name: str
    epochs: float = 1
    rate: float = 1
    batch: int = 1


class Head(nn.Module):
    """Scores every action of every pair in a `Batch`.

    `score` returns probabilities by name: `interactiveness` (P,), and its `streams` (P, A).
    """

    epoch_scale: ClassVar[float]  # the default schedule has epoch_scale · images^-0.3 epochs
    streams: ClassVar[tuple[str, ...]] = ("action",)
    sees_rivals: ClassVar[bool] = False  # then it gets whole images, and each instance once
    by_vocabulary: ClassVar[tuple[str, ...]]  # sub-modules with a row per action or category
    by_backbone: ClassVar[tuple[str, ...]] = ()  # sub-modules that read or rebuild appearance
    admitted: Tensor  # (objects + 1, actions): the compatibility mask
    interactive: Tensor

    def __init__(self, settings: Any, vocabulary: Vocabulary, inputs: InputSizes) -> None:
        super().__init__()
        self.settings, self.vocabulary, self.inputs = settings, vocabulary, inputs
        self.appearance = Appearance(inputs)
        self.register_buffer("admitted", torch.tensor(vocabulary.declared))
        self.register_buffer("interactive", torch.tensor(vocabulary.interactive), persistent=False)

    def score(self, batch: Batch) -> dict[str, Tensor]:
        """This serves a head whose `forward` gives logits of the actions and of interactiveness."""
        actions, interactiveness = self(batch)
        return {"action": actions.sigmoid(), "interactiveness": interactiveness.sigmoid()}

    def losses(self, batch: Batch, phase: str) -> dict[str, Tensor]:
        """Weighted terms by name. Training minimises their sum."""
        raise NotImplementedError

    def phases(self) -> list[Phase]:
        return [Phase("training")]

    def begin(self, phase: str, corpus: Corpus) -> None:
        """Called as a phase starts or resumes."""

    def augment(self, example: Example, image: int, random: np.random.Generator) -> Example:
        """Called on each training example."""
        return example

    def findings(self, corpus: Corpus) -> dict[str, Any]:
        """Measurements of the trained head, to be stored with it."""
        return {}

    def interacts(self, batch: Batch) -> Tensor:
        """(P,): the interactiveness label."""
        assert batch.labels is not None
        return (batch.labels & self.interactive).any(1).float()

    def object_categories(self, batch: Batch) -> Tensor:
        """(P,), where "no object" comes after the last category."""
        return batch.category[batch.target].masked_fill(batch.alone, len(self.vocabulary.objects))


def build_head(settings: HeadSettings, vocabulary: Vocabulary, inputs: InputSizes) -> Head:
    head: Head = resolve_name(settings.implementation)(settings, vocabulary, inputs)
    return head
