"""Finished models as inputs: scoring one, and starting from one."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import hoipipe as api
from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.data.translation import vocabulary_of
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import build_head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.training.warm_start import load_matching_weights
from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.head_settings import HEADS
from hoipipe.stages.model import Model
from references.random_inputs import SMALL, random_example
from tests.helpers.custom_project import CustomProject
from tests.helpers.heads import head_for, perturbed
from tests.helpers.project import hoipipe, sets


def scores_of(project, model, *arguments):
    return json.loads(project.finished_model("evaluate", model, "--json", *arguments).stdout)


def test_a_finished_model_scores_as_its_run_did_and_trains_nothing(trained, untrained):
    model = trained.experiment().export(trained.folder / "model.safetensors", "model")
    (untrained.root / "data/vcoco/vcoco_train.json").unlink()
    result, expected = scores_of(untrained, model), trained.scores()
    assert (result["summary"], result["notes"]) == (expected["summary"], expected["notes"])
    assert not (untrained.cache / "models").exists()
    for command in ("diagnose", "status"):
        assert untrained.finished_model(command, model).stdout
    untrained.finished_model("report", model, "--out", untrained.folder / "report.html")
    for arguments, message in (
        (["--split", "holdout"], "--split holdout"),
        (["--recipe", "idn"], "--model or --recipe"),
        (["--predictions", "a.csv"], "--model or --predictions"),
        (sets("extract.side=64"), "trained with 96"),
        (["--split", "train"], "learned from 24 images"),
    ):
        assert message in trained.finished_model("evaluate", model, *arguments, fails=True).stderr


def test_a_model_is_joined_to_other_labels_by_name(custom, tmp_path):
    model = custom.model()
    other = CustomProject.create(tmp_path / "other", seed=1)
    verbs = {"bicycle": "push", "horse": "RIDE", "tennis racket": "hold"}
    for split in ("train", "test"):
        rows = other.rows(split)
        other.write(split, [row | {"verb": verbs[row["object"]], "role": "instr"} for row in rows])
    boxes = sets(f"detect.boxes={other.results}")
    result = scores_of(other, model, *boxes)
    assert result["recall"]["default"] == {
        "RIDE-instr horse": 100,
        "hold-instr tennis racket": 100,
        "push-instr bicycle": 0,
    }
    assert "which score 0: push-instr bicycle." in " ".join(result["notes"])
    other.write("test", [row | {"verb": "wash"} for row in other.rows("test")])
    refused = other.finished_model("evaluate", model, *boxes, fails=True)
    assert "knows no class of test" in refused.stderr


def test_actions_are_joined_by_verb_where_roles_tell_nothing_apart():
    vcoco = vcoco_vocabulary()
    expected = {
        ("Ride", "obj"): ("ride", "instr"),
        ("cut", "obj"): ("cut", "obj"),
        ("cut", "instr"): ("cut", "instr"),
        ("smile", "obj"): ("smile", "agent"),
        ("hold", "agent"): ("hold", "agent"),
        ("wash", "obj"): None,
    }
    rows = vcoco.join_actions(replace(vcoco, actions=tuple(expected)))
    assert [vcoco.actions[row] if row >= 0 else None for row in rows] == list(expected.values())


@pytest.mark.parametrize("name", HEADS)
def test_a_head_with_other_names_starts_with_the_scores_of_the_shared_verbs(name):
    known = perturbed(head_for(HEADS[name](), 4))
    actions = (*SMALL.actions[:0:-1], ("juggle", "obj"), ("polish", "obj"))
    objects = ("anvil", *SMALL.objects[::-1])
    other = replace(vocabulary_of([("juggle", "obj", "anvil")]), actions=actions, objects=objects)
    head = build_head(HEADS[name](), other, InputSizes(4, 4, True, 3)).eval()
    load_matching_weights(
        head, {key: values.numpy() for key, values in known.state_dict().items()}, SMALL
    )

    batch = collate([random_example(np.random.default_rng(0), SMALL, 2, 3, 4)])
    batch = replace(batch, allowed=torch.ones_like(batch.allowed))
    renumbered = replace(
        batch,
        category=len(SMALL.objects) - batch.category,
        allowed=torch.ones(len(batch.human), len(actions), dtype=torch.bool),
    )
    expected = known.score(batch)
    for stream, scores in head.score(renumbered).items():
        if scores.dim() == 2:
            torch.testing.assert_close(scores[:, :-2].flip(1), expected[stream][:, 1:])
        else:
            torch.testing.assert_close(scores, expected[stream])


def test_a_shared_verb_keeps_the_objects_that_the_new_labels_lack(custom, tmp_path):
    start = custom.model(*sets("train.head=context", "train.epochs=30"), name="start.safetensors")
    other = CustomProject.create(tmp_path / "other", seed=1)
    for split in ("train", "test"):  # their bicycles are still ridden, and no longer labelled
        rows = other.rows(split)
        unlabelled = [{"image": row["image"]} for row in rows if row["object"] == "bicycle"]
        horses = [row for row in rows if row["object"] == "horse"]
        other.write(split, horses + unlabelled)
    changes = sets("train.head=context", "train.epochs=30", f"train.init={start}")
    assert other.scores(*changes)["per_class"]["default"] == {"ride horse": 100}
    assert (
        other.scores(*changes, *sets("train.holdout=0.5"), "--split", "holdout")["left_out"] == []
    )

    def ride_bicycle(model):
        settings = {"detect.boxes": other.results, "detect.masks": "box"}
        (triplet,) = api.predict(other.image("test0.jpg"), model, 0, settings=settings)
        assert (triplet.verb, triplet.object) == ("ride", "bicycle")
        return triplet.score

    assert ride_bicycle(other.model(*changes)) >= 0.9 * ride_bicycle(start) > 0.4


def test_an_anchor_averages_the_trained_weights_with_the_starting_ones(trained):
    start = trained("train").stdout.strip()
    free, anchored = (
        trained("train", *sets(f"train.init={start}", f"train.anchor={images}")).stdout.strip()
        for images in (0, 63)  # beside the 21 that it trains on
    )
    first, free, anchored = (
        load_file(path)["actions.2.weight"] for path in (start, free, anchored)
    )
    assert np.abs(free - first).max() > 1e-4
    np.testing.assert_allclose(anchored, 0.75 * first + 0.25 * free, atol=1e-6)


def test_in_zero_shot_training_no_verb_of_another_vocabulary_carries_over():
    tensors = head_for(HEADS["context"](), 0).state_dict()
    other = replace(SMALL, actions=SMALL.actions[::-1])
    head = build_head(HEADS["context"](), other, InputSizes(0, 0, True, 3))
    arguments = head, {key: values.numpy() for key, values in tensors.items()}, SMALL
    by_name = set(load_matching_weights(*arguments))
    assert by_name - set(load_matching_weights(*arguments, by_name=False)) == {
        "actions",
        "categories",
    }


def test_starting_from_the_shipped_model_brings_its_head_and_its_inputs():
    settings = layered_settings(ChosenSplits("custom"), None, {"train.init": "default"})
    assert (settings.train.head, settings.needs.keypoints) == ("text", False)
    changed = {"train.init": "default", "regroup.method": "none"}
    assert layered_settings(ChosenSplits("custom"), "text", changed).regroup.method == "none"


def test_starting_from_another_head_is_refused_before_any_work(custom):
    message = custom("train", *sets("train.init=default", "train.head=idn"), fails=True).stderr
    assert "has the text head" in message
    assert custom.files() == {}


@pytest.mark.slow
def test_fine_tuning_on_30_photographs_beats_the_shipped_model_and_a_new_one(shared, tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").symlink_to(shared / f"cases/own/table/{split}.csv")
    (tmp_path / "images").symlink_to(shared / "datasets/vcoco-mini/coco/images/val2014")

    def score(*arguments):
        where = "--dataset", "custom", "--root", tmp_path, "--cache", tmp_path / "cache"
        result = json.loads(hoipipe("evaluate", "--json", *where, *arguments).stdout)
        return result["summary"]["default_full"]

    tuned = score(*sets("train.init=default"))
    assert tuned >= score("--model", "default")
    assert tuned >= score("--recipe", "context", *sets("detect.keypoints=none"))


def test_another_detector_keeps_its_own_input_size(tmp_path):
    def side(changes):
        tuned = layered_settings(ChosenSplits("custom"), None, changes | {"train.init": "fast"})
        assert tuned.detect.side == Model.load("fast", changes, tmp_path).settings.detect.side
        return tuned.detect.side

    other = {"detect.boxes": "detectron2"}
    assert [side({}), side(other), side(other | {"detect.side": 600})] == [512, None, 600]
