"""The raw boxes: every box that a detector, a results file or the labels offer."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import remember_by_key
from hoipipe.data.checks.units import PlacedBoxes, check_given_boxes, sample_images
from hoipipe.errors import listing
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector
from hoipipe.stages.graph.feeding import feed
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import reader_for
from hoipipe.stages.graph.sourced_node import SourcedNode
from hoipipe.stages.graph.sources import Source
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.versions import version_of


def _detect(source: Source[Detector], shard: ShardInputs) -> Results:
    detector = shard.open(source)
    for row, boxes in feed(shard, detector, range(len(shard)), detector.detect):
        yield row, {BoxesNode.kind: vars(boxes)}


def best_first(rows: np.ndarray, detections: Sequence[DetectedBoxes]) -> PlacedBoxes:
    """The boxes of the images at `rows` as one table, by falling score."""
    image = np.repeat(rows, [len(boxes) for boxes in detections])
    joined = DetectedBoxes.concatenate(detections)
    return PlacedBoxes(image, joined.box)[np.argsort(-joined.score, kind="stable")]


class BoxesNode(SourcedNode[Detector]):
    """Every box is kept, so that another threshold never runs the detector again."""

    stage = "detect"
    kind = "boxes"
    suffix = ".parquet"
    batched_by_shape = True

    def computation(self) -> Computation:
        """Runs the detector."""
        return partial(_detect, self.source)

    def _check_units(self, sample: Subset) -> None:
        reader = reader_for([self], sample)
        detections = [
            DetectedBoxes(**reader.read(self.name, place)) for place in range(len(sample))
        ]
        labels = sample.images.labels
        origin = f"the detector, on the images of {listing(labels.files.values())}"
        check_given_boxes(
            origin, labels, best_first(sample.rows, detections), sample.images.known_sizes
        )

    def check_after(self, subsets: Sequence[Subset]) -> str:
        """Refuse users' labels that fit a network's boxes only in other units.

        Labels that were made on slightly smaller copies of the images show in no other way.
        """
        for subset in subsets:
            images = subset.images
            if (
                images.labels.benchmark.published
                or images.labels.trusted
                or not self.network_source
            ):
                continue
            rows = sample_images(np.intersect1d(subset.rows, images.labels.triplets.image))
            if len(rows):
                compared = self.image_keys(images)[rows], images.label_fingerprints.boxes[rows]
                key = digest(version_of("checks"), self.artifact.key, *compared)
                remember_by_key(self.cache, key, partial(self._check_units, Subset(images, rows)))
        return ""
