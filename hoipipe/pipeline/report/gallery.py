"""The report's pictures, each with its best predictions, its missed pairs and what the head saw."""

import base64
import io
from typing import Any

import numpy as np

from hoipipe.data.arrays import starts
from hoipipe.data.formats.joining import from_table, to_table
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.errors import ImageError
from hoipipe.metrics.diagnosis import CORRECT, MISSED
from hoipipe.metrics.protocols import protocol_for
from hoipipe.models.regrouping import fuse
from hoipipe.pipeline.experiment import Experiment
from hoipipe.pipeline.findings import Findings
from hoipipe.stages.regroup.candidates import join_candidates
from hoipipe.stages.score.score_records import read_scores

MOST_PICTURES, MOST_BYTES = 240, 14 * 10**6
THUMBNAIL = (480, 480)
PAIRS_SHOWN = 25


def _numbers(values: np.ndarray) -> Any:
    return None if np.isnan(values).any() else values.round().astype(int).tolist()


def _pair(
    label: int, kind: int | None, score: float | None, human: np.ndarray, target: np.ndarray
) -> Any:
    shown = None if score is None else float(f"{score:.3g}")
    return {
        "label": int(label),
        "kind": kind,
        "score": shown,
        "human": _numbers(human),
        "object": _numbers(target),
    }


def _choose(findings: Findings) -> list[int]:
    """Images that exist. Those with a class's most confident errors come first, class by class."""
    ranking, truth = findings.diagnosis.ranking, findings.truth
    wrong = np.flatnonzero(findings.diagnosis.kind != CORRECT)
    first = starts(ranking.label[wrong])
    place = np.arange(len(wrong)) - np.flatnonzero(first)[first.cumsum() - 1]
    order = [*ranking.image[wrong[np.argsort(place, kind="stable")]].tolist(), *range(len(truth))]
    paths = {row: truth.images.path(row) for row in order}
    return [row for row, path in paths.items() if path is None or path.is_file()][:MOST_PICTURES]


def _picture(truth: Split, row: int) -> dict[str, Any]:
    image, content = truth.load_image(row), io.BytesIO()
    size = image.size
    image.thumbnail(THUMBNAIL)
    image.save(content, "JPEG", quality=72)
    source = "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
    return {"name": truth.images.name[row], "size": size, "source": source}


def _pairs(findings: Findings, row: int) -> list[Any]:
    diagnosis, found, truth = findings.diagnosis, findings.detections, findings.truth
    ranking, pairs = diagnosis.ranking, []
    own = np.flatnonzero(ranking.image == row)
    own = own[np.argsort(-found.score[ranking.row[own]], kind="stable")]
    for place in own[(np.arange(len(own)) < PAIRS_SHOWN) | ranking.hit[own]]:
        at, kind = ranking.row[place], int(diagnosis.kind[place])
        pairs.append(
            _pair(
                ranking.label[place],
                kind,
                found.score[at],
                found.human_box[at],
                found.object_box[at],
            )
        )
    links = truth.triplet_rows(row)
    for at in np.flatnonzero(diagnosis.fate[links] >= MISSED) + links.start:
        human, target = (boxes[at] for boxes in truth.pair_boxes)
        pairs.append(_pair(truth.classes[at], int(diagnosis.fate[at]), None, human, target))
    return pairs


def _before(found: ScoredTriplets, truth: Split) -> list[Any]:
    label = truth.vocabulary.class_table[found.category, found.action]
    rows = np.flatnonzero(protocol_for(truth).headline_classes[label])
    rows = rows[np.argsort(-found.score[rows], kind="stable")[:PAIRS_SHOWN]]
    return [
        _pair(label[r], None, found.score[r], found.human_box[r], found.object_box[r]) for r in rows
    ]


def _add_stages(run: Experiment, truth: Split, cards: dict[int, dict[str, Any]]) -> None:
    """Object parts, skeletons, and the pairs as they were before regrouping."""
    model, scores, _ = run.score()
    rows = np.intersect1d(list(cards), run.test.good).astype(int)
    reader = run.reader([scores, *run.graph.upto("parts")], run.test, rows)
    settings, vocabulary = run.fitted(model, scores).settings, run.vocabulary
    for place, row in enumerate(rows.tolist()):
        card, boxes = cards[row], reader.read("selection", place)["box"]
        card["instances"] = [{"box": _numbers(box)} for box in boxes]
        parts = reader.read("object_parts", place) if "object_parts" in reader else {}
        for instance, box, valid in zip(
            card["instances"], parts.get("box", ()), parts.get("valid", ()), strict=False
        ):
            instance["parts"] = _numbers(box[valid])
        for instance, pose in zip(
            card["instances"],
            reader.read("keypoints", place)["keypoints"] if "keypoints" in reader else (),
            strict=False,
        ):
            instance["joints"] = [_numbers(joint[:2]) if joint[2] > 0 else None for joint in pose]
        candidates, found = join_candidates(
            [read_scores(reader, place)], vocabulary, settings.streams
        )
        found.score[:] = fuse(candidates, settings)
        card["before"] = _before(
            from_table(to_table(found, [card["name"]], vocabulary), truth), truth
        )


def gallery(findings: Findings, run: Experiment | None) -> list[dict[str, Any]]:
    cards, room = {}, MOST_BYTES
    for row in _choose(findings):
        try:
            card = _picture(findings.truth, row)
        except ImageError:
            continue
        if (room := room - len(card["source"])) < 0:
            break
        cards[row] = card | {"pairs": _pairs(findings, row)}
    if run and cards:
        _add_stages(run, findings.truth, cards)
    return list(cards.values())
