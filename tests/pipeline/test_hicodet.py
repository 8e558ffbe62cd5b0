import json
from pathlib import Path

import pytest

from hoipipe.data.benchmarks import hico_unseen
from hoipipe.stages.model_card import read_card
from tests.helpers.hicodet_subset import cut
from tests.helpers.project import TRAINED, Project, hoipipe, sets
from tests.helpers.tiny_networks import save_vitpose

GEOMETRY = sets(
    "detect.boxes=annotations", "detect.masks=box", "detect.keypoints=none", "extract.backbone=none"
)


def test_unseen_labels_do_not_reach_training(shared, tmp_path):
    project = Project(tmp_path, "hicodet")
    cut(shared, project.root, lambda row, _: row < 150)
    changes, unseen = (
        [*GEOMETRY, *sets("train.zero_shot=NF-UC", "regroup.method=exclusive")],
        hico_unseen("NF-UC"),
    )
    project("evaluate", *changes, *sets("train.zero_shot=none"))
    assert project.rebuilt(*changes) == TRAINED
    result = project.scores(*changes)
    assert {"default_unseen", "default_seen", "known_object_full"} <= set(result["summary"])
    assert any(
        name.startswith("no_interaction") and ap > 0
        for name, ap in result["per_class"]["default"].items()
    )

    before, path = project.predictions(*changes), project.root / "instances_train2015.json"
    stored = json.loads(path.read_text())
    objects = [
        name
        for _, name in read_card(
            Path(project("train", *changes).stdout.strip())
        ).vocabulary.combinations
    ]
    swap = {
        n: [m for m in range(600) if unseen[m] and objects[m] == objects[n]][-1]
        for n in range(600)
        if unseen[n]
    }
    original = json.dumps(stored)
    for note in stored["annotation"]:
        note["hoi"] = [swap.get(number, number) for number in note["hoi"]]
    assert json.dumps(stored) != original
    path.write_text(json.dumps(stored))
    assert project.predictions(*changes) == before


@pytest.mark.slow
def test_from_raw_images_to_a_score_with_the_default_networks(shared, tmp_path, monkeypatch):
    present = {path.name for path in (shared / "datasets/hicodet").rglob("*.jpg")}
    cut(shared, tmp_path / "data/hicodet", lambda _, name: name in present)
    monkeypatch.chdir(tmp_path)
    options = (
        "--dataset",
        "hicodet",
        *sets(f"detect.keypoints={save_vitpose(tmp_path / 'vitpose')}"),
    )
    result = json.loads(hoipipe("evaluate", *options, "--json").stdout)
    assert (result["images"], result["boxes"]) == (3, "detected")
    assert result["mean_recall"]["default_full"] > 50
