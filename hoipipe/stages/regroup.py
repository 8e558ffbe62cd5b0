"""The regroup stage: from a head's scores to each image's triplets, with their final scores.

`models/regrouping.py` has the arithmetic, and `train/fit_regrouping.py` fits the constants.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data.arrays import Record, take_or
from hoipipe.data.split import ScoredTriplets
from hoipipe.data.translation import translate_triplets
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.calibration import Calibration, calibrate
from hoipipe.models.regrouping import (
    Prior,
    ScoredCandidates,
    fuse,
    prior_from_shares,
    regroup,
)
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import FileNode, ImageNode, reader_for
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.score.node import ScoresNode
from hoipipe.stages.score.records import read_scores

# The values tried for a setting that is `auto`. The first stands unless another is clearly better.
GRIDS = {
    "power": (2.0, 0.5, 1.0, 4.0),
    "gate": (1.0, 0.0, 0.5, 2.0),
    "nis": (0.0, 0.01, 0.03, 0.1, 0.3),
    "min_score": (0.5, 0.1, 0.3, 0.7, 0.9),
    "object_rivalry": (0.5, 0.0, 0.25, 1.0, 2.0),
    "person_rivalry": (0.5, 0.0, 0.25, 1.0, 2.0),
}
# The settings that only one `regroup.method` reads.
ONLY_FOR = {
    "min_score": "exclusive",
    "beta": "exclusive",
    "prior": "exclusive",
    "object_rivalry": "soft",
    "person_rivalry": "soft",
}
IMAGES_AT_ONCE = 32  # which keeps the tables of rivals in the processor's cache
MOST_PAIRS = 100_000


def settings_in_use(settings: RegroupSettings) -> dict[str, Any]:
    """Return the settings that the chosen method reads, by their short names."""
    return {
        name: value
        for name, value in settings
        if ONLY_FOR.get(name, settings.method) == settings.method
    }


def unfitted(settings: RegroupSettings) -> RegroupSettings:
    """Return the settings with each `auto` replaced by the first value of its grid."""
    first_values = {
        name: grid[0] for name, grid in GRIDS.items() if getattr(settings, name) is None
    }
    return settings.changed(**first_values)


def free_settings(settings: RegroupSettings) -> list[str]:
    """Return the names of the settings in use that are `auto`, in the order in which they are fitted."""
    in_use = settings_in_use(settings)
    return [name for name in GRIDS if name in in_use and in_use[name] is None]


@dataclass(frozen=True)
class Regrouping:
    """The constants that turn a head's factors into final scores, for the classes of a `vocabulary`."""

    settings: RegroupSettings  # with none left `auto`
    shares: dict[str, np.ndarray]  # as `count_shares` gives them
    vocabulary: Vocabulary
    calibration: Calibration | None = None  # which applies under `regroup.calibrate`

    @cached_property
    def prior(self) -> Prior:
        """The prior under the settings in use, so that no other setting reaches a key through it."""
        in_use = RegroupSettings.of(settings_in_use(self.settings))
        return prior_from_shares(self.shares, in_use, self.vocabulary.class_names)

    def scores(self, candidates: ScoredCandidates) -> np.ndarray:
        """Return each candidate's final score, which is 0 for one that is deleted."""
        scores = regroup(candidates, fuse(candidates, self.settings), self.prior, self.settings)
        if self.settings.calibrate and self.calibration:
            return calibrate(self.calibration, scores, self.vocabulary.agent[candidates.action])
        return scores

    def for_vocabulary(self, other: Vocabulary) -> Self:
        """Adapt the constants to other classes. Each takes its verb's mean shares, or all verbs' mean."""
        ours = self.vocabulary
        if other == ours:
            return self
        rows = ours.join_actions(other)[other.class_actions]
        counts = np.bincount(ours.class_actions, minlength=len(ours.actions)).clip(1)
        takes_object = ~ours.agent[ours.class_actions]

        def carried(shares: np.ndarray) -> np.ndarray:
            by_action = np.bincount(ours.class_actions, shares, len(counts)) / counts
            mean = shares @ takes_object / max(takes_object.sum(), 1)
            return take_or(by_action, rows, absent=mean)

        shares = {name: carried(values) for name, values in self.shares.items()}
        return replace(self, shares=shares, vocabulary=other)

    def to_json(self) -> dict[str, Any]:
        """Return the constants as the cache and a model's card store them."""
        prior = {"exclusive": self.prior.exclusive} | self.shares
        stored: dict[str, Any] = {
            "settings": settings_in_use(self.settings),
            "prior": {name: values.tolist() for name, values in prior.items()},
        }
        return stored | {"calibration": self.calibration} if self.calibration else stored

    @classmethod
    def from_json(cls, stored: dict[str, Any], vocabulary: Vocabulary) -> Self:
        """Read stored constants. 0.1.0 stored only which classes are exclusive: shares of 1 and 0."""
        prior = {"unshared": stored["prior"]["exclusive"]} | stored["prior"]
        names = ("object_share", "person_share", "unshared")
        return cls(
            settings=RegroupSettings.of(RegroupSettings.added | stored["settings"]),
            shares={name: np.array(prior[name], float) for name in names},
            vocabulary=vocabulary,
            calibration=stored.get("calibration"),
        )


def _offsets(counts: Sequence[int]) -> np.ndarray:
    """Return the offset of each image's first row, once the rows of all images are concatenated."""
    return np.cumsum(counts) - counts


