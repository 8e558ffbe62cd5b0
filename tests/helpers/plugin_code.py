"""Users' own classes, as files."""

import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
CENTRED = """
import hoipipe

class Centred(hoipipe.PoseEstimator):
    def estimate_poses(self, image, people):
        return [[[(x1 + x2) / 2, (y1 + y2) / 2, 1]] * 17 for x1, y1, x2, y2 in people.box]
"""


def example_head(folder):
    """A copy of the example's head that a test may edit. Gives its file and its setting."""
    path = Path(shutil.copy(EXAMPLES / "own_head.py", folder))
    return path, f"train.head={path}:MyHead"


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def install(folder, monkeypatch, group, name, target):
    """Make it seem that a package in `folder` is installed, with one entry point."""
    record = folder / f"{name}-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[hoipipe.{group}]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(folder)
