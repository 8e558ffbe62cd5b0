"""What training does around a head's loss: its phases, and what happens as they begin."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from hoipipe.models.heads.inputs import Example

MEASURED_SIZES = (300, 4000, 36_000)  # images


@dataclass(frozen=True)
class AutomaticEpochs:
    """The epochs that a head needs `on_few` images (300), `on_some` (4,000) and `on_many` (36,000)."""

    on_few: float
    on_some: float
    on_many: float

    def on(self, images: int) -> float:
        """The epochs for any number of images: between those sizes on a log scale, and level beyond."""
        return float(np.interp(np.log(images), np.log(MEASURED_SIZES), astuple(self)))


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
