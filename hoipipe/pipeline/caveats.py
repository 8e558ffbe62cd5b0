"""What a reader of a run's scores must know of its data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hoipipe.errors import listing
from hoipipe.pipeline.input_checks import objects_never_named

if TYPE_CHECKING:
    from hoipipe.pipeline.experiment import Experiment


def notes(run: "Experiment") -> list[str]:
    """A sentence for each thing that makes the scores higher or lower than they seem."""
    found = []
    if annotations := run.graph.annotations:
        found.append(f"The head was given the test images' annotated {listing(annotations)}.")
    if run.training_set.copies:
        found.append(run.training_set.copies_note)
    if skipped := len(run.test.bad):
        found.append(f"{skipped} images were skipped; their labels count as missed.")
    if unnamed := objects_never_named(run.graph, run.test):
        found.append(f"The boxes have no name for {listing(unnamed)}; those count as missed.")
    truth, training = run.data.for_scoring
    if training and len(untrained := np.setdiff1d(truth.classes, training.classes)):
        names = listing(truth.vocabulary.class_names[number] for number in untrained)
        found.append(f"These classes have no label in {training.name}: {names}.")
    return found


def _boxes(annotations: list[str]) -> str:
    """Which boxes the scores were made with. Detected ones may come with other annotations."""
    if "boxes" in annotations:
        return "annotated pairs" if "pairs" in annotations else "annotated"
    if annotations:
        return f"detected, with annotated {' and '.join(annotations)}"
    return "detected"


def with_caveats(scores: dict[str, Any], run: "Experiment") -> dict[str, Any]:
    """The result of `evaluate`, with the same facts as entries and as notes."""
    return scores | {
        "boxes": _boxes(run.graph.annotations),
        "annotations": run.graph.annotations,
        "copies_left_out": len(run.training_set.copies),
        "notes": scores["notes"] + notes(run),
    }
