"""The detect stage: raw boxes, and the selection among them.

A selection lists people first, each group by falling score. Its row numbers are the instance ids.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data import boxes as geometry
from hoipipe.data.arrays import Record, object_array
from hoipipe.data.formats.coco_results import Entry
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import PERSON, join_objects, normalise_name
from hoipipe.errors import HoipipeError
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node, Results, ShardTask, Work, node
from hoipipe.stages.graph.sources import Sourced

MOST_ANNOTATED = 1000


def _record(box: Any, score: Any, category: Any) -> Record:
    return {
        "box": np.asarray(box, np.float32).reshape(-1, 4),
        "score": np.asarray(score, np.float32),
        "category": object_array([normalise_name(name) for name in category]),
    }


def from_entries(entries: Sequence[Entry]) -> Record:
    """The boxes of one image's entries in a results file."""
    box, score, name = ([entry[key] for entry in entries] for key in ("bbox", "score", "category"))
    return _record(geometry.from_xywh(np.reshape(box, (-1, 4))), score, name)


def annotated_boxes(split: Split, row: int, paired_only: bool = False) -> Record:
    rows = split.instance_rows(row)
    kept = split.paired[rows] if paired_only else ~split.instances.crowd[rows]
    if kept.sum() > MOST_ANNOTATED:
        name = split.images.name[row]
        raise HoipipeError(f"{name} has {kept.sum()} labelled boxes; the limit is {MOST_ANNOTATED}")
    box, category = split.instances.box[rows][kept], split.category_names[rows][kept]
    if split.repeats and len(box):
        box, category = geometry.merge_repeats(box, category)
    return _record(box, np.ones(len(box)), category)


class Boxes(Sourced):
    """Every box that a detector, a results file or the labels offer."""

    def names_in_file(self, cache: Path, split: str) -> list[str]:
        """The categories that occur in a split's results file."""
        return list(self.remembered(cache, split, lambda: self.results(split).names, "names"))

    def possible_names(self, cache: Path, splits: Sequence[str]) -> list[str] | None:
        """The categories that its boxes can have in these splits, or None if that is not known."""
        if self.network:
            return list(self.network.categories) or None
        present = [split for split in splits if self.path(split).is_file()]
        return [name for split in present for name in self.names_in_file(cache, split)]

    def extents(self, images: ImageSet) -> np.ndarray | None:
        """(N, 2): how far each image's boxes in the results file reach. None without a file."""
        if not self.file:
            return None
        labels, extents = images.labels, np.zeros((len(images), 2))
        for split in self.checksums(images):
            rows = np.flatnonzero(labels.images.split == split)

            def measure(rows: np.ndarray = rows) -> list[list[float]]:
                boxes = (from_entries(found)["box"] for found in self.entries(labels, rows))
                return [box[:, 2:].max(0, initial=0).tolist() for box in boxes]

            names = images.name[rows]
            extents[rows] = self.remembered(images.cache, split, measure, "extents", names)
        return extents

    def _found(self, shard: ShardTask) -> Iterator[tuple[int, Record]]:
        if self.network:
            for batch in shard.batches():
                rows, images = zip(*batch, strict=True)
                for row, found in zip(rows, shard.load().detect(images), strict=True):
                    yield row, _record(**found)
        elif self.file:
            yield from enumerate(map(from_entries, self.entries(shard.split, range(len(shard)))))
        else:
            for row in range(len(shard)):
                yield row, annotated_boxes(shard.split, row)

    def run(self, shard: ShardTask) -> Results:
        for row, record in self._found(shard):
            yield row, {"boxes": record}


@dataclass(frozen=True)
class Selection(Work):
    """The boxes that the head gets. `objects` are the names that it knows; None takes any."""

    settings: DetectSettings | None  # None keeps every box
    objects: tuple[str, ...] | None = None

    def _named(self, names: np.ndarray) -> np.ndarray:
        """The head's name for each category, or the empty string."""
        if self.objects is None:
            return names
        return object_array([*self.objects, ""])[join_objects(names, self.objects)]

    def _choose(self, raw: Record) -> np.ndarray:
        order = np.argsort(-raw["score"], kind="stable")
        if not (rules := self.settings):
            return order
        floor = np.where(raw["category"] == PERSON, rules.human_score, rules.object_score)
        sound = (raw["box"][:, 2:] > raw["box"][:, :2]).all(1) & (raw["category"] != "")
        order = order[(sound & (raw["score"] >= floor.astype(np.float32)))[order]]
        leaders = geometry.group_overlaps(raw["box"][order], raw["category"][order], rules.nms)
        order = order[leaders == np.arange(len(order))]
        person = raw["category"][order] == PERSON
        return np.concatenate(
            [order[person][: rules.max_people], order[~person][: rules.max_objects]]
        )

    def run(self, shard: ShardTask) -> Results:
        for row in range(len(shard)):
            raw = shard.reader.read("boxes", row)
            if self.settings:
                raw["box"] = geometry.clip(raw["box"], *shard.size(row))
                raw["category"] = self._named(raw["category"])
            kept = self._choose(raw)
            chosen = {name: values[kept] for name, values in raw.items()} | {"raw": kept}
            if self.settings and self.settings.add_annotated and shard.training:
                extra = annotated_boxes(shard.split, row, paired_only=True)
                extra["raw"] = np.full(len(extra["box"]), -1)  # marks them: scoring leaves them out
                chosen = {name: np.concatenate([chosen[name], extra[name]]) for name in chosen}
            order = np.argsort(chosen["category"] != PERSON, kind="stable")
            yield row, {"selection": {name: values[order] for name, values in chosen.items()}}


def boxes_node(cache: Path, settings: Settings, work: Boxes) -> Node:
    return node(cache, "boxes.parquet", work, **work.keyed(settings))


def selection_node(
    cache: Path, settings: DetectSettings, boxes: Node, known: Sequence[str] | None
) -> Node:
    """`known` are the head's objects, if the boxes may have other names; the rest take no place."""
    if settings.boxes == "annotations":
        return node(cache, "selection.parquet", Selection(None), {}, [boxes])
    used = settings.pick("human_score", "object_score", "nms", "max_people", "max_objects")
    facets = ("training_boxes",) if settings.add_annotated else ()
    used |= settings.pick("add_annotated")
    names = None if known is None else tuple(sorted(map(normalise_name, known)))
    inputs = {} if names is None else {"objects": digest(names)}
    return node(
        cache, "selection.parquet", Selection(settings, names), used, [boxes], facets, inputs
    )
