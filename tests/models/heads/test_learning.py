"""Each head learns the demo: its roles from where things are, and smiling from how a person looks."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from hoipipe.data.datasets.demo import generate
from hoipipe.data.datasets.registry import DATASETS
from tests.helpers.project import Project, sets
from tests.helpers.tiny_networks import save_backbone


def add_coats(root, name):
    """The demo shows a smile only in the face, which is too little of a box for IDN's mean feature."""
    split = DATASETS["demo"].load(root, [name])
    smiling = split.triplets.human[
        split.triplets.action == split.vocabulary.actions.index(("smile", "agent"))
    ]
    for person in np.flatnonzero(split.instances.labelled):
        path = split.images.path(split.instances.image[person])
        x1, y1, x2, y2 = split.instances.box[person]
        picture = Image.open(path)
        coat = x1, 0.8 * y1 + 0.2 * y2, x2, 0.4 * y1 + 0.6 * y2
        ImageDraw.Draw(picture).rectangle(coat, "#ffd43b" if person in smiling else "#74c0fc")
        picture.save(path)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("learning"))
    generate(project.root, {"train": 160, "test": 40})
    for name in ("train", "test"):
        add_coats(project.root, name)
    save_backbone(project.folder / "backbone")
    return project


def learned(demo, head, *changes):
    """Role mAP, and the AP of `smile`, under the head's own recipe."""
    result = demo.scores("--recipe", head, *sets("train.steps=300", "train.batch=4", *changes))
    return result["summary"]["role_s1_24"], result["per_class"]["agent"]["smile"]


@pytest.mark.parametrize("head", ["spatial", "idn", "context", "text"])
def test_a_head_learns_geometry_and_appearance(demo, head):
    """The backbone is seeded, and as coarse as the default one, so crops are cut from its map."""
    untrained, _ = learned(demo, head, "extract.backbone=none", "train.steps=0", "train.epochs=0")
    blind_roles, blind_smile = learned(demo, head, "extract.backbone=none")
    roles, smile = learned(demo, head, f"extract.backbone={demo.folder / 'backbone'}")
    assert untrained < 40
    assert min(blind_roles, roles) > 80
    assert blind_smile < 65
    assert smile > 85
