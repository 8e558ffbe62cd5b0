"""Selecting a head's instances from the raw boxes, by thresholds, NMS and limits on their number.

A selection lists people first, each group by falling score. Its row numbers are the instances' ids.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data.arrays import Record, object_array, take_or
from hoipipe.data.boxes import clip, group_overlaps, iou_matrix
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import PERSON, join_objects, normalise_name
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector
from hoipipe.models.perception.precomputed import annotated_boxes
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.graph.image_set import ImageSet, fingerprint_values
from hoipipe.stages.graph.node import ImageNode, SourceNode
from hoipipe.stages.graph.task import Computation, Results, ShardInputs

SETTINGS = (
    "human_score",
    "object_score",
    "nms",
    "average",
    "midpoint",
    "max_people",
    "max_objects",
    "add_annotated",
)
SELECTION = "selection"
ADDED = -1  # in place of a row of the raw boxes, marks one from the labels; scoring leaves it out


def selected_boxes(record: Record) -> DetectedBoxes:
    """Return the boxes in a selection's record."""
    return DetectedBoxes(record["box"], record["score"], record["category"])


def selection_record(boxes: DetectedBoxes, raw_rows: np.ndarray) -> dict[str, Record]:
    """Build a selection's record: the boxes with people first, each with its row among the raw boxes."""
    order = np.argsort(boxes.category != PERSON, kind="stable")
    return {SELECTION: vars(boxes[order]) | {"raw": raw_rows[order]}}


def _choose(raw: DetectedBoxes, settings: DetectSettings) -> np.ndarray:
    """Return the rows that pass the thresholds, class-wise NMS and the limits on their number."""
    is_person = raw.category == PERSON
    lowest = np.where(is_person, settings.human_score, settings.object_score).astype(np.float32)
    has_area = (raw.box[:, 2:] > raw.box[:, :2]).all(1)
    passes = has_area & (raw.category != "") & (raw.score >= lowest)
    rows = np.argsort(-raw.score, kind="stable")
    rows = rows[passes[rows]]
    leaders = group_overlaps(raw.box[rows], raw.category[rows], settings.nms)
    rows = rows[leaders == np.arange(len(rows))]
    people = rows[is_person[rows]][: settings.max_people]
    objects = rows[~is_person[rows]][: settings.max_objects]
    return np.concatenate([people, objects])


def recentred(score: np.ndarray, midpoint: float) -> np.ndarray:
    """Map scores monotonically to about DETR's scale: `midpoint` becomes 0.5, and the odds are squared.

    Thresholds, heads and calibration were all chosen with DETR, whose sure boxes score nearly 1.
    """
    for_it = (score * (1 - midpoint)) ** 2
    against = ((1 - score) * midpoint) ** 2
    return np.asarray(for_it / (for_it + against), np.float32)


def _averaged(raw: DetectedBoxes, rows: np.ndarray, least_iou: float) -> DetectedBoxes:
    """Return the boxes at `rows` after box voting within each category, weighted by squared scores."""
    chosen = raw[rows]
    is_near = iou_matrix(chosen.box, raw.box) >= least_iou
    weights = is_near * (chosen.category[:, None] == raw.category) * raw.score.astype(float) ** 2
    weights[np.arange(len(rows)), rows] += 1e-12  # for a box of score 0
    means = weights @ raw.box / weights.sum(1, keepdims=True)
    return replace(chosen, box=means.astype(np.float32))


def _further_objects(
    objects: Sequence[str], labels: Split, training: bool, reads_phrases: bool
) -> tuple[str, ...]:
    """Return a split's categories that are kept although they are not among the head's `objects`.

    A further dataset's are learned from. Those of a user's test split are kept for a head that
    `reads_phrases`, which is asked for them.
    """
    if not (training or (reads_phrases and not labels.benchmark.published)):
        return ()
    names = labels.vocabulary.objects
    if not training:  # whose synonyms of the head's objects are joined when they are scored
        names = tuple(names[row] for row in np.flatnonzero(join_objects(names, objects) < 0))
    return tuple(sorted(set(map(normalise_name, names)) - set(objects)))


