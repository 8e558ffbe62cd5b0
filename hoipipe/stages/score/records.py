"""The record of one image's scores, which holds only the candidates.

Per instance: `instance` (its row in the selection), `box`, `category`, and `detection` (its score).
Per pair: `human` and `object` (rows of those; -1 is "no object"), and `interactiveness`.
Per candidate: `pair` (a row of those), `action`, and a score in each of the head's streams.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hoipipe.cache.shard_reader import RecordReader
from hoipipe.data.arrays import Record
from hoipipe.models.heads.inputs import Pairs, SelectedInstances

SCORES = "scores"
SCORES_FORMAT = 2
INSTANCE_FIELDS = ("instance", "box", "category", "detection")


def _pair_fields(pairs: Pairs) -> Record:
    pair, action = np.nonzero(pairs.allowed)
    return {
        "human": pairs.human.astype(np.int32),
        "object": pairs.object.astype(np.int32),
        "pair": pair.astype(np.int32),
        "action": action.astype(np.min_scalar_type(pairs.allowed.shape[1])),
    }


def scores_record(
    instances: SelectedInstances, pairs: Pairs, scores: Mapping[str, np.ndarray]
) -> Record:
    """Build an image's record. `scores` has `interactiveness` (P,), and each stream where `allowed`."""
    described = instances.id, instances.box, instances.category, instances.score
    return dict(zip(INSTANCE_FIELDS, described, strict=True)) | _pair_fields(pairs) | dict(scores)


def without_low_scores(record: Record, streams: Sequence[str], least: float) -> Record:
    """Return the record without the candidates that score below `least` in every stream."""
    if not least:
        return record
    kept = np.max([record[name] for name in streams], 0) >= least
    return record | {name: record[name][kept] for name in ("pair", "action", *streams)}


def _from_format_1(dense: Record) -> Record:
    """Convert a record of format 1, which is dense.

    It has a row for each person with each instance and with no object, and 0 where there is no
    candidate.
    """
    other_fields = (*INSTANCE_FIELDS, "shape", "interactiveness")
    streams = {name: values for name, values in dense.items() if name not in other_fields}
    if "action" in streams:
        streams = {"verb_score": streams["action"]}
    allowed = next(iter(streams.values())) > 0
    rows = np.flatnonzero(allowed.any(1))
    _, columns = dense["shape"][0]
    human, column = np.divmod(rows, columns)
    pairs = Pairs(human, np.where(column == columns - 1, -1, column), allowed[rows])
    record = {name: dense[name] for name in INSTANCE_FIELDS} | _pair_fields(pairs)
    record["interactiveness"] = dense["interactiveness"][rows]
    return record | {name: values[allowed] for name, values in streams.items()}


def read_scores(reader: RecordReader, image: int) -> Record:
    """Read an image's record, and convert it if it is stored in an older format."""
    record = reader.read(SCORES, image)
    return _from_format_1(record) if "shape" in record else record
