"""The one check of a run's inputs. `check` and every run go through it, before any work."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.cache.remembered import remember_by_key
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.arrays import Record
from hoipipe.data.checks.names import renamed_objects, unnamed_objects
from hoipipe.data.checks.units import (
    PlacedBoxes,
    check_given_boxes,
    check_label_boxes,
    sample_images,
)
from hoipipe.data.formats.category_numbers import COCO, are_cocos, coco_numbering
from hoipipe.data.vocabulary import PERSON, join_objects, normalise_name
from hoipipe.errors import HoipipeError, listing
from hoipipe.pipeline.stage_graph import Graph
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.detect.attached import Attached
from hoipipe.stages.detect.raw_boxes import Boxes, from_entries
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node
from hoipipe.stages.graph.sources import SPLIT, Sourced
from hoipipe.versions import version_of

NAMING_IMAGES = 2000  # that are enough to judge a file's category numbers by
MISS = "detect.unknown_objects=miss"


def objects_never_named(graph: Graph, images: ImageSet) -> list[str]:
    """The labelled objects that the source of boxes has no name for."""
    source = graph.source
    if source.network:
        offered = source.network.categories
        return unnamed_objects(images.labels, offered, complete=True) if offered else []
    if not source.file:
        return []
    names = source.possible_names(graph.cache, graph.splits) or []
    if source.numbering:
        return unnamed_objects(images.labels, names + source.numbering.names, complete=True)
    if are_cocos(names):
        return unnamed_objects(images.labels, coco_numbering().names, complete=True)
    return unnamed_objects(images.labels, names, complete=False)


def _check_names(graph: Graph, images: ImageSet, unnamed: Sequence[str]) -> None:
    source, value = graph.source, graph.settings.detect.boxes
    offered = source.network.categories if source.network else ()
    if offered and join_objects([PERSON], offered)[0] < 0:
        raise HoipipeError(f"the detector has no category {PERSON!r}; change detect.boxes")
    if unnamed and graph.settings.detect.unknown_objects == "refuse":
        numbered = " set detect.categories if the file has other names;" if source.file else ""
        raise HoipipeError(
            f"{listing(images.labels.files.values())}: has objects that detect.boxes={value} has no "
            f"name for, so they could never be found: {listing(unnamed, 20)}. Use its names in the "
            f"labels;{numbered} change detect.boxes, to another detector or `annotations`; or set "
            f"{MISS} to score them as missed."
        )


def _check_coverage(source: Sourced, images: ImageSet, split: str, rows: np.ndarray) -> None:
    labels, path, results = images.labels, source.path(split), source.results(split)
    owners = defaultdict(list)
    for row in rows.tolist():
        owners[results.key_of(labels.images.name[row], int(labels.images.number[row]))].append(row)
    uncovered = owners.pop(None, [])
    if len(labels.instances):  # an image with nobody in it need not be covered
        rows = np.intersect1d(rows, labels.instances.image)
    if 2 * (covered := len(np.setdiff1d(rows, uncovered))) < len(rows):
        raise HoipipeError(
            f"{path}: has {source.field} for {covered} of the {len(rows)} images of {split}; is it "
            f"for another split? It lists {listing(results.by_image, 3) or 'no such image'}. "
            f"Change {source.setting}; {SPLIT} in its value stands for each split's name."
        )
    numbered = any(not isinstance(key, str) or key.isdigit() for key in results.by_image)
    if numbered and labels.benchmark.reuses_image_numbers and SPLIT not in source.file:
        raise HoipipeError(
            f"{source.file}: HICO-DET's splits reuse their image numbers, so its ids are "
            'ambiguous. Give each entry a "file_name", or use a file per split, as in '
            f"{source.setting}={SPLIT}.json"
        )
    for key, same in owners.items():
        if len(same) > 1:
            names = listing(labels.images.name[same], 3, " and ")
            raise HoipipeError(f'{path}: {key!r} may be {names}; give each entry a "file_name"')


def _best_first(rows: np.ndarray, records: Sequence[Record]) -> PlacedBoxes:
    """The boxes of the images at `rows`, from their records."""
    image = np.repeat(rows, [len(record["box"]) for record in records])
    box, score = (np.concatenate([record[name] for record in records]) for name in ("box", "score"))
    return PlacedBoxes(image, box)[np.argsort(-score, kind="stable")]


def _check_boxes_file(
    source: Boxes,
    settings: DetectSettings,
    images: ImageSet,
    split: str,
    rows: np.ndarray,
    unnamed: Sequence[str],
) -> None:
    labels, path = images.labels, source.path(split)
    rows = rows[:: len(rows) // NAMING_IMAGES + 1]
    records = dict(zip(rows.tolist(), map(from_entries, source.entries(labels, rows)), strict=True))
    sample = sample_images(rows)
    boxes = _best_first(sample, [records[row] for row in sample.tolist()])
    check_given_boxes(path, labels, boxes, images.known_sizes, sized=True)
    if not len(labels.triplets):
        return
    stated = bool(source.numbering) or not source.results(split).numbered
    detections = ((row, record["box"], record["category"]) for row, record in records.items())
    renamed = renamed_objects(labels, detections, unnamed, stated)
    if renamed and not (stated and settings.unknown_objects == "miss"):
        cases = listing((f"{r.labelled} as {r.called} ({r.boxes:,} boxes)" for r in renamed), 4)
        remedy = (
            f"Check its names, and detect.categories; or set {MISS} to score these as missed."
            if stated
            else "Its numbers seem not to be COCO's ids, as YOLO's 1 to N and 1 to 80 are not. Set "
            f"detect.categories to the detector's data.yaml or categories, or to {COCO} if they are."
        )
        raise HoipipeError(f"{path}: finds the labelled {cases}. {remedy}")
    people = [r["score"][r["category"] == normalise_name(PERSON)] for r in records.values()]
    if not (np.concatenate(people) >= np.float32(settings.human_score)).any():
        raise HoipipeError(
            f"{path}: has no {PERSON} in {split} with a score from {settings.human_score:g} up, so "
            "nothing could be found. Check detect.categories, or lower detect.human_score."
        )


def _check_file(
    source: Sourced, settings: DetectSettings, images: ImageSet, split: str, unnamed: Sequence[str]
) -> None:
    rows = np.flatnonzero(images.labels.images.split == split)
    _check_coverage(source, images, split, rows)
    if isinstance(source, Boxes):
        _check_boxes_file(source, settings, images, split, rows, unnamed)


def _check_annotated(source: Attached, images: ImageSet) -> None:
    values = getattr(images.labels.instances, source.column)
    if values is None or not any(values):
        raise HoipipeError(
            f"the labels of {images.labels.name} have no {source.field}; change {source.setting}"
        )


def check_inputs(graph: Graph, images: ImageSet) -> None:
    """Refuse labels, and sources of boxes, masks or keypoints, that would give a wrong score.

    A results file that has passed is not read again until it, the labels or the settings change.
    """
    labels, settings = images.labels, graph.settings.detect
    check_label_boxes(labels, images.known_sizes)
    sources = [node.work for node in graph.detect.values() if isinstance(node.work, Sourced)]
    unnamed = objects_never_named(graph, images)
    for source in sources:
        for split in source.checksums(images):
            read = images.name, images.triplets, images.known_sizes, labels.benchmark.name, unnamed
            used = settings.pick("human_score", "unknown_objects"), SPLIT in source.file
            check = partial(_check_file, source, settings, images, split, unnamed)
            source.remembered(graph.cache, split, check, version_of("checks"), split, read, used)
        if isinstance(source, Attached) and not (source.network or source.file):
            _check_annotated(source, images)
    _check_names(graph, images, unnamed)


def check_detected_boxes(boxes: Node, images: ImageSet) -> None:
    """Refuse users' labels that fit a detector's boxes only in other units, once those are there.

    Labels that were made on smaller copies of the images show in no other way.
    """
    labels = images.labels
    if labels.benchmark.published or not len(labels.triplets):
        return
    rows = sample_images(np.intersect1d(images.good, labels.triplets.image))
    items = images.items(boxes)[rows]

    def check() -> None:
        reader = ShardReader({"boxes": boxes.artifact.locate(items)[np.arange(len(rows))]})
        found = _best_first(rows, [reader.read("boxes", place) for place in range(len(rows))])
        source = f"the detector, on the images of {listing(labels.files.values())}"
        check_given_boxes(source, labels, found, images.known_sizes)

    if len(rows):
        key = digest(version_of("checks"), boxes.artifact.key, items, images.boxes[rows])
        remember_by_key(images.cache, key, check)
