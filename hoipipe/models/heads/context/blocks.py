"""Row-wise work in blocks, so that an image with a million pairs fits in a worker's memory."""

from collections.abc import Callable

from torch import Tensor

ROWS_AT_ONCE = 32_768  # no ordinary image or training batch has more pairs


def in_blocks(compute: Callable[[slice], Tensor], count: int, out: Tensor | None = None) -> Tensor:
    """The result (count, ...) of `compute(rows)` for all `count` rows, a block of them at a time.

    If there are several blocks, they are written into `out`, where that is given.
    """
    if count <= ROWS_AT_ONCE:
        return compute(slice(0, count))
    size = ROWS_AT_ONCE // 4  # smaller, to leave room for the tensors that hold every row
    for start in range(0, count, size):
        rows = slice(start, min(start + size, count))
        block = compute(rows)
        if out is None:
            out = block.new_empty(count, *block.shape[1:])
        out[rows] = block
    assert out is not None
    return out
