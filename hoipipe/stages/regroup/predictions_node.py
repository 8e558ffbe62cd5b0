"""The predictions as a node of the graph: each image's triplets, with their final scores."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data.arrays import Record
from hoipipe.data.split import ScoredTriplets
from hoipipe.data.translation import translate_triplets
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import ImageNode, reader_for
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.regroup.candidates import join_candidates
from hoipipe.stages.regroup.fitting import FittedRegrouping, settings_in_use
from hoipipe.stages.regroup.regrouping_node import RegroupingNode
from hoipipe.stages.score.score_records import read_scores
from hoipipe.stages.score.scores_node import ScoresNode

IMAGES_AT_ONCE = 32  # which keeps the tables of rivals in the processor's cache
MOST_PAIRS = 100_000


def _few_at_a_time(shard: ShardInputs) -> Iterator[tuple[range, list[Record]]]:
    """Runs of images with their score records, which end early after a crowded image."""
    start = 0
    records = []
    for row in range(len(shard)):
        records.append(read_scores(shard.reader, row))
        pairs = sum(len(record["human"]) for record in records)
        if len(records) == IMAGES_AT_ONCE or pairs >= MOST_PAIRS or row + 1 == len(shard):
            yield range(start, row + 1), records
            start = row + 1
            records = []


def final_triplets(fitted: FittedRegrouping, records: list[Record]) -> ScoredTriplets:
    """The triplets that regrouping keeps. It empties `records`, as a crowd needs the room."""
    candidates, triplets = join_candidates(records, fitted.vocabulary, fitted.settings.streams)
    records.clear()
    scores = fitted.scores(candidates)
    del candidates
    return replace(triplets, score=scores)[scores > 0]


def _regroup(fitted: FittedRegrouping, shard: ShardInputs) -> Results:
    for rows, records in _few_at_a_time(shard):
        columns = dict(vars(final_triplets(fitted, records)))
        edges = columns.pop("image").searchsorted(np.arange(len(rows) + 1))
        for row, (start, stop) in zip(rows, pairwise(edges), strict=True):
            record = {name: values[start:stop] for name, values in columns.items()}
            yield row, {PredictionsNode.kind: record}


class PredictionsNode(ImageNode):
    """Each image's triplets after Eq. 1 and regrouping."""

    stage = "regroup"
    kind = "predictions"
    suffix = ".parquet"

    def __init__(self, scores: ScoresNode, regrouping: RegroupingNode) -> None:
        super().__init__(scores.cache, [scores, regrouping])
        self.scores = scores
        self.regrouping = regrouping

    @cached_property
    def fitted(self) -> FittedRegrouping:
        """The constants that it applies, for the classes that are scored."""
        fitted = self.regrouping.fitted()
        vocabulary = self.scores.vocabulary
        return fitted if vocabulary == fitted.vocabulary else fitted.for_vocabulary(vocabulary)

    def settings(self) -> dict[str, Any]:
        """Those in use, as they were fitted. Until they are, none is known."""
        if self.waits_for():
            return {}
        return self.fitted.settings.keyed(*settings_in_use(self.fitted.settings))

    def inputs(self) -> dict[str, str]:
        """The prior, and the calibration if it applies."""
        fitted = self.fitted
        inputs = {"prior": digest(vars(fitted.prior))}
        if fitted.settings.calibrate and fitted.calibration:
            inputs["calibration"] = digest(fitted.calibration.lines)
        return inputs

    def notes(self) -> dict[str, Any]:
        """The vocabulary that numbers its actions and categories."""
        return {"vocabulary": asdict(self.fitted.vocabulary)}

    def computation(self) -> Computation:
        """Fuses each candidate's factors, and settles rivals."""
        return partial(_regroup, self.fitted)

    def read(self, subset: Subset, vocabulary: Vocabulary) -> ScoredTriplets:
        """These images' predictions, numbered by the rows of their set and by `vocabulary`."""
        reader = reader_for([self], subset)
        parts = []
        for place, row in enumerate(subset.rows):
            record = reader.read(self.name, place)
            parts.append(ScoredTriplets(np.full(len(record["score"]), row), **record))
        return translate_triplets(
            ScoredTriplets.concatenate(parts), self.fitted.vocabulary, vocabulary
        )