def join_candidates(
    records: Sequence[Record], vocabulary: Vocabulary, streams: Sequence[str]
) -> tuple[ScoredCandidates, ScoredTriplets]:
    """Concatenate score records into the candidates that form a class, and the same rows as triplets.

    A verb's score is the mean of `streams`, if the head has several. The triplets carry that score
    alone, and their images are positions in `records`.
    """
    joined = {name: np.concatenate([record[name] for record in records]) for name in records[0]}
    image = np.repeat(np.arange(len(records)), [len(record["pair"]) for record in records])
    pair = joined["pair"] + _offsets([len(record["human"]) for record in records])[image]
    first_instance = _offsets([len(record["box"]) for record in records])[image]
    first_person = _offsets([record["human"].max(initial=-1) + 1 for record in records])[image]
    person = joined["human"][pair]
    human = person + first_instance
    target = joined["object"][pair]
    target = np.where(target < 0, -1, target + first_instance)
    action = joined["action"].astype(np.int64)
    category = take_or(joined["category"], target, absent=-1)
    if "verb_score" in joined:
        verb_score = joined["verb_score"].astype(float)
    else:
        verb_score = np.mean([joined[stream] for stream in streams], 0).astype(float)
    interactiveness = np.where(vocabulary.interactive[action], joined["interactiveness"][pair], 1)
    detection = joined["detection"].astype(float)
    candidates = ScoredCandidates(
        human=person + first_person,
        object=target,
        action=action,
        label=vocabulary.class_table[category, action],
        verb_score=verb_score,
        interactiveness=interactiveness.astype(float),
        human_score=detection[human],
        object_score=take_or(detection, target, absent=1),
    )
    triplets = ScoredTriplets(
        image=image,
        action=action,
        category=category,
        score=verb_score,
        human_box=joined["box"][human],
        object_box=take_or(joined["box"], target, absent=np.nan),
    )
    in_a_class = candidates.label >= 0
    if in_a_class.all():
        return candidates, triplets
    return candidates[in_a_class], triplets[in_a_class]


def _few_at_a_time(shard: ShardInputs) -> Iterator[tuple[range, list[Record]]]:
    """Yield ranges of images with their score records. A range ends early once it has `MOST_PAIRS`."""
    start = 0
    records = []
    for row in range(len(shard)):
        records.append(read_scores(shard.reader, row))
        pairs = sum(len(record["human"]) for record in records)
        if len(records) == IMAGES_AT_ONCE or pairs >= MOST_PAIRS or row + 1 == len(shard):
            yield range(start, row + 1), records
            start = row + 1
            records = []


def final_triplets(fitted: Regrouping, records: list[Record]) -> ScoredTriplets:
    """Return the triplets that regrouping keeps. Empty `records`, to save memory on crowded images."""
    candidates, triplets = join_candidates(records, fitted.vocabulary, fitted.settings.streams)
    records.clear()
    scores = fitted.scores(candidates)
    del candidates
    return replace(triplets, score=scores)[scores > 0]


def _regroup(fitted: Regrouping, shard: ShardInputs) -> Results:
    for rows, records in _few_at_a_time(shard):
        columns = dict(vars(final_triplets(fitted, records)))
        edges = columns.pop("image").searchsorted(np.arange(len(rows) + 1))
        for row, (start, stop) in zip(rows, pairwise(edges), strict=True):
            record = {name: values[start:stop] for name, values in columns.items()}
            yield row, {PredictionsNode.kind: record}


class PredictionsNode(ImageNode):
    """The node of each image's final triplets, after score fusion and regrouping.

    `regrouping` has a finished model's constants, or is the node that fits them.
    """

    stage = "regroup"
    kind = "predictions"
    suffix = ".parquet"

    def __init__(self, scores: ScoresNode, regrouping: Regrouping | FileNode) -> None:
        fitted_here = [regrouping] if isinstance(regrouping, FileNode) else []
        super().__init__(scores.cache, [scores, *fitted_here])
        self.scores = scores
        self._regrouping = regrouping

    @cached_property
    def fitted(self) -> Regrouping:
        """The regrouping constants, adapted to the classes that are scored."""
        regrouping = self._regrouping
        if isinstance(regrouping, FileNode):
            stored = regrouping.stored_file().read_json()
            regrouping = Regrouping.from_json(stored, self.scores.trained_vocabulary)
        return regrouping.for_vocabulary(self.scores.vocabulary)

    def settings(self) -> dict[str, Any]:
        """Return the fitted settings in use, or none while they are still to be fitted."""
        if self.waits_for():
            return {}
        return self.fitted.settings.keyed(*settings_in_use(self.fitted.settings))

    def inputs(self) -> dict[str, str]:
        fitted = self.fitted
        inputs = {"prior": digest(vars(fitted.prior))}
        if fitted.settings.calibrate and fitted.calibration:
            inputs["calibration"] = digest(fitted.calibration)
        return inputs

    def notes(self) -> dict[str, Any]:
        return {"vocabulary": asdict(self.fitted.vocabulary)}

    def computation(self) -> Computation:
        return partial(_regroup, self.fitted)

    def read(self, subset: Subset, vocabulary: Vocabulary) -> ScoredTriplets:
        """Read these images' predictions, numbered by the rows of their set and by `vocabulary`."""
        reader = reader_for([self], subset)
        by_image = []
        for place, row in enumerate(subset.rows):
            record = reader.read(self.name, place)
            by_image.append(ScoredTriplets(np.full(len(record["score"]), row), **record))
        return translate_triplets(
            ScoredTriplets.concatenate(by_image), self.fitted.vocabulary, vocabulary
        )
