import numpy as np

from hoipipe.data.boxes import iou_matrix
from hoipipe.models.training.weak_boxes import simulate_detections
from references.random_inputs import SMALL, random_example


def test_weak_boxes_are_right_more_often_the_higher_they_score():
    random, scores, right, recalled = np.random.default_rng(0), [], [], []
    for _ in range(300):
        true = random_example(random, SMALL, 2, 3).sample.instances
        weak = simulate_detections(true, (640, 480), len(SMALL.objects), random)
        assert weak.person.tolist() == sorted(weak.person, reverse=True)
        assert (weak.person == (weak.category == SMALL.objects.index("person"))).all()
        assert ((weak.box >= 0) & (weak.box <= (640, 480, 640, 480))).all()
        matches = (iou_matrix(weak.box, true.box) >= 0.5) & (
            weak.category[:, None] == true.category
        )
        scores += [*weak.score]
        right += [*matches.any(1)]
        recalled += [*matches.any(0)]
    bins = np.digitize(scores, [0.5, 0.9])
    low, middle, high = np.bincount(bins, right) / np.bincount(bins)
    assert low < 0.25 < middle < 0.8 < high
    assert 0.85 < np.mean(recalled) < 0.99
