import gc
from dataclasses import dataclass

from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.execution.resources import Resources


@dataclass
class Double:
    number: int
    device: str = "cpu"

    def __call__(self):
        return 2 * self.number


def test_a_cluster_keeps_no_finished_task(tmp_path):
    with Executor(Resources(workers=2), tmp_path) as runner:
        results = dict(runner.map(map(Double, range(60)), side_by_side=True, accelerated=False))
        gc.collect()
        kept = sum(type(value) is Double for value in gc.get_objects())
    assert results == {number: 2 * number for number in range(60)}
    assert kept < 20
