"""What a reader of a run's scores must know of its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hoipipe.errors import counted, listing
from hoipipe.pipeline.runs.input_checks import objects_never_named
from hoipipe.pipeline.runs.stage_graph import Perception
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.sources import AnnotationSource

ASKED = "The model was given this dataset's classes as phrases."


@dataclass(frozen=True)
class Caveats:
    """The things that make a run's scores on the `scored` images higher or lower than they seem."""

    perception: Perception
    scored: Subset
    of_model: Sequence[str]  # sentences on what its model has learned, and what not
    copies: int = 0  # of test images, which were left out of training
    near_identical: Sequence[int] = ()  # the rows of the images that look like one it learned from

    @property
    def annotations(self) -> list[str]:
        """What the head is given of the labels of the images that it scores."""
        given = [
            setting.removeprefix("detect.")
            for setting, source in self.perception.sources.items()
            if isinstance(source, AnnotationSource)
        ]
        if self.perception.settings.score.pairs == "annotated":
            given.append("pairs")
        return given

    @property
    def boxes(self) -> str:
        """Which boxes the scores were made with. Detected ones may come with other annotations."""
        annotations = self.annotations
        if "boxes" in annotations:
            return "annotated pairs" if "pairs" in annotations else "annotated"
        if annotations:
            return f"detected, with annotated {' and '.join(annotations)}"
        return "detected"

    def notes(self) -> list[str]:
        """A sentence for each."""
        notes = []
        if self.annotations:
            notes.append(
                f"The head was given the test images' annotated {listing(self.annotations)}."
            )
        if skipped := len(self.scored.images) - len(self.scored):
            notes.append(f"{skipped} images were skipped; their labels count as missed.")
        if unnamed := objects_never_named(self.perception, self.scored.images):
            notes.append(f"The boxes have no name for {listing(unnamed)}; those count as missed.")
        if self.near_identical:
            names = self.scored.images.labels.images.name[list(self.near_identical)]
            notes.append(
                f"Near-identical to an image that the model learned from: "
                f"{counted(len(names), 'test image')} ({listing(names, 3)}). If they are frames of "
                "one clip, the score is too high; keep each clip in one split."
            )
        return [*notes, *self.of_model]

    def added_to(self, scores: dict[str, Any]) -> dict[str, Any]:
        """A protocol's result, with these as entries and as notes."""
        return scores | {
            "boxes": self.boxes,
            "annotations": self.annotations,
            "copies_left_out": self.copies,
            "near_identical": len(self.near_identical),
            "notes": scores["notes"] + self.notes(),
        }
