"""The further datasets of `data.<name>.*`: which of their images a head may learn from."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data.checks.units import check_label_boxes
from hoipipe.data.translation import without_labels_of
from hoipipe.errors import HoipipeError, counted
from hoipipe.settings.stage_settings import DataSettings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.input_nodes import InputNodes
from hoipipe.stages.train.leaks import LearnedImages, shared_groups


@dataclass(frozen=True, eq=False)
class FurtherSet:
    """A further dataset's `images`. Those that the run's own splits have too are left out."""

    name: str
    settings: DataSettings
    images: ImageSet
    head_inputs: InputNodes
    is_test_image: np.ndarray
    is_left_out: np.ndarray  # the test images, and the main split's, some of which are held out

    @classmethod
    def of(
        cls,
        name: str,
        settings: DataSettings,
        images: ImageSet,
        head_inputs: InputNodes,
        main: ImageSet,
        test: ImageSet | None,
    ) -> Self:
        """Hold its images against the run's `main` and `test` splits, by name, content and group."""

        def among(others: ImageSet) -> np.ndarray:
            return LearnedImages.of(Subset(others, np.arange(len(others)))).among(images)

        is_test_image = np.zeros(len(images), bool)
        if test:
            groups = set(shared_groups(images.labels, test.labels))
            in_test_group = [group in groups for group in images.labels.images.group]
            is_test_image = among(test) | np.array(in_test_group, bool)
        is_left_out = is_test_image | among(main)
        if not images.labels.benchmark.published:
            labels = without_labels_of(images.labels, np.flatnonzero(is_test_image))
            images = images.relabelled(labels)
        return cls(name, settings, images, head_inputs, is_test_image, is_left_out)

    @cached_property
    def kept(self) -> Subset:
        """Its usable images that are not left out."""
        usable = self.images.usable(self.settings.pixels and self.head_inputs.needs_pixels)
        return Subset(self.images, usable.rows[~self.is_left_out[usable.rows]])

    @property
    def note(self) -> str:
        """A sentence on its test images, or the empty string."""
        if count := int(self.is_test_image.sum()):
            return f"Left out of data.{self.name}, as test images: {counted(count, 'image')}."
        return ""

    def key(self) -> str:
        """A hash of all that is learned from it. Its folder's place plays no part."""
        images = self.images
        rows = self.kept.rows
        nodes = self.head_inputs.nodes if self.settings.pixels else []
        labels = images.label_fingerprints
        fingerprints = [labels.triplets, labels.boxes, images.size_fingerprints]
        fingerprints += [node.image_keys(images) for node in nodes]
        return digest(
            self.name,
            self.settings.pick("pixels", "batch", "weight"),
            asdict(images.labels.vocabulary),
            [values[rows] for values in fingerprints],
        )

    def check(self) -> None:
        """Refuse a dataset that has nothing to teach, or lacks the pixels that it is said to have."""
        labels = self.images.labels
        check_label_boxes(labels, self.images.known_sizes)
        if self.settings.pixels and self.head_inputs.needs_pixels and not self.images.skip_bad:
            missing = sum(facts is None for facts in self.images.facts)
            if missing:
                raise HoipipeError(
                    f"data.{self.name}: {missing:,} of the {len(labels):,} images of {labels.name} are "
                    f"missing. Check data.{self.name}.root, or set data.{self.name}.pixels=false to "
                    "learn from its labels alone."
                )
        if not np.isin(labels.triplets.image, self.kept.rows).any():
            raise HoipipeError(
                f"data.{self.name}: {labels.name} has no labelled image that is in neither "
                "--train-split nor --split, so there is nothing to learn from it"
            )
