"""Which images and which weights a training starts from."""

import numpy as np
import pytest

from hoipipe.cache.file_formats import TensorFile
from hoipipe.stages.train.training_set import hold_out
from tests.helpers.project import description, sets
from tests.helpers.tiny_networks import save_backbone


def test_held_out_images_depend_on_names_and_avoid_those_learned_before():
    names = np.array([f"{n}.jpg" for n in range(100)], object)
    none, apart = np.zeros(100, bool), np.arange(100)
    held = hold_out(names, 0.1, none, apart)
    assert held.sum() == 10
    assert (hold_out(names[::-1], 0.1, none, apart)[::-1] == held).all()
    again = hold_out(names, 0.1, held, apart)
    assert again.sum() == 10
    assert not (again & held).any()


def test_a_set_is_held_out_whole_and_never_one_that_is_most_of_the_images():
    names = np.array([f"{n}.jpg" for n in range(100)], object)
    numbers = np.maximum(np.arange(100) // 4, 14)
    held = hold_out(names, 0.1, np.zeros(100, bool), numbers)
    assert held.sum() == 12
    assert set(numbers[held]).isdisjoint(numbers[~held])
    learned = np.arange(100) == np.flatnonzero(held)[0]
    assert numbers[learned][0] not in numbers[hold_out(names, 0.1, learned, numbers)]


def test_starting_from_a_model_keeps_its_images_out_of_the_held_out_slice(trained):
    start = trained(
        "train", *sets("train.head=context", "extract.backbone=none", "train.holdout=0.2")
    ).stdout.strip()
    result = trained(
        "train", *sets("train.head=context", f"train.init={start}", "train.holdout=0.5")
    )
    assert "categories, boxes" in result.stderr
    first, second = (description(path)["held_out"] for path in (start, result.stdout.strip()))
    assert second == first


def test_a_starting_models_appearance_is_loaded_only_for_the_same_backbone(custom, tmp_path):
    first, second = (f"extract.backbone={save_backbone(tmp_path / str(n), seed=n)}" for n in (0, 1))

    def normalisation(*changes):
        path = custom("train", *sets("train.head=context", *changes)).stdout.strip()
        return path, TensorFile.open(path).tensors()["appearance.mean"].tolist()

    (start, of_start), (_, from_scratch) = normalisation(first), normalisation(second)
    assert normalisation(second, f"train.init={start}")[1] == from_scratch != of_start
    assert normalisation(first, f"train.init={start}", "extract.side=64")[1] == of_start


@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_held_out_images_take_no_part_in_training(custom, head):
    def weights():
        return description(
            custom("train", *sets(f"train.head={head}", "train.holdout=0.3")).stdout.strip()
        )

    def disturb(names):
        """Other pixels, other boxes, and each other's labels."""
        rows = custom.rows("train")
        chosen = [row for row in rows if row["image"] in names]
        classes = [(row["verb"], row["object"]) for row in chosen]
        for row, (verb, name) in zip(chosen, classes[1:] + classes[:1], strict=True):
            row |= {"verb": verb, "object": name, "human_y2": float(row["human_y2"]) + 9}
            custom.draw(row, "black")
        custom.write("train", rows)
        custom.write_results(custom.entries())

    first = weights()
    disturb(first["held_out"])
    second = weights()
    assert second["weights"] == first["weights"]
    assert second["history"][-1]["held_out"] != first["history"][-1]["held_out"]
    disturb(sorted({row["image"] for row in custom.rows("train")} - set(first["held_out"]))[:1])
    assert weights()["weights"] != first["weights"]
