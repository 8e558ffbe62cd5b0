import sys
from types import SimpleNamespace

import pytest

from hoipipe.models.perception.precomputed import FromResults
from hoipipe.settings.networks import NETWORKS, NetworkType
from tests.helpers.project import sets


@pytest.fixture
def detector(custom, monkeypatch):
    """Ships a detector `replay`, with one module and one line, that gives the results file's entries."""

    def replay(_config, _device):
        return FromResults(str(custom.results), "bbox")

    def knowing(names):
        monkeypatch.setitem(
            sys.modules, "hoipipe.models.networks.replay", SimpleNamespace(Replay=replay)
        )
        line = NetworkType("replay:Replay", categories=tuple(names))
        monkeypatch.setitem(NETWORKS["detect.boxes"], "replay", line)
        return sets("detect.boxes=replay")

    return knowing
