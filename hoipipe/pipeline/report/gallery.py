"""The report's pictures, each with its best predictions, its missed pairs and what the head saw."""

import base64
import io
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.arrays import ranks_in_runs
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.data.translation import translate_triplets
from hoipipe.errors import ImageError
from hoipipe.metrics.diagnosis import CORRECT, MISSED
from hoipipe.metrics.protocols import protocol_for
from hoipipe.models.regrouping import fuse
from hoipipe.pipeline.runs.findings import Findings
from hoipipe.pipeline.runs.run import Run
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import reader_for
from hoipipe.stages.regroup.candidates import join_candidates
from hoipipe.stages.score.score_records import read_scores

MOST_PICTURES = 240
MOST_BYTES = 14 * 10**6
THUMBNAIL = (480, 480)
PAIRS_SHOWN = 25
Card = dict[str, Any]  # one picture, as the page's script reads it


def _whole_pixels(values: np.ndarray) -> Any:
    return None if np.isnan(values).any() else values.round().astype(int).tolist()


def _pair(
    label: int, kind: int | None, score: float | None, human: np.ndarray, target: np.ndarray
) -> dict[str, Any]:
    return {
        "label": int(label),
        "kind": kind,
        "score": None if score is None else float(f"{score:.3g}"),
        "human": _whole_pixels(human),
        "object": _whole_pixels(target),
    }


def _predicted_pair(
    predictions: ScoredTriplets, row: int, label: int, kind: int | None
) -> dict[str, Any]:
    return _pair(
        label, kind, predictions.score[row], predictions.human_box[row], predictions.object_box[row]
    )


def _choose_images(findings: Findings) -> list[int]:
    """Images that exist. Those with a class's most confident errors come first, class by class."""
    ranking = findings.diagnosis.ranking
    images = findings.truth.images
    wrong = np.flatnonzero(findings.diagnosis.kind != CORRECT)
    rank = ranks_in_runs(ranking.label[wrong])
    with_errors = ranking.image[wrong[np.argsort(rank, kind="stable")]].tolist()

    def exists(row: int) -> bool:
        path = images.path(row)
        return path is None or path.is_file()

    order = dict.fromkeys([*with_errors, *range(len(images))])
    return list(islice(filter(exists, order), MOST_PICTURES))


def _picture(truth: Split, row: int) -> Card:
    image = truth.load_image(row)
    thumbnail = image.copy()
    thumbnail.thumbnail(THUMBNAIL)
    content = io.BytesIO()
    thumbnail.save(content, "JPEG", quality=72)
    source = "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
    return {"name": truth.images.name[row], "size": image.size, "source": source}


def _judged_pairs(findings: Findings, image: int) -> list[dict[str, Any]]:
    """An image's best and its correct predictions, and its missed labels, each with its kind of error."""
    diagnosis = findings.diagnosis
    ranking = diagnosis.ranking
    predictions = findings.predictions
    places = np.flatnonzero(ranking.image == image)
    places = places[np.argsort(-predictions.score[ranking.row[places]], kind="stable")]
    shown = (np.arange(len(places)) < PAIRS_SHOWN) | ranking.hit[places]
    pairs = [
        _predicted_pair(
            predictions, ranking.row[place], ranking.label[place], int(diagnosis.kind[place])
        )
        for place in places[shown]
    ]
    truth = findings.truth
    humans, objects = truth.pair_boxes
    triplets = truth.triplet_rows(image)
    for row in np.flatnonzero(diagnosis.fate[triplets] >= MISSED) + triplets.start:
        pairs.append(
            _pair(truth.classes[row], int(diagnosis.fate[row]), None, humans[row], objects[row])
        )
    return pairs


def _best_pairs(predictions: ScoredTriplets, truth: Split) -> list[dict[str, Any]]:
    """The best of one image's predictions in the headline classes, unjudged."""
    labels = truth.vocabulary.class_table[predictions.category, predictions.action]
    rows = np.flatnonzero(protocol_for(truth).headline_classes[labels])
    rows = rows[np.argsort(-predictions.score[rows], kind="stable")[:PAIRS_SHOWN]]
    return [_predicted_pair(predictions, row, labels[row], kind=None) for row in rows.tolist()]


def _instances(reader: ShardReader, image: int) -> list[dict[str, Any]]:
    """The selected boxes, with their object parts and joints if the head read those."""
    instances = [{"box": _whole_pixels(box)} for box in reader.read("selection", image)["box"]]
    if "object_parts" in reader:
        parts = reader.read("object_parts", image)
        for instance, boxes, valid in zip(instances, parts["box"], parts["valid"], strict=True):
            instance["parts"] = _whole_pixels(boxes[valid])
    if "keypoints" in reader:
        for person, pose in zip(
            instances, reader.read("keypoints", image)["keypoints"], strict=False
        ):
            person["joints"] = [
                _whole_pixels(joint[:2]) if joint[2] > 0 else None for joint in pose
            ]
    return instances


def _add_stages(run: Run, truth: Split, cards: dict[int, Card]) -> None:
    """Add what the head saw, and the pairs as they were before regrouping."""
    graph = run.graph
    fitted = graph.predictions.fitted
    shown = Subset(run.scored_images, np.intersect1d(list(cards), run.predicted.rows))
    reader = reader_for([graph.scores, *graph.perception.up_to("parts")], shown)
    for place, row in enumerate(shown.rows.tolist()):
        records = [read_scores(reader, place)]
        candidates, triplets = join_candidates(records, fitted.vocabulary, fitted.settings.streams)
        fused = replace(triplets, score=fuse(candidates, fitted.settings))
        cards[row]["instances"] = _instances(reader, place)
        cards[row]["before"] = _best_pairs(
            translate_triplets(fused, fitted.vocabulary, truth.vocabulary), truth
        )


def gallery(findings: Findings, run: Run | None) -> list[Card]:
    """A card per picture, as many as fit the page. Those of a `run` also show its stages."""
    cards = {}
    room = MOST_BYTES
    for row in _choose_images(findings):
        try:
            card = _picture(findings.truth, row)
        except ImageError:
            continue
        room -= len(card["source"])
        if room < 0:
            break
        cards[row] = card | {"pairs": _judged_pairs(findings, row)}
    if run and cards:
        _add_stages(run, findings.truth, cards)
    return list(cards.values())
