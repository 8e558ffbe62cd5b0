"""Finding the images that a node lacks, and computing them shard by shard."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hoipipe.cache.artifact import ShardLocations
from hoipipe.cache.keys import combine, is_among
from hoipipe.errors import HoipipeError, listing
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.sharding import cut
from hoipipe.pipeline.input_checks import check_detected_boxes
from hoipipe.progress import progress
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node, Output, ShardTask

log = logging.getLogger(__name__)


def places(node: Node, images: ImageSet) -> ShardLocations:
    return node.artifact.locate(images.items(node))


def lacking(node: Node, images: ImageSet) -> np.ndarray:
    """Per image: whether it is usable, and not in the cache."""
    absent = places(node, images).shard < 0
    absent[list(images.bad)] = False
    return absent


def readable(
    nodes: Sequence[Node], images: ImageSet, rows: np.ndarray
) -> dict[str, ShardLocations]:
    return {node.kind: places(node, images)[rows] for node in nodes}


@dataclass(frozen=True)
class Pending:
    """The images of one set that a group of nodes still has to compute."""

    images: ImageSet
    rows: np.ndarray
    wanted: dict[Node, np.ndarray]

    def shards(self, chunks: Sequence[np.ndarray]) -> Iterator[ShardTask]:
        nodes = [node for node, wanted in self.wanted.items() if wanted.any()]
        inputs = {p.kind: places(p, self.images) for node in nodes for p in node.parents}
        work = nodes[0].work
        for rows in chunks:
            outputs = {
                node.kind: Output(
                    node.artifact, self.images.items(node)[rows], self.wanted[node][rows]
                )
                for node in nodes
            }
            found = {kind: where[rows] for kind, where in inputs.items()}
            split, files = self.images.split.take(rows), work.files(self.images)
            if "pixels" in nodes[0].facets:
                files |= self.images.image_checksums(rows)
            yield ShardTask(work, split, self.images.training, found, outputs, files)


def _pending(group: Sequence[Node], sets: Sequence[ImageSet]) -> list[Pending]:
    """Of images with equal keys, such as copies of one photograph, only the first."""
    found, claimed = [], np.zeros(0, np.uint64)
    for images in sets:
        wanted = {node: lacking(node, images) for node in group}
        rows = np.flatnonzero(np.logical_or.reduce(list(wanted.values())))
        keys, first = np.unique(combine(*map(images.items, group))[rows], return_index=True)
        rows, claimed = (
            np.sort(rows[first[~is_among(keys, claimed)]]),
            np.concatenate([claimed, keys]),
        )
        if len(rows):
            found.append(Pending(images, rows, wanted))
    return found


def _check_space(group: Sequence[Node], count: int, written: int, done: int) -> None:
    """Extrapolate from the first full shard's worth of images, and stop if the rest cannot fit."""
    needed, free = written / done * (count - done), shutil.disk_usage(group[0].artifact.cache).free
    if needed > 2**30:
        log.info("this will take about %.1f GB more; %.1f GB are free", needed / 1e9, free / 1e9)
    if needed > free:
        raise HoipipeError(
            f"the other {count - done:,} images need about {needed / 1e9:.1f} GB in "
            f"{group[0].artifact.cache}, which has {free / 1e9:.1f} GB free. Finished work is "
            "kept. Make room (see `hoipipe gc`), or move the cache and pass --cache."
        )


def _compute(runner: Executor, group: Sequence[Node], pending: Sequence[Pending]) -> None:
    work, count = group[0].work, sum(len(p.rows) for p in pending)
    chosen = runner.resources.shard_size
    fewest, most = (chosen, chosen) if chosen else work.shard_sizes
    plan = list(
        zip(pending, cut([p.rows for p in pending], runner.workers, fewest, most), strict=True)
    )
    chunks = [(p.images, rows) for p, own in plan for rows in own]
    tasks = (shard for p, own in plan for shard in p.shards(own))
    few = count <= fewest  # the sets' shards are then too small to be worth a cluster
    sample, done, written = max(len(rows) for _, rows in chunks), 0, 0
    with progress(", ".join(node.kind for node in group), count, "image") as bar:
        for number, result in runner.map(tasks, 1 if few else len(chunks), work.accelerated):
            if isinstance(result, HoipipeError):
                raise result
            images, rows = chunks[number]
            images.bad |= {int(rows[row]): message for row, message in result.failures.items()}
            bar.update(len(rows))
            if result.written and done < sample:
                done, written = done + len(rows), written + result.written
                if done >= sample:
                    _check_space(group, count, written, done)


def _review(node: Node, sets: Sequence[ImageSet], speak: bool) -> None:
    shards = {stored for images in sets for stored in places(node, images)[images.good].shards}
    remark = node.work.review(sum((Counter(stored.tally) for stored in shards), Counter()))
    if remark and speak:
        log.info(remark)


def build(runner: Executor, nodes: Sequence[Node], sets: Sequence[ImageSet]) -> None:
    """Compute what `nodes`, listed parents first, lack. All that can be checked is checked first."""
    unfinished = [(n, images) for n in nodes for images in sets if lacking(n, images).any()]
    for node, _ in unfinished:
        node.work.check()
    if runner.resources.device == "cuda" and unfinished:
        log.info("using %d GPUs", runner.gpus)
    for _, members in groupby(nodes, lambda node: id(node.work)):
        group = list(members)
        busy = any(node in group for node, _ in unfinished)
        # A second pass is needed only where the first of some copies could not be read.
        while busy and (pending := _pending(group, sets)):
            _compute(runner, group, pending)
        _review(group[0], sets, speak=busy)
        if group[0].kind == "boxes" and group[0].work.network:
            for images in sets:
                check_detected_boxes(group[0], images)


def settle_bad_images(sets: Sequence[ImageSet]) -> None:
    """Fail with the list of unusable images, unless the user chose to skip them."""
    bad = sorted({message for images in sets for message in images.bad.values()})
    if not bad:
        return
    files = "\n  " + listing(bad, 100, "\n  ")
    if not all(images.skip_bad and len(images.good) for images in sets):
        raise HoipipeError(
            f"{len(bad)} image{'s' * (len(bad) > 1)} cannot be used; the others are done:{files}\n"
            "Mend them, or pass --skip-bad-images to go on without them."
        )
    log.warning("skipping %d unusable image%s:%s", len(bad), "s" * (len(bad) > 1), files)
