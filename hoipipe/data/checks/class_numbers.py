"""Whether predictions that came with class numbers count them from where their format does."""

from pathlib import Path

import numpy as np

from hoipipe.data.arrays import best_of_runs, join
from hoipipe.data.boxes import MATCH_IOU, iou
from hoipipe.data.checks.units import TRUST, sample_images
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError

FEWEST_PAIRS = 8  # from which another numbering can be told from luck


def check_class_numbers(path: Path, split: Split, predictions: ScoredTriplets) -> None:
    """Refuse predictions whose classes are mostly right only when each is taken for its neighbour.

    They are judged by the best prediction on each labelled pair of some images.
    """
    if split.trusted:
        return
    images = sample_images(np.intersect1d(predictions.image, split.triplets.image))
    sample = predictions[np.isin(predictions.image, images)]
    label, row = join(split.triplets.image, sample.image)
    human_box, object_box = split.pair_boxes
    human_iou = iou(human_box[label], sample.human_box[row])
    on_pair = np.minimum(human_iou, iou(object_box[label], sample.object_box[row])) >= MATCH_IOU
    label, row = label[on_pair], row[on_pair]
    best = np.unique(row[best_of_runs(label, sample.score[row])])
    predicted = split.vocabulary.class_table[sample.category, sample.action]
    is_judged = np.isin(row, best) & (predicted[row] >= 0)

    def right_with(shift: int) -> int:
        return len(np.unique(row[is_judged & (predicted[row] + shift == split.classes[label])]))

    as_given = right_with(0)
    for shift, direction in ((-1, "lower"), (1, "higher")):
        shifted = right_with(shift)
        if len(best) >= FEWEST_PAIRS and 2 * shifted >= len(best) and shifted > 2 * as_given:
            raise HoipipeError(
                f"{path}: on {len(best)} labelled pairs, such as one in "
                f"{split.images.name[sample.image[best[0]]]}, its class is right {as_given} times, but "
                f"{shifted} times when taken as one {direction}. Number the classes from 0. {TRUST}"
            )
