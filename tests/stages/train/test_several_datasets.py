"""Training on several datasets at once."""

import shutil

import numpy as np
import pytest

from hoipipe.models.training.trainer import Trainer
from tests.helpers.custom_project import CustomProject
from tests.helpers.project import description, sets, stop_at

TEXT = "train.head=text", "text.close_ups=0"
BLIND = "train.head=context", "extract.backbone=none"


@pytest.fixture
def other(tmp_path):
    """Another dataset, in which horses are ridden and fed, and nothing is said of holding."""
    other = CustomProject.create(tmp_path / "other", seed=1, counts=(("more", 12),))
    rows = [row for row in other.rows("more") if row["object"] == "horse"]
    other.write("more", rows + [row | {"verb": "feed"} for row in rows])
    return other


def with_data(other, *changes, pixels=False):
    named = {"dataset": "custom", "root": other.root, "split": "more", "pixels": pixels}
    return sets(*(f"data.other.{name}={value}" for name, value in named.items()), *changes)


def batches_of(project, options, monkeypatch):
    batches, learn = [], Trainer.learn

    def watched(trainer, batch, schedule):
        batches.append(batch)
        return learn(trainer, batch, schedule)

    monkeypatch.setattr(Trainer, "learn", watched)
    return batches, description(project("train", *options).stdout.strip())


@pytest.mark.parametrize("pixels", [False, True])
def test_the_text_head_learns_each_dataset_in_its_own_words(custom, other, pixels, monkeypatch):
    custom.write_results(custom.entries() + other.entries())
    if not pixels:
        other.remove_images()
    batches, card = batches_of(custom, with_data(other, *TEXT, pixels=pixels), monkeypatch)
    further = [batch.alongside["other"] for batch in batches]
    assert {(bool(batch.features), batch.labels.shape[1]) for batch in further} == {(pixels, 2)}
    assert {tuple(batch.labels.sum(0).tolist()) for batch in further} == {(4, 4)}
    assert card["history"][-1]["terms"]["data.other"] < card["history"][0]["terms"]["data.other"]
    assert len(card["learned"]) == 16 + 4
    assert card["vocabulary"]["actions"] == [["hold", "obj"], ["ride", "obj"]]


def test_a_verb_that_a_dataset_does_not_label_is_unknown_there(custom, other, monkeypatch):
    rows = other.rows("more")
    other.write("more", [*rows, rows[0] | {"verb": "feed", "object": "tennis racket"}])
    batches, _ = batches_of(custom, with_data(other, *BLIND), monkeypatch)
    for batch in (batch.alongside["other"] for batch in batches):
        assert batch.allowed.sum(0).tolist() == batch.labels.sum(0).tolist() == [0, 4]
        assert len(batch.human) == 5  # the racket's pair is there, and teaches nothing


def test_only_what_is_learned_is_in_the_key_and_a_resumed_run_is_the_same(custom, other, tmp_path):
    options = with_data(other, *TEXT, "train.weak_boxes=true")
    expected = custom.predictions(*options)
    moved = CustomProject(shutil.copytree(other.folder, tmp_path / "moved"))
    assert custom.rebuilt(*with_data(moved, *TEXT, "train.weak_boxes=true")) == {"metrics"}
    shutil.rmtree(custom.cache)
    with pytest.MonkeyPatch.context() as patch:
        stop_at(patch, 3)
        custom("train", *options, fails=True)
    assert custom.predictions(*options) == expected
    other.write("more", other.rows("more")[1:])
    assert "models" in custom.rebuilt(*options)


def test_test_images_and_held_out_ones_are_left_out(custom, other):
    copies = custom.rows("test")[:2] + custom.rows("train")
    for row in copies:
        shutil.copy(custom.image(row["image"]), other.image(f"copy-{row['image']}"))
    renamed = [row | {"image": f"copy-{row['image']}"} for row in copies]
    other.write("more", other.rows("more") + renamed)
    options = with_data(other, *TEXT)
    assert "Left out of data.other, as test images: 2 images." in custom.scores(*options)["notes"]
    assert len(description(custom("train", *options).stdout.strip())["learned"]) == 16 + 4
    other.write("more", renamed)
    assert "nothing to learn from it" in custom("train", *options, fails=True).stderr


def test_a_model_is_not_scored_on_its_further_dataset(custom, other):
    model = custom.model(*with_data(other, *TEXT))
    options = "--split", "more", *sets(f"detect.boxes={other.results}")
    assert (
        "has learned from 4 images"
        in other.finished_model("evaluate", model, *options, fails=True).stderr
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (["data.other.pixels=true"], "set data.other.pixels=false"),
        (["data.other.split=less"], "data.other.split"),
        (["data.other.root=nowhere"], "data.other.root nowhere is not a folder"),
        (["data.other.rate=1"], "unknown setting"),
        (["data.root=x"], "such as data.hicodet.root"),
        (["train.head=context"], "the context head needs more"),
    ],
)
def test_a_mistake_is_named(custom, other, changes, cause):
    other.remove_images()
    assert cause in custom("train", *with_data(other, *TEXT, *changes), fails=True).stderr
    assert not np.any([name.startswith("models") for name in custom.files()])
