"""Feeding a network: threads decode the next images and post-process results while it runs."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Generic, TypeVar

from hoipipe.models.perception.interfaces import InputImage, PerceptionModel
from hoipipe.models.runtime.devices import usable_cores
from hoipipe.models.runtime.gpus import empty_gpu_cache, is_out_of_memory
from hoipipe.models.runtime.process import trim_heap_periodically
from hoipipe.stages.graph.task import ShardInputs

T = TypeVar("T")
Boxes = TypeVar("Boxes", bound=Sized)
Start = Callable[[list[InputImage]], Iterable[T]]  # calls a network on a batch; a result per image
MOST_THREADS = 16
BATCHES_AHEAD = 2
BATCHES_BEHIND = 4
log = logging.getLogger(__name__)


def batches_by_shape(
    network: PerceptionModel, images: Iterable[InputImage], size: int
) -> list[list[InputImage]]:
    """Group the images into batches of at most `size`, within which the network needs no padding."""
    buckets = defaultdict(list)
    for image in images:
        buckets[network.batch_shape(image.size)].append(image)
    return [
        bucket[first : first + size]
        for bucket in buckets.values()
        for first in range(0, len(bucket), size)
    ]


class OomBackoff(Generic[T]):
    """A wrapper of `start` that halves the batch size, for good, when the GPU runs out of memory."""

    def __init__(self, start: Start[T], size: int) -> None:
        self.start: Start[T] = start
        self.size = size

    def _try(self, images: list[InputImage]) -> Iterable[T] | None:
        """Return the batch's results, or None if the GPU ran out of memory and a smaller one may fit."""
        try:
            return self.start(images)
        except RuntimeError as error:
            if len(images) == 1 or not is_out_of_memory(error):
                raise
            return None

    def __call__(self, images: list[InputImage]) -> Iterable[T]:
        started = []
        while images:
            some = images[: self.size]
            results = self._try(some)
            if results is None:
                empty_gpu_cache()
                self.size = len(some) // 2
                log.info("the GPU is out of memory; going on with --batch-size %d", self.size)
            else:
                started.append(results)
                images = images[len(some) :]
        return chain.from_iterable(started)


def _finished(images: list[InputImage], results: Iterable[T]) -> list[tuple[int, T]]:
    return [(image.row, result) for image, result in zip(images, results, strict=True)]


def _overlapped(
    network: PerceptionModel, batches: list[list[InputImage]], start: Start[T], threads: int
) -> Iterator[tuple[int, T]]:
    waiting = iter(batches)
    reading: deque[list[Future[InputImage]]] = deque()
    finishing: deque[Future[list[tuple[int, T]]]] = deque()
    with ThreadPoolExecutor(threads) as readers, ThreadPoolExecutor(threads) as finishers:

        def read_ahead(count: int) -> None:
            for batch in islice(waiting, count):
                reading.append([readers.submit(network.read_ahead, image) for image in batch])

        read_ahead(BATCHES_AHEAD)
        while reading:
            images = [image.result() for image in reading.popleft()]
            read_ahead(1)
            finishing.append(finishers.submit(_finished, images, start(images)))
            while finishing and (finishing[0].done() or len(finishing) > BATCHES_BEHIND):
                yield from finishing.popleft().result()
        for batch in finishing:
            yield from batch.result()


def feed(
    shard: ShardInputs, network: PerceptionModel, rows: Sequence[int], start: Start[T]
) -> Iterator[tuple[int, T]]:
    """Run `start` on the images at `rows`, batch by batch in this thread, and yield (row, result)."""
    trim_heap_periodically()
    images = [shard.image(row) for row in rows]
    if len(images) < 2 or not network.reads_pixels:
        yield from _finished(images, start(images) if images else [])
        return
    on_gpu = shard.device == "cuda"
    # A CPU gains nothing by batches, and its other cores have their own workers.
    size = shard.batch_size or (network.gpu_batch if on_gpu else 1)
    threads = min(usable_cores(), MOST_THREADS) if on_gpu else 1
    batches = batches_by_shape(network, images, size)
    yield from _overlapped(network, batches, OomBackoff(start, size), threads)


def feed_boxes(
    shard: ShardInputs,
    network: PerceptionModel,
    boxes: Sequence[Boxes],
    run: Callable[[list[InputImage], list[Boxes]], Iterable[T]],
    empty: T,
) -> Iterator[tuple[int, T]]:
    """Call `feed` for a network that also takes `boxes`. An image with none gets `empty`, undecoded."""

    def start(images: list[InputImage]) -> Iterable[T]:
        return run(images, [boxes[image.row] for image in images])

    rows = range(len(shard))
    yield from ((row, empty) for row in rows if not len(boxes[row]))
    yield from feed(shard, network, [row for row in rows if len(boxes[row])], start)
