import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.pipeline.execution.tasks import cut
from tests.helpers.strategies import seeds

counts, workers = st.lists(st.integers(1, 3000), min_size=1, max_size=3), st.integers(1, 40)


@given(counts, workers, st.integers(1, 300), st.integers(0, 300))
def test_shards_hold_every_row_once_and_keep_their_limits(counts, workers, fewest, spread):
    sets = [np.arange(count) * 2 for count in counts]
    for rows, shards in zip(sets, cut(sets, workers, fewest, fewest + spread), strict=True):
        np.testing.assert_array_equal(np.concatenate(shards), rows)
        assert all(fewest <= len(shard) <= fewest + spread for shard in shards[:-1])
        assert 0 < len(shards[-1]) <= fewest + spread


@given(counts, workers, seeds)
def test_workers_of_unequal_speed_end_together(counts, workers, seed):
    seconds, busy = np.random.default_rng(seed).uniform(0.8, 1.2, workers), np.zeros(workers)
    for shards in cut([np.arange(count) for count in counts], workers, 1, 64):
        for shard in shards:
            free = busy.argmin()
            busy[free] += len(shard) * seconds[free]
    ideal = sum(counts) / (1 / seconds).sum()
    assert busy.max() <= 1.03 * ideal + 1.2


def test_one_worker_gets_few_shards():
    assert [len(shard) for shard in cut([np.arange(200)], 1, 1, 64)[0]] == [50] * 4
