"""The keypoints of the selected people."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

import numpy as np

from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.data.checks.units import TRUST
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.interfaces import InputImage, PoseEstimator
from hoipipe.stages.detect.selection import SelectionNode, lacking_remark, selected_boxes
from hoipipe.stages.graph.feeding import feed
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.sourced_node import SourcedNode
from hoipipe.stages.graph.sources import Source
from hoipipe.stages.graph.task import Computation, Results, ShardInputs

POSE_MARGIN = 0.15  # of a person's longer side: a joint within it is not outside the box


def _counts(poses: np.ndarray, boxes: np.ndarray) -> Counter[str]:
    """For poses (N, 17, 3) and their people's boxes: how many are missing, and joints out of place."""
    seen = poses[..., 2] > 0
    points = poses[..., :2]
    top_left = boxes[:, None, :2]
    bottom_right = boxes[:, None, 2:]
    margin = POSE_MARGIN * (bottom_right - top_left).max(-1, keepdims=True)
    outside = ((points < top_left - margin) | (points > bottom_right + margin)).any(-1)
    return Counter(
        instances=len(poses),
        lacking=int((~seen.any(1)).sum()),
        joints=int(seen.sum()),
        outside=int((seen & outside).sum()),
    )


def _estimate_poses(source: Source[PoseEstimator], shard: ShardInputs) -> Results:
    rows = range(len(shard))
    selections = (selected_boxes(shard.reader.read(SelectionNode.kind, row)) for row in rows)
    people = [instances[instances.category == PERSON] for instances in selections]
    estimator = shard.open(source)

    def start(images: list[InputImage]) -> Iterable[np.ndarray]:
        return estimator.estimate_batch(images, [people[image.row] for image in images])

    empty = [(row, np.zeros((0, KEYPOINTS, 3))) for row in rows if not len(people[row])]
    posed = feed(shard, estimator, [row for row in rows if len(people[row])], start)
    for row, poses in chain(empty, posed):
        joints = poses.astype(np.float32)
        shard.tally.update(_counts(joints, people[row].box))
        seen = joints[..., 2:] > 0
        yield row, {KeypointsNode.kind: {"keypoints": joints * seen}}


class KeypointsNode(SourcedNode[PoseEstimator]):
    """17 joints per selected person, with zeros for those not found. Its parent is the selection."""

    stage = "detect"
    kind = "keypoints"
    suffix = ".parquet"

    def computation(self) -> Computation:
        """Runs the pose estimator."""
        return partial(_estimate_poses, self.source)

    def check_after(self, subsets: Sequence[Subset]) -> str:
        """Refuses joints that mostly lie outside their boxes, and says how many people have none."""
        tally = self.tally(subsets)
        is_trusted = all(subset.images.labels.trusted for subset in subsets)
        if 2 * tally["outside"] > tally["joints"] and not is_trusted:
            raise HoipipeError(
                f"{tally['outside']:,} of {tally['joints']:,} keypoints fall outside their people's "
                "boxes. They must be x, y, confidence in pixels of the whole image; change "
                f"{self.source.setting}. {TRUST}"
            )
        return lacking_remark(tally, "keypoints")
