"""Checks that keep test data out of training: shared images, shared groups, and starting models."""

from hoipipe.data.benchmarks import hico_vocabulary
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.learned_images import LearnedImages
from hoipipe.stages.model import Model


def shared_images(training: ImageSet, test: ImageSet) -> list[str]:
    """Return the names that stand for the same image in both splits. Two files may share only a name."""
    test_rows = {name: row for row, name in enumerate(test.labels.images.name)}
    shared = []
    for row, name in enumerate(training.labels.images.name):
        if (other := test_rows.get(name)) is None:
            continue
        is_one_file = training.labels.images.place(row) == test.labels.images.place(other)
        is_known_by_name = training.labels.benchmark.published or is_one_file
        if is_known_by_name or not (training.facts[row] or test.facts[other]):
            shared.append(name)
    return sorted(shared)


def shared_groups(training: Split, test: Split) -> list[str]:
    """Return the values of the `group` column that are in both splits."""
    return sorted(set(training.images.group).intersection(test.images.group) - {""})


def refuse_shared(training: ImageSet, test: ImageSet) -> None:
    """Raise if an image or a group is in both splits."""
    splits = f"{training.labels.name} and {test.labels.name}"
    if images := shared_images(training, test):
        raise HoipipeError(
            f"{len(images)} images are in both {splits}, such as {listing(images, 3)}. A model is "
            "never trained on its test images; change --train-split or --split."
        )
    if groups := shared_groups(training.labels, test.labels):
        files = [*training.labels.files.values(), *test.labels.files.values()]
        raise HoipipeError(
            f"{listing(files)}: {splits} share {counted(len(groups), 'group')}, such as "
            f"{listing(groups, 3)}, so the score would be too high. Move each group into one split."
        )


def check_starting_model(start: Model, test: ImageSet) -> None:
    """Refuse a starting model that has learned from test images."""
    learned = LearnedImages.from_card(start.card)
    labels = test.labels
    seen = labels.images.name[learned.among(test)]
    if len(seen):
        raise HoipipeError(
            f"{start.path}: has learned from {counted(len(seen), 'image')} of {labels.name}, "
            f"such as {listing(seen, 3)}. A model is never trained on its test "
            "images, even by way of another; change train.init or --split."
        )
    namesakes = labels.images.name[learned.maybe_among(test)]
    if len(namesakes):
        raise HoipipeError(
            f"{start.path}: has learned from images with the names of {len(namesakes):,} in "
            f"{labels.name}, such as {listing(namesakes, 3)}, and hoipipe 0.1.0 "
            "did not record whether they are the same. Run `hoipipe export --format model` again "
            "with that model's options, and start from the new file."
        )


def check_zero_shot(start: Model, zero_shot: str) -> None:
    """Refuse a starting model that has learned the classes that this run must never see."""
    card = start.card
    # What a text head has learned of a verb stays with it, whatever its vocabulary is now.
    may_know_them = card.vocabulary == hico_vocabulary() or card.text_model
    if zero_shot not in ("none", card.zero_shot) and may_know_them:
        raise HoipipeError(
            f"{start.path}: was trained with train.zero_shot={card.zero_shot}, so it has learned "
            f"classes that train.zero_shot={zero_shot} holds out; change train.init"
        )
