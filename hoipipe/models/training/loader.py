"""Training batches. Each is a function of the seed and its step alone, so a resumed run is the same."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.curriculum import Curriculum
from hoipipe.models.heads.head import Head
from hoipipe.models.heads.inputs import Corpus, Example, candidate_pairs
from hoipipe.models.heads.labelling import label_pairs
from hoipipe.models.training import sampling
from hoipipe.settings.stage_settings import TrainSettings

BLOCK, WINDOW = 16, 1024
AHEAD = 2
# Of a batch of whole images. Half go to whichever images come first, and half are shared equally.
MOST_PAIRS = 32_768


def shuffled(count: int, random: np.random.Generator) -> np.ndarray:
    """Shuffle blocks of neighbours, then images within a window, so that reads stay close together."""
    blocks = random.permutation(-(-count // BLOCK))
    order = (blocks[:, None] * BLOCK + np.arange(BLOCK)).ravel()
    order = order[order < count]
    return order[np.argsort(np.arange(count) // WINDOW + random.random(count))]


@dataclass(frozen=True)
class BatchLoader:
    """`hidden` (objects + 1, actions) marks the combinations about which nothing is learned."""

    head: Head
    corpus: Corpus
    settings: TrainSettings
    hidden: np.ndarray
    curriculum: Curriculum = field(default_factory=Curriculum)

    @cached_property
    def admitted(self) -> np.ndarray:
        return self.head.admitted.cpu().numpy()

    def _example(self, image: int, random: np.random.Generator) -> Example:
        head, sample, truth = self.head, self.corpus.sample(image), self.corpus.truth(image)
        instances = sampling.training_instances(
            sample.instances, truth, self.settings, head.sees_rivals, random
        )
        pairs = sampling.without(candidate_pairs(instances, self.admitted), instances, self.hidden)
        pairs = label_pairs(pairs, instances, truth, head.vocabulary)
        example = Example(replace(sample, instances=instances), pairs)
        if head.sees_rivals:
            return example
        return replace(
            example, pairs=sampling.sample_pairs(pairs, self.settings, head.vocabulary, random)
        ).pruned()

    def batch(
        self, images: Sequence[int], seed: Sequence[int], augment: bool = True
    ) -> Batch | None:
        """None if these images hold nothing to learn from."""
        random, examples = np.random.default_rng(seed), []
        room, share = MOST_PAIRS // 2, MOST_PAIRS // 2 // len(images)
        for image in images:
            example = self._example(image, random)
            if self.head.sees_rivals:
                pairs = sampling.thinned(example.pairs, max(room, share), random)
                example = replace(example, pairs=pairs)
            room -= len(example.pairs)
            if example.pairs.allowed.any():
                examples.append(
                    self.curriculum.augment(example, image, random) if augment else example
                )
        if not (examples and augment):
            return collate(examples) if examples else None
        flips = (random.random(len(examples)) < 0.5) & self.settings.mirror
        count = sum(len(example.sample.instances) for example in examples)
        return collate(
            examples, flips.tolist(), random.uniform(-1, 1, (count, 4)) * self.settings.jitter
        )

    def plain(self, size: int, limit: int | None = None) -> Iterator[Batch]:
        """Up to `limit` images, spread over the corpus, with no augmentation."""
        count = len(self.corpus)
        images = np.linspace(0, count - 1, min(limit or count, count)).astype(int).tolist()
        for start in range(0, len(images), size):
            if batch := self.batch(images[start : start + size], [start], augment=False):
                yield batch

    def ahead(
        self, requests: Iterable[tuple[Sequence[int], Sequence[int]]]
    ) -> Iterator[Batch | None]:
        """The batches of (images, seed), read while earlier ones are in use."""
        pending: deque[Future[Batch | None]] = deque()
        waiting = iter(requests)
        with ThreadPoolExecutor(1) as pool:
            while True:
                pending.extend(
                    pool.submit(self.batch, *r) for r in islice(waiting, AHEAD - len(pending))
                )
                if not pending:
                    return
                batch = pending.popleft().result()
                pending.extend(pool.submit(self.batch, *r) for r in islice(waiting, 1))
                yield batch
