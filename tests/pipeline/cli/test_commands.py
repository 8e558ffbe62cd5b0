import json
import os

import pytest

from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.recipe_files import RECIPES
from tests.helpers.custom_demo import LABELLED, as_custom
from tests.helpers.project import description, hoipipe, sets


def test_the_demo_is_learned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untrained, trained = (
        json.loads(hoipipe("evaluate", "--json", "--workers", 1, *changes).stdout)
        for changes in (sets("train.epochs=0"), [])
    )
    assert trained["summary"]["role_s1_24"] > 90 > 2 * untrained["summary"]["role_s1_24"]
    assert (
        trained["per_class"]["agent"]["smile"] > 90 > 1.5 * untrained["per_class"]["agent"]["smile"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "vcoco", "--root", "nowhere"], "nowhere is not a folder"),
        (sets("train.sead=1"), "did you mean 'train.seed'"),
        (sets("parts.grid=0"), "parts.grid=0 is out of range"),
        (sets("train.epochs=many"), "must be a whole number"),
        (sets("train.rate=nan"), "out of range"),
        (sets("regroup.method=best"), "choose from none, max-object"),
        (sets("train.zero_shot=UV"), "is a split of HICO-DET"),
        (sets("train.init=no.safetensors"), "no.safetensors: no such file"),
        (["--recipe", "spacial"], "did you mean 'spatial'"),
        (["--split", "val"], "has no split 'val'"),
        (["--train-split", "train,test"], "8 images are in both"),
        (["--scheduler", "nothing", *sets("train.seed=5")], "--scheduler nothing is neither"),
    ],
)
def test_a_mistake_is_one_message_and_loses_nothing(trained, arguments, message):
    assert message in trained("evaluate", *arguments, fails=True).stderr
    assert trained.rebuilt() == set()


def test_broken_datasets(trained):
    image = next((trained.root / "images/val2014").iterdir())
    image.unlink()
    assert f"are missing: {image}" in trained("evaluate", fails=True).stderr
    labels = trained.root / "data/vcoco/vcoco_test.json"
    os.truncate(labels, 500)
    assert f"{labels}: cannot be read" in trained("evaluate", fails=True).stderr
    labels.unlink()
    trained("train")
    assert "has no split 'test'" in trained("score", fails=True).stderr


def test_asking_for_a_gpu_that_nobody_has_is_an_error(untrained, monkeypatch):
    monkeypatch.setattr("hoipipe.models.runtime.devices.count_gpus", lambda: 0)
    assert "finds no GPU" in untrained("detect", "--device", "cuda", fails=True).stderr
    assert untrained.files() == {}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_every_shipped_recipe_lowers_its_loss_and_runs_to_a_score(trained, recipe):
    head = layered_settings(ChosenSplits(), recipe, {}).train.head
    small = {
        "spatial": ["spatial.part_width=16", "spatial.width=16"],
        "idn": ["idn.hidden=16", "idn.code=16", "idn.bank=8"],
        "text": ["text.width=16", "text.close_ups=0"],
    }
    sources = [f"detect.{name}=annotations" for name in ("boxes", "masks", "keypoints")]
    changes = sets(*sources, "extract.backbone=colours", "extract.side=96", *small.get(head, []))
    before, after = (
        description(trained("train", "--recipe", recipe, *changes, *sets(*more)).stdout.strip())
        for more in (["train.steps=30", "train.rate=0"], ["train.steps=30"])
    )
    assert after["history"][-1]["held_out"] < before["history"][-1]["held_out"]
    result = trained.scores("--recipe", recipe, *changes, *sets("train.steps=30"))
    assert result["settings"]["train.head"] == head
    assert result["mean_recall"]["role_s1_24"] > 0


@pytest.mark.parametrize("backbone", ["none", "colours"])
@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_a_custom_dataset_with_each_head(untrained, tmp_path, head, backbone):
    custom = as_custom(untrained, tmp_path / "custom")
    changes = sets(*LABELLED, f"extract.backbone={backbone}", f"train.head={head}")
    result = custom.scores(*changes)
    assert result["mean_recall"]["default_full"] == 100
    assert {"hold cup", "smile-agent"} <= set(result["per_class"]["default"])
    custom.predictions(*changes)
    assert custom.scores("--predictions", custom.folder / "out.csv")["summary"] == result["summary"]


def test_annotated_pairs_leave_no_misgrouped_prediction(trained):
    def misgrouped(*changes):
        errors = json.loads(trained("diagnose", "--json", *sets(*changes)).stdout)["errors"]
        return next(row["count"] for row in errors if row["kind"] == "mis-grouped")

    assert misgrouped("score.pairs=annotated") < misgrouped() / 10
    assert trained.scores(*sets("score.pairs=annotated"))["boxes"] == "annotated pairs"


def test_exporting_given_predictions_refuses_a_model_and_an_unknown_setting(trained):
    trained.predictions()
    options = "--predictions", trained.folder / "out.csv", "--out", trained.folder / "again.parquet"
    assert "not both" in trained.finished_model("export", "default", *options, fails=True).stderr
    assert (
        "unknown setting" in trained("export", *options, "--set", "train.sed=1", fails=True).stderr
    )
