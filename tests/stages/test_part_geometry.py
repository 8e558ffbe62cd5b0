import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.settings.stage_settings import PartsSettings
from hoipipe.stages.parts import box_points, mask_points, part_boxes
from tests.helpers.strategies import generators


@given(generators, st.integers(1, 4), st.floats(0, 1))
def test_parts_equal_a_loop_over_pixels(random, grid, density):
    mask, (left, top), (width, height) = (
        random.random((20, 20)) < density,
        random.integers(5, size=2),
        random.integers(1, 15, 2),
    )
    points, valid = mask_points(
        mask, np.array([left, top, left + width, top + height], float), PartsSettings(grid=grid)
    )
    for part, (row, column) in enumerate(itertools.product(range(grid), repeat=2)):
        pixels = [
            (left + x, top + y)
            for x, y in itertools.product(range(width), range(height))
            if (int((x + 0.5) * grid / width), int((y + 0.5) * grid / height)) == (column, row)
        ]
        inside = [(x + 0.5, y + 0.5) for x, y in pixels if mask[y, x]]
        centre = np.mean(inside, 0) if inside else None
        assert valid[part] == (
            len(inside) > len(pixels) / 16 and mask[int(centre[1]), int(centre[0])]
        )
        if valid[part]:
            np.testing.assert_allclose(points[part], centre)


def test_both_validity_rules():
    box, mask = np.array([0.0, 0, 12, 12]), np.ones((12, 12), np.uint8)
    np.testing.assert_allclose(
        mask_points(mask, box, PartsSettings())[0], box_points(box[None], 3)[0]
    )
    mask[2:10, 2:10] = 0
    assert not mask_points(mask, box, PartsSettings(grid=1))[1][0]
    mask[:] = 0
    mask[4:7, 4:7] = 1  # exactly a sixteenth
    assert not mask_points(mask, box, PartsSettings(grid=1))[1][0]
    assert mask_points(mask, box, PartsSettings(grid=1, min_fill=0.06))[1][0]


def test_part_boxes_are_squares_clipped_to_their_instance():
    points, box = np.array([[[20.0, 50], [1, 99], [5, 5]]]), np.array([[0.0, 0, 40, 100]])
    found = part_boxes(points, np.array([[True, True, False]]), box, 0.1)
    assert found.tolist() == [[[15, 45, 25, 55], [0, 94, 6, 100], [0, 0, 0, 0]]]
