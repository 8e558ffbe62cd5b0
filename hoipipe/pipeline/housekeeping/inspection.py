"""What `check` finds in a dataset: its counts, and every problem that would stop or harm a run."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from hoipipe.data.checks import contents
from hoipipe.data.translation import shared_vocabulary, translate
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.pipeline.input_checks import check_image_ids, input_checks
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.pipeline.training_run import TrainingRun
from hoipipe.stages.copies import Pictures
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.perception import Perception
from hoipipe.stages.train.leaks import shared_groups, shared_images

T = TypeVar("T")
REFUSED = "reasons for a run to be refused"


@dataclass
class Inspection:
    """What `check` reports: each split's counts, `problems` as cases by kind, and harmless `notes`."""

    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)

    def add_refusal(self, error: HoipipeError) -> None:
        """List each line of an error's message as a problem, unless it is listed already."""
        listed = self.problems.setdefault(REFUSED, [])
        listed += [line for line in str(error).splitlines() if line not in listed]

    def attempt(self, check: Callable[[], T]) -> T | None:
        """Call `check` and return its result. If it raises, list the error and return None."""
        try:
            return check()
        except HoipipeError as error:
            self.add_refusal(error)
            return None

    def add_split(self, images: ImageSet, vocabulary: Vocabulary) -> None:
        """Count a split under the names of this vocabulary, and list its files' and boxes' faults."""
        labels = images.labels
        self.splits[labels.name] = contents.counts(translate(labels, vocabulary))
        cases_by_kind = defaultdict(list)
        for kind, case in _file_problems(images):
            cases_by_kind[kind].append(case)
        for kind, cases in labels.set_aside.items():
            cases_by_kind[f"pairs set aside for {kind},"] = cases
        for kind, cases in (cases_by_kind | contents.odd_boxes(labels, images.known_sizes)).items():
            listed = self.notes if kind == contents.CROSSING else self.problems
            listed[f"{kind} in {labels.name}"] = cases
        if files := images.with_more_frames:
            self.notes[f"files of which only the first frame is read, in {labels.name}"] = files

    def compare_splits(self, one: ImageSet, other: ImageSet) -> None:
        """List what `other` shares with `one`: images, copies, groups and near-identical pictures."""
        ours, theirs = one.labels.images.name, other.labels.images.name
        originals, pictures = Pictures.of(one), Pictures.of(other)
        shared = dict.fromkeys(shared_images(one, other))
        copies = pictures.copies_of(originals)
        near = pictures.without(list(copies)).near_identical_to(originals)
        copied = [
            f"{theirs[row]} (a copy of {ours[original]})"
            for row, original in sorted(copies.items())
            if theirs[row] not in shared
        ]
        both = f"{one.labels.name} and {other.labels.name}"
        if shared or copied:
            self.problems[f"images in both {both}"] = [*shared, *copied]
        if groups := shared_groups(one.labels, other.labels):
            self.problems[f"groups in both {both}"] = groups
        if near:
            self.notes[f"near-identical images in {both}"] = [
                f"{theirs[row]} (like {ours[original]})" for row, original in near.items()
            ]


def _file_problems(images: ImageSet) -> Iterator[tuple[str, str]]:
    for row, file in enumerate(images.facts):
        if file is None:
            yield "missing images", images.labels.images.place(row)
        elif problem := images.problem(row):
            yield "unreadable images" if file.problem else "size mismatches", problem


def _read_splits(data: ChosenSplits, inspection: Inspection) -> list[ImageSet]:
    """Read separately each split that the run names, or every split if none of those exists.

    A split that cannot be read is listed as a problem and left out. Raises if none can be read.
    """
    available = data.dataset.splits(data.home)
    names = []
    if inspection.attempt(lambda: data.has_training):
        names += data.train_splits
    if inspection.attempt(lambda: data.has_test):
        names.append(data.test_name)
    sets = []
    errors = []
    for name in dict.fromkeys(names or available):
        try:
            sets.append(data.read([name], training=False))
        except HoipipeError as error:
            inspection.add_refusal(error)
            errors.append(error)
    if not sets:
        raise HoipipeError("\n".join(inspection.problems[REFUSED])) from errors[0]
    return sets


def _check_inputs(inspection: Inspection, perception: Perception, images: ImageSet) -> None:
    for check in input_checks(perception, images):
        inspection.attempt(check)


def inspect_dataset(run: TrainingRun) -> Inspection:
    """Count the labels of a run's splits, and collect the failures of the run's input checks."""
    inspection = Inspection()
    sets = _read_splits(run.data, inspection)
    are_all_read = not inspection.problems
    vocabulary = sets[0].labels.vocabulary
    if not sets[0].labels.benchmark.published:
        vocabulary = shared_vocabulary(images.labels.vocabulary for images in sets)
    names = [images.labels.name for images in sets]
    objects = sets[0].labels.vocabulary.objects
    perception = Perception.of(
        run.cache,
        run.settings,
        objects,
        names,
        download=False,
        label_files=run.data.custom_label_files,
    )
    for place, images in enumerate(sets):
        inspection.add_split(images, vocabulary)
        inspection.attempt(partial(_check_inputs, inspection, perception, images))
        for earlier in sets[:place]:
            inspection.compare_splits(earlier, images)
    inspection.attempt(partial(check_image_ids, perception, sets))
    can_train = are_all_read and run.data.has_training
    if can_train and (training_set := inspection.attempt(lambda: run.training_set)):
        inspection.attempt(training_set.check_leaks)
        for dataset in training_set.datasets[1:]:
            inspection.attempt(dataset.check)
            if dataset.settings.pixels:
                inspection.attempt(partial(_check_inputs, inspection, perception, dataset.images))
    return inspection