def _select(
    settings: DetectSettings,
    objects: tuple[str, ...] | None,
    reads_phrases: bool,
    shard: ShardInputs,
) -> Results:
    """Select each image's instances. With `objects`, rename categories to those and drop the rest."""
    if objects is not None:
        objects += _further_objects(objects, shard.split, shard.training, reads_phrases)
    for row in range(len(shard)):
        image = shard.image(row)
        raw = DetectedBoxes(**shard.reader.read("boxes", row))
        raw = replace(raw, box=clip(raw.box, *image.size))
        if settings.midpoint:
            raw = replace(raw, score=recentred(raw.score, settings.midpoint))
        if objects is not None:
            names = take_or(object_array(objects), join_objects(raw.category, objects), absent="")
            raw = replace(raw, category=names)
        rows = _choose(raw, settings)
        chosen = _averaged(raw, rows, settings.nms) if settings.average else raw[rows]
        if settings.add_annotated and shard.training:
            added = annotated_boxes(image, paired_only=True)
            chosen = DetectedBoxes.concatenate([chosen, added])
            rows = np.concatenate([rows, np.full(len(added), ADDED)])
        yield row, selection_record(chosen, rows)


def _keep_all(shard: ShardInputs) -> Results:
    for row in range(len(shard)):
        raw = DetectedBoxes(**shard.reader.read("boxes", row))
        yield row, selection_record(raw, np.arange(len(raw)))


class SelectionNode(ImageNode):
    """The selection, with the people first. This class keeps every box, as suits annotated ones."""

    stage = "detect"
    kind = SELECTION
    suffix = ".parquet"

    def __init__(self, boxes: SourceNode[Detector]) -> None:
        super().__init__(boxes.cache, [boxes])
        self.boxes = boxes

    def computation(self) -> Computation:
        return _keep_all


class DetectedSelectionNode(SelectionNode):
    """The selection node for detected boxes. `objects` are the head's, and `splits` are the run's."""

    def __init__(
        self,
        boxes: SourceNode[Detector],
        settings: Settings,
        objects: Sequence[str],
        splits: Sequence[str],
    ) -> None:
        super().__init__(boxes)
        self._given = settings.detect
        self.objects = tuple(sorted(map(normalise_name, objects)))
        self.splits = splits
        self.reads_phrases = settings.head.reads_phrases

    @cached_property
    def detect(self) -> DetectSettings:
        """The `detect` settings, with `midpoint=auto` resolved: to the detector's midpoint, or None."""
        midpoint = self._given.midpoint
        if midpoint is None and self.boxes.network:
            midpoint = self.boxes.network.type.midpoint
        return self._given.changed(midpoint=midpoint or None)

    @cached_property
    def _only_objects(self) -> tuple[str, ...] | None:
        """The head's objects; or None if they include every category of the source, by the same name."""
        offered = self.boxes.source.category_names(self.splits)
        if offered is not None and set(map(normalise_name, offered)) <= set(self.objects):
            return None
        return self.objects

    def settings(self) -> dict[str, Any]:
        return self.detect.keyed(*SETTINGS)

    def inputs(self) -> dict[str, str]:
        """Key by the head's objects only if they filter boxes, so that other heads can share the node."""
        return {} if self._only_objects is None else {"objects": digest(self._only_objects)}

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Fingerprint the labelled boxes added to a training image, and any further objects."""
        fingerprints = []
        if self.detect.add_annotated and images.training:
            fingerprints.append(images.label_fingerprints.paired_boxes)
        elif self.detect.add_annotated:
            fingerprints.append(np.zeros(len(images), np.uint64))
        further = _further_objects(self.objects, images.labels, images.training, self.reads_phrases)
        if further and self._only_objects is not None:
            fingerprints.append(fingerprint_values([further]).repeat(len(images)))
        return fingerprints

    def computation(self) -> Computation:
        return partial(_select, self.detect, self._only_objects, self.reads_phrases)
