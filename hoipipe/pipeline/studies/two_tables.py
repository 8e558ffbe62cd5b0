"""Comparing two sets of predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hoipipe.metrics.intervals import Resampled, movers, summarise
from hoipipe.pipeline.scored_split import ScoredSplit


def compare_predictions(
    both: Sequence[object], scored: ScoredSplit, zero_shot: str, resamples: int
) -> dict[str, Any]:
    """The table of B's gain over A, with the classes that moved. Each is a `Path` or a table."""
    names = [
        f"{letter}: {given}" if isinstance(given, Path) else letter
        for letter, given in zip("AB", both, strict=True)
    ]
    protocol = scored.protocol(zero_shot)
    predictions = [scored.read_predictions(given) for given in both]  # B is checked before any work
    first, second = (Resampled.of(protocol, triplets, resamples) for triplets in predictions)
    result = summarise(protocol, {names[0]: [first], names[1]: [second]}, baseline=names[0])
    return result | {"moved": movers(scored.truth, first, second)}
