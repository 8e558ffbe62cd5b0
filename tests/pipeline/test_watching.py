"""Held-out scores, the training log, and the list of models."""

import json
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hoipipe.errors import StoppedError
from hoipipe.models.heads.head import AutomaticEpochs
from hoipipe.models.training.trainer import Trainer
from tests.helpers.project import TRAINED, ablate, description, hoipipe, sets

HOLDOUT = "--split", "holdout"
QUARTER = sets("train.holdout=0.25")
UNFITTED = sets("regroup.object_rivalry=0.5", "regroup.person_rivalry=0.5")


@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_the_last_epochs_map_is_that_of_the_holdout_split(trained, head):
    changes = *QUARTER, *UNFITTED, *sets(f"train.head={head}")
    result = trained.scores(*HOLDOUT, *changes)
    card = description(trained("train", *changes).stdout.strip())
    assert (result["split"], result["images"], len(card["held_out"])) == ("holdout", 6, 6)
    assert card["history"][-1]["held_out_map"] == pytest.approx(result["summary"]["role_s1_24"])
    assert "models" not in trained.rebuilt(*changes)


def test_holdout_extracts_no_test_image_and_scores_any_table(untrained):
    result = untrained.scores(*HOLDOUT, *QUARTER)
    manifests = (json.loads(path.read_text()) for path in untrained.cache.glob("maps/*/*.json"))
    assert sum(len(manifest["items"]) // 16 for manifest in manifests) == 24
    assert "same held-out images" in " ".join(result["notes"])
    untrained.predictions(*HOLDOUT, *QUARTER)
    table = *HOLDOUT, "--predictions", untrained.folder / "out.csv"
    assert untrained.scores(*table, *QUARTER)["summary"] == result["summary"]
    assert "depends on train.holdout" in untrained("evaluate", *table, fails=True).stderr
    untrained("report", *HOLDOUT, *QUARTER, "--out", untrained.folder / "report.html")
    assert 'id="held-out-map"' in (untrained.folder / "report.html").read_text()


def test_a_study_on_holdout_compares_only_on_the_same_images(trained):
    study = "[set]\ntrain.holdout = 0.25\n[grid]\nspatial.width = [8, 16]"
    table = json.loads(ablate(trained, study, *HOLDOUT, "--json").stdout)
    expected = trained.scores(*HOLDOUT, *QUARTER)["summary"]["role_s1_24"]
    assert (table["split"], table["rows"][1]["mean"]) == ("holdout", pytest.approx(expected))
    other = ablate(trained, "[grid]\ntrain.holdout = [0.25, 0.5]", *HOLDOUT, fails=True)
    assert "holds out other images" in other.stderr


def test_a_datasets_own_holdout_split_comes_first(custom):
    expected = custom.score()
    (custom.root / "test.csv").rename(custom.root / "holdout.csv")
    assert custom.score(*HOLDOUT) == expected


def test_nothing_need_be_held_out(trained):
    nothing = sets("train.holdout=0", "train.head=context", "regroup.power=auto")
    assert trained.rebuilt(*nothing) == TRAINED
    card = description(trained("train", *nothing).stdout.strip())
    assert (card["held_out"], len(card["learned"])) == ([], 24)
    trained("export", *nothing, "--format", "model", "--out", trained.folder / "model.safetensors")
    assert "no image of train is held" in trained("evaluate", *HOLDOUT, *nothing, fails=True).stderr


def test_the_log_has_each_epoch_once_even_after_a_stop(untrained, monkeypatch):
    experiment = untrained.experiment({"train.epochs": 4})
    end_epoch = Trainer._end_epoch

    def stop_after_two(trainer, schedule):
        end_epoch(trainer, schedule)
        if len(trainer.state.history) == 2:
            trainer.stop.set()

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "_end_epoch", stop_after_two)
        with pytest.raises(StoppedError):
            experiment.train()
    (log,) = untrained.cache.glob("logs/*/epochs.jsonl")
    assert len(log.read_text().splitlines()) == 2
    history = experiment.history()
    assert list(map(json.loads, log.read_text().splitlines())) == history
    assert [epoch["epoch"] for epoch in history] == [1, 2, 3, 4]
    drawn = EventAccumulator(str(log.parent)).Reload().Scalars("held_out_map")
    assert [event.value for event in drawn] == pytest.approx([e["held_out_map"] for e in history])


def test_the_list_of_models_says_what_tells_them_apart(trained):
    for change in ("train.seed=1", "extract.side=64", "train.head=context"):
        trained("train", *sets(change))
    models = json.loads(hoipipe("models", "--cache", trained.cache, "--json").stdout)["models"]
    assert [model["head"] for model in models] == ["spatial"] * 3 + ["context"]
    assert [model["differs"] for model in models] == [
        {"train.seed": seed, "extract.side": side}
        for seed, side in ((0, 96), (1, 96), (0, 64), (0, 96))
    ]
    last_epoch = description(models[0]["path"])["history"][-1]
    assert models[0]["held_out_map"] == last_epoch["held_out_map"]
    assert "extract.side=64" in hoipipe("models", "--cache", trained.cache).stdout


def test_the_list_names_each_models_own_results_file(custom):
    other = shutil.copy(custom.results, custom.folder / "other.json")
    custom("train")
    custom.write_results(custom.entries()[1:])
    custom("train", *sets("extract.backbone=none"))
    custom("train", *sets(f"detect.boxes={other}", "train.anchor=5"))
    assert [model["differs"] for model in custom.experiment().models()] == [
        {"detect.boxes": str(custom.results), "extract.backbone": "colours"},
        {"detect.boxes": str(custom.results)},
        {"detect.boxes": str(other), "extract.backbone": "colours", "train.anchor": 5},
    ]


def test_an_automatic_schedule_passes_through_its_points():
    schedule = AutomaticEpochs(on_few=32, on_some=8, on_many=16)
    epochs = [schedule.on(images) for images in (1, 300, 4000, 12_000, 36_000, 10**6)]
    assert epochs == pytest.approx([32, 32, 8, 12, 16, 16])
