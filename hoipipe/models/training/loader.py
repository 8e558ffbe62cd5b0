"""Training batches. Each depends only on the seed and its step, so a resumed run gets the same ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import Curriculum, Head
from hoipipe.models.heads.inputs import Corpus, Example
from hoipipe.models.training import sampling
from hoipipe.models.training.supervision import Supervision
from hoipipe.models.training.weak_boxes import simulate_detections
from hoipipe.settings.stage_settings import TrainSettings

BLOCK = 16  # neighbouring images that stay together in the first shuffle
WINDOW = 1024  # images that the second shuffle mixes
# Of a batch of whole images. Half go to whichever images come first, and half are shared equally.
MOST_PAIRS = 32_768


def shuffled(count: int, random: np.random.Generator) -> np.ndarray:
    """Return a random order (count,) of the images that keeps reads close together on disk.

    Blocks of neighbours are shuffled first, and then the images within each window.
    """
    blocks = random.permutation(math.ceil(count / BLOCK))
    order = (blocks[:, None] * BLOCK + np.arange(BLOCK)).ravel()
    order = order[order < count]
    window = np.arange(count) // WINDOW
    return order[np.argsort(window + random.random(count))]


@dataclass(frozen=True)
class TrainingDataset:
    """One dataset as training reads it: its images, and how their labels become targets."""

    corpus: Corpus
    supervision: Supervision
    weak_boxes: bool = False  # whether its boxes are labelled ones, to be given a detector's faults
    # For further datasets only. The first is read epoch by epoch, and its losses count in full.
    name: str = ""
    images_per_step: int = 0  # drawn at random
    weight: float = 1  # of its losses


@dataclass(frozen=True)
class BatchLoader:
    """A builder of training batches, which samples pairs, gives them targets and augments them.

    A batch comes from the first of the `datasets`. Its `alongside` has a batch of each further one.
    """

    head: Head
    datasets: Sequence[TrainingDataset]
    settings: TrainSettings
    curriculum: Curriculum = field(default_factory=Curriculum)  # of the first dataset

    @property
    def corpus(self) -> Corpus:
        """The first dataset's images, which an epoch goes through once."""
        return self.datasets[0].corpus

    def _example(
        self, dataset: TrainingDataset, image: int, random: np.random.Generator
    ) -> Example:
        """Return an image with its labelled pairs: all if the head sees rivals, or else a sample."""
        head = self.head
        vocabulary = dataset.supervision.vocabulary
        sample = dataset.corpus.sample(image)
        truth = dataset.corpus.truth(image)
        instances = sampling.training_instances(
            sample.instances, truth, self.settings, distinct=head.sees_rivals, random=random
        )
        if dataset.weak_boxes:
            instances = simulate_detections(instances, sample.size, len(vocabulary.objects), random)
        sample = replace(sample, instances=instances)
        pairs = dataset.supervision.targets(instances, truth)
        if head.sees_rivals:
            return Example(sample, pairs)
        pairs = sampling.sample_pairs(pairs, self.settings, vocabulary, random)
        return Example(sample, pairs).pruned()

    def _collated(
        self,
        dataset: TrainingDataset,
        images: Sequence[int],
        random: np.random.Generator,
        augment: bool,
    ) -> Batch | None:
        room_left = MOST_PAIRS // 2
        equal_share = MOST_PAIRS // 2 // len(images)
        examples = []
        for image in images:
            example = self._example(dataset, image, random)
            if self.head.sees_rivals:
                pairs = sampling.thinned(example.pairs, max(room_left, equal_share), random)
                example = replace(example, pairs=pairs)
            room_left -= len(example.pairs)
            if not example.pairs.allowed.any():
                continue
            if augment and dataset is self.datasets[0]:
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

    def _batch_of(
        self, dataset: TrainingDataset, images: Sequence[int], seed: Sequence[int], augment: bool
    ) -> Batch | None:
        random = np.random.default_rng(seed)
        batch = self._collated(dataset, images, random, augment)
        if batch and dataset.supervision.phrases:
            return replace(batch, phrases=dataset.supervision.phrases_for(batch, random, augment))
        return batch

    def batch(
        self, images: Sequence[int], seed: Sequence[int], augment: bool = True
    ) -> Batch | None:
        """Return the batch of these images of the first dataset, or None if no pair is in the loss."""
        batch = self._batch_of(self.datasets[0], images, seed, augment)
        if not (batch and augment):
            return batch
        alongside = {}
        for number, dataset in enumerate(self.datasets[1:], 1):
            count = len(dataset.corpus)
            random = np.random.default_rng([*seed, number, 1])
            drawn = random.choice(count, min(dataset.images_per_step, count), replace=False)
            if other := self._batch_of(dataset, drawn.tolist(), [*seed, number, 2], augment):
                alongside[dataset.name] = other
        return replace(batch, alongside=alongside)

    def plain(self, size: int, limit: int | None = None) -> Iterator[Batch]:
        """Yield unaugmented batches of `size` images: up to `limit` images, spread over the corpus."""
        count = len(self.corpus)
        wanted = min(limit or count, count)
        images = np.linspace(0, count - 1, wanted).astype(int).tolist()
        for start in range(0, len(images), size):
            batch = self.batch(images[start : start + size], seed=[start], augment=False)
            if batch:
                yield batch
