import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.data.boxes import area, intersection
from hoipipe.models.perception.interfaces import DetectedBoxes
from hoipipe.stages.close_ups import choose_windows


def test_windows_show_the_likely_pairs_the_larger_first():
    pairs = np.array(
        [[[20, 20, 200, 400], [150, 200, 220, 260]], [[500, 50, 600, 250], [560, 99, 620, 150]]]
    )
    boxes = [*pairs.reshape(-1, 4), [330, 440, 350, 470]]
    found = DetectedBoxes.of(boxes, [0.9] * 4 + [0.1], ["person", "cup"] * 2 + ["cup"])
    first, second = choose_windows(found, (640, 480), 2)
    for window, pair, other in ((first, *pairs), (second, *pairs[::-1])):
        assert (intersection(window, pair) == area(pair)).all()
        assert not intersection(window, other).any()
    assert choose_windows(found[found.category != "person"], (640, 480), 2).shape == (0, 4)


@given(st.integers(0, 999), st.sampled_from([(1, 1), (3, 900), (640, 480)]))
def test_windows_lie_in_the_image_and_more_only_add(seed, size):
    random = np.random.default_rng(seed)
    boxes = np.sort(random.uniform(0, size, (6, 2, 2)), 1).reshape(-1, 4)
    found = DetectedBoxes.of(boxes, random.random(6).round(1), ["person"] * 2 + ["cup"] * 4)
    windows = choose_windows(found, size, 4)
    assert 1 <= len(windows) <= 4
    assert ((windows >= 0) & (windows <= size * 2)).all()
    assert (windows[:, 2:] - windows[:, :2] >= 1).all()
    np.testing.assert_array_equal(choose_windows(found, size, 2), windows[:2])
