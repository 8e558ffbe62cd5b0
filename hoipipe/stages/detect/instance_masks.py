"""The masks of the selected instances."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from hoipipe.data.arrays import object_array
from hoipipe.models.perception.interfaces import InputImage, Segmenter
from hoipipe.stages.detect.selection import SelectionNode, lacking_remark, selected_boxes
from hoipipe.stages.graph.feeding import feed
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.sourced_node import SourcedNode
from hoipipe.stages.graph.sources import Source
from hoipipe.stages.graph.task import Computation, Results, ShardInputs


def _segment(source: Source[Segmenter], shard: ShardInputs) -> Results:
    rows = range(len(shard))
    instances = [selected_boxes(shard.reader.read(SelectionNode.kind, row)) for row in rows]
    segmenter = shard.open(source)

    def start(images: list[InputImage]) -> Iterable[Sequence[str]]:
        return segmenter.segment_batch(images, [instances[image.row] for image in images])

    empty: list[tuple[int, Sequence[str]]] = [(row, []) for row in rows if not len(instances[row])]
    segmented = feed(shard, segmenter, [row for row in rows if len(instances[row])], start)
    for row, counts in chain(empty, segmented):
        shard.tally.update(instances=len(counts), lacking=counts.count(""))
        yield row, {MasksNode.kind: {"counts": object_array(counts)}}


class MasksNode(SourcedNode[Segmenter]):
    """A mask per selected instance, or none. Its parent is the selection."""

    stage = "detect"
    kind = "masks"
    suffix = ".parquet"

    def computation(self) -> Computation:
        """Runs the segmenter."""
        return partial(_segment, self.source)

    def check_after(self, subsets: Sequence[Subset]) -> str:
        """Says how many instances have no mask."""
        return lacking_remark(self.tally(subsets), "masks")
