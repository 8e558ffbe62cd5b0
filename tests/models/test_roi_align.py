"""Crops, held to torchvision's."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import roi_align

from hoipipe.models.roi_align import crop, crop_each, pool, pooled_crops
from tests.helpers.strategies import seeds

sides = st.integers(1, 9) | st.integers(30, 50)


@given(seeds, sides, sides, st.sampled_from([(7, 7), (5, 5), (2, 4)]))
def test_crops_equal_torchvision(seed, height, width, cells):
    torch.manual_seed(seed)
    values, shares = torch.randn(height, width, 3), torch.rand(6, 2, 2).sort(1).values.flatten(1)
    boxes = shares * torch.tensor([width, height] * 2)
    expected = roi_align(
        values.permute(2, 0, 1)[None], [boxes], cells, sampling_ratio=2, aligned=True
    )
    rounding = max(1e-5, 1e-6 * height, 1e-6 * width)  # of a float32 coordinate
    torch.testing.assert_close(
        crop(values, shares, *cells).permute(0, 3, 1, 2), expected, atol=rounding, rtol=0
    )


@given(seeds, sides, sides, st.integers(1, 7))
def test_a_pooled_crop_equals_the_crop_pooled(seed, height, width, cells):
    torch.manual_seed(seed)
    values, boxes = torch.randn(height, width, 3), torch.rand(6, 2, 2).sort(1).values.flatten(1)
    crops = crop(values, boxes, 7, 7)
    torch.testing.assert_close(pooled_crops([values], boxes, [6], 7, cells), pool(crops, cells))
    torch.testing.assert_close(pool(crops, 1)[:, 0], crops.mean((1, 2)))


@given(seeds, st.lists(st.tuples(sides, sides, st.integers(0, 3)), min_size=1, max_size=4))
def test_maps_of_several_sizes_give_each_ones_own_crops(seed, layouts):
    torch.manual_seed(seed)
    maps = [torch.randn(height, width, 3) for height, width, _ in layouts]
    counts = [count for _, _, count in layouts]
    boxes = torch.rand(sum(counts), 2, 2).sort(1).values.flatten(1)
    singly = [
        crop(values, in_map, 3, 5) for values, in_map in zip(maps, boxes.split(counts), strict=True)
    ]
    torch.testing.assert_close(crop_each(maps, boxes, counts, 3, 5), torch.cat(singly))
