"""What training does around a head's loss: its phases, and what happens as they begin."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hoipipe.models.heads.inputs import Example


@dataclass(frozen=True)
class Phase:
    """A part of training, with its own length, learning rate and batch size."""

    name: str
    epochs: float = 1  # its share of all the epochs
    rate: float = 1  # a factor on the learning rate
    batch: int = 1  # a factor on the batch size


class Curriculum:
    """How a head is trained: its phases, and the hooks that training calls.

    This one has a single phase, and its hooks do nothing. A head that needs more has a subclass.
    """

    def phases(self) -> list[Phase]:
        """The phases, in order."""
        return [Phase("training")]

    def begin(self, phase: str) -> None:
        """Prepare for a phase, as it starts or resumes."""

    def augment(self, example: Example, image: int, random: np.random.Generator) -> Example:
        """A training example as the head is to see it. `image` is its position in the corpus."""
        return example

    def findings(self) -> dict[str, Any]:
        """Measurements of the trained head, to be stored with it."""
        return {}
