"""Training batches. Each is a function of the seed and its step alone, so a resumed run is the same."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import Curriculum, Head
from hoipipe.models.heads.inputs import Corpus, Example
from hoipipe.models.training import sampling
from hoipipe.models.training.lessons import Lesson
from hoipipe.models.training.weak_boxes import weakened
from hoipipe.settings.stage_settings import TrainSettings

BLOCK = 16  # neighbouring images that stay together in the first shuffle
WINDOW = 1024  # images that the second shuffle mixes
# Of a batch of whole images. Half go to whichever images come first, and half are shared equally.
MOST_PAIRS = 32_768


def shuffled(count: int, random: np.random.Generator) -> np.ndarray:
    """A random order (count,) of the images, in which reads stay close together on disk.

    Blocks of neighbours are shuffled first, and then the images within each window.
    """
    blocks = random.permutation(math.ceil(count / BLOCK))
    order = (blocks[:, None] * BLOCK + np.arange(BLOCK)).ravel()
    order = order[order < count]
    window = np.arange(count) // WINDOW
    return order[np.argsort(window + random.random(count))]


@dataclass(frozen=True)
class FurtherLoader:
    """A further dataset, of which each step also draws `images` at random."""

    loader: "BatchLoader"
    images: int
    weight: float  # of its losses


@dataclass(frozen=True)
class BatchLoader:
    """Makes labelled batches for a head from a corpus: it samples pairs, labels and augments them."""

    head: Head
    corpus: Corpus
    settings: TrainSettings
    lesson: Lesson
    curriculum: Curriculum = field(default_factory=Curriculum)
    weak_boxes: bool = False  # whether its boxes are labelled ones, to be given a detector's faults
    further: Mapping[str, FurtherLoader] = field(default_factory=dict)

    def _example(self, image: int, random: np.random.Generator) -> Example:
        """An image with labelled pairs: all for a head that sees rivals, and otherwise a sample."""
        head = self.head
        lesson = self.lesson
        sample = self.corpus.sample(image)
        truth = self.corpus.truth(image)
        instances = sampling.training_instances(
            sample.instances, truth, self.settings, distinct=head.sees_rivals, random=random
        )
        if self.weak_boxes:
            instances = weakened(instances, sample.size, len(lesson.vocabulary.objects), random)
        sample = replace(sample, instances=instances)
        pairs = sampling.labelled_pairs(
            instances, truth, lesson.learned, lesson.hidden, lesson.vocabulary
        )
        if head.sees_rivals:
            return Example(sample, pairs)
        pairs = sampling.sample_pairs(pairs, self.settings, lesson.vocabulary, random)
        return Example(sample, pairs).pruned()

    def _collated(
        self, images: Sequence[int], random: np.random.Generator, augment: bool
    ) -> Batch | None:
        room_left = MOST_PAIRS // 2
        equal_share = MOST_PAIRS // 2 // len(images)
        examples = []
        for image in images:
            example = self._example(image, random)
            if self.head.sees_rivals:
                pairs = sampling.thinned(example.pairs, max(room_left, equal_share), random)
                example = replace(example, pairs=pairs)
            room_left -= len(example.pairs)
            if not example.pairs.allowed.any():
                continue
            if augment:
                example = self.curriculum.augment(example, image, random)
            examples.append(example)
        if not examples:
            return None
        if not augment:
            return collate(examples)
        flips = (random.random(len(examples)) < 0.5) & self.settings.mirror
        instance_count = sum(len(example.sample.instances) for example in examples)
        jitter = random.uniform(-1, 1, (instance_count, 4)) * self.settings.jitter
        return collate(examples, flips.tolist(), jitter)

    def _alongside(self, seed: Sequence[int]) -> dict[str, Batch]:
        """A batch of each further dataset."""
        batches = {}
        for number, (name, further) in enumerate(self.further.items(), 1):
            count = len(further.loader.corpus)
            random = np.random.default_rng([*seed, number, 1])
            images = random.choice(count, min(further.images, count), replace=False)
            if batch := further.loader.batch(images.tolist(), [*seed, number, 2]):
                batches[name] = batch
        return batches

    def batch(
        self, images: Sequence[int], seed: Sequence[int], augment: bool = True
    ) -> Batch | None:
        """The batch of these images, or None if they hold nothing to learn from."""
        random = np.random.default_rng(seed)
        batch = self._collated(images, random, augment)
        if batch and self.lesson.phrases:
            batch = replace(batch, phrases=self.lesson.phrases_for(batch, random, augment))
        if batch and augment and self.further:
            batch = replace(batch, alongside=self._alongside(seed))
        return batch

    def plain(self, size: int, limit: int | None = None) -> Iterator[Batch]:
        """Batches of `size` images with no augmentation: up to `limit` images, spread over the corpus."""
        count = len(self.corpus)
        wanted = min(limit or count, count)
        images = np.linspace(0, count - 1, wanted).astype(int).tolist()
        for start in range(0, len(images), size):
            batch = self.batch(images[start : start + size], seed=[start], augment=False)
            if batch:
                yield batch
