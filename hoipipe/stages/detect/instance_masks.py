"""The masks of the selected instances."""

from collections.abc import Sequence
from functools import partial

from hoipipe.data.arrays import object_array
from hoipipe.models.perception.interfaces import Segmenter
from hoipipe.stages.detect.selection import SelectionNode, lacking_remark, selected_boxes
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.sourced_node import SourcedNode
from hoipipe.stages.graph.sources import Source
from hoipipe.stages.graph.task import Computation, Results, ShardInputs


def _segment(source: Source[Segmenter], shard: ShardInputs) -> Results:
    rows = range(len(shard))
    instances = [selected_boxes(shard.reader.read(SelectionNode.kind, row)) for row in rows]
    masks: list[list[str]] = [[] for _ in rows]
    segmenter = shard.open(source)
    for images in shard.batches([row for row in rows if len(instances[row])], source.reads_pixels):
        for image in images:
            masks[image.row] = list(segmenter.segment(image, instances[image.row]))
    for row, counts in enumerate(masks):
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
