import json
import os

import pytest
from PIL import Image

from hoipipe.cache.locks import lease
from hoipipe.cache.tensor_file import TensorFile
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.settings.recipe_files import RECIPES
from tests.helpers.custom_demo import LABELLED, as_custom
from tests.helpers.project import description, hoipipe, sets, status
from tests.helpers.tiny_networks import save_backbone


def test_the_demo_is_learned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untrained, trained = (
        json.loads(hoipipe("evaluate", "--json", "--workers", 1, *changes).stdout)["summary"][
            "role_s1_24"
        ]
        for changes in (sets("train.epochs=0"), [])
    )
    assert trained >= 2 * untrained
    assert trained > 90


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "vcoco", "--root", "nowhere"], "--root nowhere is not a folder"),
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
        (
            ["--scheduler", "nothing", *sets("train.seed=5")],
            "neither a scheduler file nor an address",
        ),
    ],
)
def test_a_mistake_is_one_message_and_loses_nothing(built, arguments, message):
    assert message in built("evaluate", *arguments, fails=True).stderr
    assert built.rebuilt() == set()


def test_broken_datasets(built):
    image = next((built.root / "images/val2014").iterdir())
    image.unlink()
    assert f"are missing: {image}" in built("evaluate", fails=True).stderr
    labels = built.root / "data/vcoco/vcoco_test.json"
    os.truncate(labels, 500)
    assert f"{labels}: cannot be read" in built("evaluate", fails=True).stderr
    labels.unlink()
    built("train")
    assert "has no split 'test'" in built("score", fails=True).stderr


def test_asking_for_a_gpu_that_nobody_has_is_an_error(fresh, monkeypatch):
    monkeypatch.setattr("hoipipe.pipeline.execution.executor.count_gpus", lambda: 0)
    assert "finds no GPU" in fresh("detect", "--device", "cuda", fails=True).stderr
    assert fresh.files() == {}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_every_shipped_recipe_runs(built, recipe):
    head = ChosenSplits().settings(recipe, {}).train.head
    small = {
        "spatial": ["spatial.part_width=16", "spatial.width=16"],
        "idn": ["idn.hidden=16", "idn.code=16", "idn.bank=8"],
    }
    sources = [f"detect.{name}=annotations" for name in ("boxes", "masks", "keypoints")]
    changes = sets(
        *sources,
        "extract.backbone=colours",
        "extract.side=96",
        "train.steps=6",
        *small.get(head, []),
    )
    assert 0 < built.scores("--recipe", recipe, *changes)["summary"]["role_s1_24"] <= 100


@pytest.mark.parametrize("backbone", ["none", "colours"])
@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_a_custom_dataset_with_each_head(fresh, tmp_path, head, backbone):
    custom = as_custom(fresh, tmp_path / "custom")
    changes = sets(*LABELLED, f"extract.backbone={backbone}", f"train.head={head}")
    result = custom.scores(*changes)
    assert result["mean_recall"]["default_full"] == 100
    assert {"hold cup", "smile-agent"} <= set(result["per_class"]["default"])
    custom.predictions(*changes)
    assert custom.scores("--predictions", custom.folder / "out.csv")["summary"] == result["summary"]


def test_annotated_pairs_leave_no_misgrouped_prediction(built):
    def misgrouped(*changes):
        errors = json.loads(built("diagnose", "--json", *sets(*changes)).stdout)["errors"]
        return next(row["count"] for row in errors if row["kind"] == "mis-grouped")

    assert misgrouped("score.pairs=annotated") < misgrouped() / 10
    assert built.scores(*sets("score.pairs=annotated"))["boxes"] == "annotated pairs"


def test_starting_from_a_model_keeps_its_images_out_of_the_held_out_slice(built):
    start = built(
        "train", *sets("train.head=context", "extract.backbone=none", "train.holdout=0.2")
    ).stdout.strip()
    result = built("train", *sets("train.head=context", f"train.init={start}", "train.holdout=0.5"))
    assert "categories, boxes" in result.stderr
    first, second = (description(path)["held_out"] for path in (start, result.stdout.strip()))
    assert second == first


def test_check(fresh):
    assert json.loads(fresh("check", "--json").stdout)["splits"]["train"]["images"] == 24
    gone, resized, copied = sorted((fresh.root / "images/val2014").iterdir())[:3]
    gone.unlink()
    Image.new("RGB", (9, 9)).save(resized)
    copied.write_bytes(next((fresh.root / "images/train2014").iterdir()).read_bytes())
    problems = json.loads(fresh("check", "--json", fails=True).stdout)["problems"]
    assert set(problems) == {
        "missing images in test",
        "size mismatches in test",
        "images in both train and test",
    }


def test_status_says_what_would_run_and_why(built, fresh):
    assert {line["state"] for line in status(built).values()} == {"built"}
    changed = status(built, *sets("parts.grid=4"))
    assert (changed["crops"]["state"], changed["object_parts"]["why"]) == (
        "built",
        "parts.grid=4 (was 3)",
    )
    assert changed["models"]["why"] == "other object_parts"
    fresh("detect", "--shard", "0/2")
    assert [status(fresh)["boxes"][key] for key in ("state", "done", "total")] == [
        "partial",
        16,
        32,
    ]


def test_gc_deletes_only_what_it_should(built):
    kept, folder = built.files(), next(built.cache.glob("crops/*"))
    built("evaluate", *sets("extract.side=64"))
    foreign = [folder / "notes.txt", folder / f"{'a' * 20}.h5", built.cache / "mine.parquet"]
    for path in [*foreign, scratch := folder / f"{'0' * 32}.hoipipe-tmp"]:
        path.write_text("text")
    everything = built.files()
    assert "Would delete" in built("gc", "--unused").stdout
    with lease(built.cache):
        assert "1 running job" in built("gc", "--unused", "--yes", fails=True).stderr
    built("gc", "--yes")
    assert built.files() == everything
    assert not scratch.exists()

    built("gc", "--unused", "--yes")
    (model,) = built.files().keys() - kept.keys()
    assert model.startswith("models/")
    built("gc", "--model", model.split("/")[1], "--yes")
    assert built.files() == kept
    assert all(path.exists() for path in foreign)


def test_a_starting_models_appearance_is_loaded_only_for_the_same_backbone(own, tmp_path):
    first, second = (f"extract.backbone={save_backbone(tmp_path / str(n), seed=n)}" for n in (0, 1))

    def normalisation(*changes):
        path = own("train", *sets("train.head=context", *changes)).stdout.strip()
        return path, TensorFile.open(path).tensors()["appearance.mean"].tolist()

    (start, its_own), (_, fresh) = normalisation(first), normalisation(second)
    assert normalisation(second, f"train.init={start}")[1] == fresh != its_own
    assert normalisation(first, f"train.init={start}", "extract.side=64")[1] == its_own
