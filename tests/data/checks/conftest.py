import pytest

from hoipipe.models.perception.catalogue import DETECTORS
from hoipipe.models.perception.from_results import FromResults, ResultsConfig
from hoipipe.models.perception.network import Implementation, Weights
from tests.helpers.project import sets


def replay(path, _config, _device):
    """Stands in for a network, and gives each image's entries in a results file."""
    return FromResults(ResultsConfig(path, "bbox"))


@pytest.fixture
def detector(own, monkeypatch):
    """Makes `detect.boxes=replay` a network that knows these names."""

    def knowing(names):
        weights = Weights(location=(str(own.results),), categories=tuple(names))
        monkeypatch.setitem(
            DETECTORS.built_in, "replay", (Implementation("replay", f"{__name__}:replay"), weights)
        )
        return sets("detect.boxes=replay")

    return knowing
