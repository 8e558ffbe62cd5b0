"""A 64-bit fingerprint per image for each thing that a stage can read of its labels."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hoipipe.cache.keys import combine, item_keys
from hoipipe.data.arrays import ranks_in_runs, take_or
from hoipipe.data.split import Split


def fingerprint_values(values: Iterable[Any]) -> np.ndarray:
    """A fingerprint of each JSON value."""
    return item_keys(json.dumps(value).encode() for value in values)


@dataclass(frozen=True)
class LabelFingerprints:
    """The fingerprints (images,) of a split's labels. An image's depend on no other image."""

    labels: Split

    def _per_image(self, image: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Fold the keys of rows, which are in the order of their `image`, into one per image."""
        sums = np.zeros(len(self.labels), np.uint64)
        np.add.at(sums, image, combine(keys, ranks_in_runs(image)))
        return sums

    @cached_property
    def _instances(self) -> np.ndarray:
        """A key per labelled instance."""
        instances = self.labels.instances
        names = item_keys(name.encode() for name in self.labels.vocabulary.objects)
        corners = np.ascontiguousarray(instances.box, np.float64).view(np.uint64).T
        repeats = np.full(len(instances), self.labels.repeats)
        return combine(*corners, names[instances.category], instances.crowd, repeats)

    @cached_property
    def name(self) -> np.ndarray:
        """Of its name and its benchmark's number."""
        images = self.labels.images
        return combine(item_keys(name.encode() for name in images.name), images.number)

    @cached_property
    def boxes(self) -> np.ndarray:
        """Of its labelled boxes, with their categories."""
        return self._per_image(self.labels.instances.image, self._instances)

    @cached_property
    def paired_boxes(self) -> np.ndarray:
        """Of those of its boxes that are in a triplet."""
        paired = self.labels.paired
        return self._per_image(self.labels.instances.image[paired], self._instances[paired])

    def boxes_with(self, values: np.ndarray | None) -> np.ndarray:
        """Of its boxes with a JSON value each, such as their outlines or poses."""
        instances = self.labels.instances
        keys = fingerprint_values([None] * len(instances) if values is None else values)
        return self._per_image(instances.image, combine(self._instances, keys))

    @cached_property
    def triplets(self) -> np.ndarray:
        """Of all its labels: boxes, triplets, and which people's actions are known."""
        instances = self.labels.instances
        triplets = self.labels.triplets
        actions = fingerprint_values(self.labels.vocabulary.actions)[triplets.action]
        objects = take_or(self._instances, triplets.object, absent=np.uint64(0))
        pairs = combine(actions, self._instances[triplets.human], objects)
        labelled = self._per_image(instances.image, instances.labelled)
        return combine(self.boxes, self._per_image(triplets.image, pairs), labelled)
