import shutil

import pytest

from tests.helpers.chromium import open_browser
from tests.helpers.plugin_code import CENTRED
from tests.helpers.project import sets
from tests.helpers.tiny_networks import save_backbone, save_detector


@pytest.fixture(scope="session")
def exported(finished, tmp_path_factory):
    """A model of each head, with tiny networks. `spatial`'s reads poses, parts and stored crops."""
    project = finished.copy(tmp_path_factory.mktemp("exported") / "project")
    folder = project.folder
    project.settings = {"detect.boxes": str(save_detector(folder / "detector")), "detect.nms": 0.9}
    (folder / "poses.py").write_text(CENTRED)
    project.posed = project.settings | {"detect.keypoints": f"{folder}/poses.py:Centred"}
    inputs = {
        "spatial": "detect.keypoints=annotations",
        "idn": "extract.backbone=none",
        "context": f"extract.backbone={save_backbone(folder / 'backbone')}",
    }
    for head, change in inputs.items():
        changes = sets(f"train.head={head}", "detect.masks=box", "detect.keypoints=none", change)
        project("export", *changes, "--format", "model", "--out", folder / f"{head}.safetensors")
    project.photos = sorted((project.root / "images/val2014").iterdir())
    return project


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on PATH")
    with open_browser() as driver:
        yield driver
        assert driver.get_log("browser") == []
