import json
from dataclasses import dataclass

import pytest

from hoipipe.data.images.loading import load_image
from hoipipe.models.perception import catalogue
from hoipipe.models.perception.network import Network
from hoipipe.stages.detect.raw_boxes import from_entries
from tests.conftest import sets
from tests.own import Own


@dataclass
class Replay:
    """A detector that gives each image's entries in `own`'s results file."""

    project: Own

    def detect(self, images):
        entries = json.loads(self.project.results.read_text())
        names = {
            load_image(self.project.image(e["file_name"]), True).tobytes(): e["file_name"]
            for e in entries
        }
        return [
            from_entries([e for e in entries if e["file_name"] == names[image.tobytes()]])
            for image in images
        ]


@pytest.fixture
def detector(own, monkeypatch):
    """Makes `detect.boxes=replay` a network that knows these names."""

    def knowing(names):
        network, find = Network("replay", (), (), categories=tuple(names)), catalogue._find
        monkeypatch.setattr(
            catalogue,
            "_find",
            lambda s, name, *a: network if name == "replay" else find(s, name, *a),
        )
        load = Network.load
        monkeypatch.setattr(
            Network, "load", lambda n, d: Replay(own) if n.loader == "replay" else load(n, d)
        )
        return sets("detect.boxes=replay")

    return knowing
