"""What training does around a head's loss: its phases, and what happens as they begin."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hoipipe.models.heads.inputs import Example


@dataclass(frozen=True)
class Phase:
    """A part of training, with its shares of the epochs and the rate, and its multiple of the batch."""

    name: str
    epochs: float = 1
    rate: float = 1
    batch: int = 1


class Curriculum:
    """One phase, in which nothing special happens. A head that needs more has a subclass."""

    def phases(self) -> list[Phase]:
        """The phases, in order."""
        return [Phase("training")]

    def begin(self, phase: str) -> None:
        """Called as a phase starts or resumes."""

    def augment(self, example: Example, image: int, random: np.random.Generator) -> Example:
        """Called on each training example. `image` is its position in the corpus."""
        return example

    def findings(self) -> dict[str, Any]:
        """Measurements of the trained head, to be stored with it."""
        return {}
