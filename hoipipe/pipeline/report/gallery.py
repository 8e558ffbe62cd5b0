"""The report's pictures, each with its best predictions, its missed pairs and what the head saw."""

import base64
import io
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.arrays import ranks_in_runs
from hoipipe.data.boxes import MATCH_IOU, iou
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.translation import translate_triplets
from hoipipe.errors import ImageError
from hoipipe.metrics.diagnosis import CORRECT, MISSED
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.ranking import Ranking
from hoipipe.models.regrouping import fuse
from hoipipe.pipeline.evaluation import Evaluation
from hoipipe.pipeline.run import Run
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import reader_for
from hoipipe.stages.regroup import join_candidates
from hoipipe.stages.score.records import read_scores

MOST_PICTURES = 240
MOST_BYTES = 14 * 10**6
THUMBNAIL = (480, 480)
PAIRS_SHOWN = 25
LABELS_SHOWN = 6  # beside a wrong prediction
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


def _worth_showing(ranking: Ranking) -> np.ndarray:
    """Return a mask of the predictions that affect the score, or lead a class with too few hits."""
    leads = ranks_in_runs(ranking.label) < ranking.positives()[ranking.label]
    return np.asarray(leads | ranking.above_a_hit())


def _choose_images(evaluation: Evaluation, worthy: np.ndarray) -> list[int]:
    """Choose existing images: first those with each class's most confident errors, class by class."""
    ranking = evaluation.diagnosis.ranking
    images = evaluation.truth.images
    wrong = np.flatnonzero(worthy & (evaluation.diagnosis.kind != CORRECT))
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


def _true_labels(evaluation: Evaluation, row: int, label: int, rows: np.ndarray) -> list[int]:
    """Return the labelled triplets among `rows` to show beside a wrong prediction, nearest first.

    They are those of the predicted person or, if that box matches nobody, those of the predicted class.
    """
    humans, objects = evaluation.truth.pair_boxes
    same_class = evaluation.truth.classes[rows] == label
    same_person = iou(evaluation.predictions.human_box[row], humans[rows]) >= MATCH_IOU
    object_overlap = np.nan_to_num(iou(evaluation.predictions.object_box[row], objects[rows]))
    nearest_first = np.lexsort((-object_overlap, ~same_class))
    related = same_person if same_person.any() else same_class
    return list(rows[nearest_first[related[nearest_first]]])


def _judged_pairs(evaluation: Evaluation, image: int, worthy: np.ndarray) -> list[dict[str, Any]]:
    """Return an image's best and correct predictions and its missed labels, with their kinds of error.

    A wrong prediction also has the related labels, as `truth`.
    """
    diagnosis = evaluation.diagnosis
    ranking = diagnosis.ranking
    predictions = evaluation.predictions
    places = np.flatnonzero(worthy & (ranking.image == image))
    places = places[np.argsort(-predictions.score[ranking.row[places]], kind="stable")]
    shown = (np.arange(len(places)) < PAIRS_SHOWN) | ranking.hit[places]
    truth = evaluation.truth
    humans, objects = truth.pair_boxes
    triplets = truth.triplet_rows(image)
    scored = np.flatnonzero(diagnosis.fate[triplets] >= 0) + triplets.start

    def labelled(row: int) -> dict[str, Any]:
        return _pair(truth.classes[row], int(diagnosis.fate[row]), None, humans[row], objects[row])

    pairs = []
    for place in places[shown]:
        row = ranking.row[place]
        label = ranking.label[place]
        pair = _predicted_pair(predictions, row, label, int(diagnosis.kind[place]))
        if not ranking.hit[place]:
            nearest = _true_labels(evaluation, row, label, scored)[:LABELS_SHOWN]
            pair["truth"] = list(map(labelled, nearest))
        pairs.append(pair)
    return pairs + [labelled(row) for row in scored if diagnosis.fate[row] >= MISSED]


def _best_pairs(predictions: ScoredTriplets, truth: Split) -> list[dict[str, Any]]:
    """Return one image's best predictions in the headline classes, not marked right or wrong."""
    labels = truth.vocabulary.class_table[predictions.category, predictions.action]
    rows = np.flatnonzero(protocol_for(truth).headline_classes[labels])
    rows = rows[np.argsort(-predictions.score[rows], kind="stable")[:PAIRS_SHOWN]]
    return [_predicted_pair(predictions, row, labels[row], kind=None) for row in rows.tolist()]


def _instances(reader: ShardReader, image: int) -> list[dict[str, Any]]:
    """Return the selected boxes, with their object parts and joints if the head read those."""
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
    shown = Subset(run.images, np.intersect1d(list(cards), run.predicted.rows))
    reader = reader_for([graph.scores, *graph.perception.up_to("parts")], shown)
    for place, row in enumerate(shown.rows.tolist()):
        cards[row]["instances"] = _instances(reader, place)
        if fitted.settings.method == "none":
            continue
        records = [read_scores(reader, place)]
        candidates, triplets = join_candidates(records, fitted.vocabulary, fitted.settings.streams)
        fused = replace(triplets, score=fuse(candidates, fitted.settings))
        cards[row]["before"] = _best_pairs(
            translate_triplets(fused, fitted.vocabulary, truth.vocabulary), truth
        )


def gallery(evaluation: Evaluation, run: Run | None) -> list[Card]:
    """Return a card per picture, as many as fit the page. With a `run`, cards also show its stages."""
    cards = {}
    room = MOST_BYTES
    worthy = _worth_showing(evaluation.diagnosis.ranking)
    for row in _choose_images(evaluation, worthy):
        try:
            card = _picture(evaluation.truth, row)
        except ImageError:
            continue
        room -= len(card["source"])
        if room < 0:
            break
        cards[row] = card | {"pairs": _judged_pairs(evaluation, row, worthy)}
    if run and cards:
        _add_stages(run, evaluation.truth, cards)
    return list(cards.values())


def switches(cards: list[Card]) -> set[str]:
    """Return which of the overlays `parts`, `joints` and `before` any card has."""
    instances = [instance for card in cards for instance in card.get("instances", [])]
    found = {"parts" for instance in instances if instance.get("parts")}
    found |= {"joints" for instance in instances if any(instance.get("joints", []))}
    return found | {"before" for card in cards if "before" in card}
