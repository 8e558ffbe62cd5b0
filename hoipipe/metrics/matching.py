"""Which labelled triplet each detection would count for, whatever its score."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hoipipe.data.arrays import best_of_runs, join_in_blocks
from hoipipe.data.split import Split
from hoipipe.metrics.ranking import Ranking, first_claims


@dataclass(frozen=True)
class Matches:
    """Per detection. None of it depends on the scores."""

    split: Split
    label: np.ndarray  # its class
    image: np.ndarray
    target: np.ndarray  # the triplet that it fits, or -1
    counts: np.ndarray  # false where the protocol ignores it
    eleven_points: bool  # whether AP is the mean precision at eleven recalls, or the whole area

    def order(self, scores: np.ndarray) -> np.ndarray:
        """By class and falling score. Ties keep image order, then row order."""
        order = np.argsort(self.image, kind="stable")
        order = order[np.argsort(-scores[order], kind="stable")]
        narrow = np.min_scalar_type(-len(self.split.vocabulary.class_names) - 1)
        return order[np.argsort(self.label.astype(narrow)[order], kind="stable")]

    def ranked(self, order: np.ndarray) -> Ranking:
        split, rows = self.split, order[self.counts[order]].astype(np.int32)
        return Ranking(
            rows,
            self.label.astype(np.int32)[rows],
            self.image.astype(np.int32)[rows],
            first_claims(self.target[rows]),
            split.classes,
            split.triplets.image,
            len(split.vocabulary.class_names),
            eleven_points=self.eleven_points,
        )


def best_match(
    keys: np.ndarray, others: np.ndarray, overlap: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the other row of equal key with the most overlap (the first on ties), and that."""
    best, most = np.full(len(keys), -1), np.zeros(len(keys))
    order = np.argsort(others, kind="stable")
    for rows, found in join_in_blocks(keys, others[order]):
        found = order[found]
        values = overlap(rows, found)
        top = best_of_runs(rows, values)
        best[rows[top]], most[rows[top]] = found[top], values[top]
    return best, most
