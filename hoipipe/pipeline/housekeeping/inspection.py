"""What `check` finds in a dataset: its counts, and all that a run would refuse or stumble on."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hoipipe.data.checks import contents
from hoipipe.errors import HoipipeError
from hoipipe.pipeline.experiment import Experiment
from hoipipe.pipeline.input_checks import check_inputs
from hoipipe.pipeline.stage_graph import Graph
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.train.leaks import copies_of

REFUSED = "reasons for a run to be refused"


@dataclass
class Inspection:
    """Each split's counts; `problems`, as lists of cases by kind; and `notes` of what is harmless."""

    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)

    def attempt(self, check: Callable[[], object]) -> None:
        """Run one of a run's own checks, and list its refusal."""
        try:
            check()
        except HoipipeError as error:
            if str(error) not in self.problems.setdefault(REFUSED, []):
                self.problems[REFUSED].append(str(error))


def _file_problems(images: ImageSet) -> Iterator[tuple[str, str]]:
    for row, file in enumerate(images.files):
        if file is None:
            yield "missing images", images.labels.images.place(row)
        elif problem := images.problem(row):
            yield "unreadable images" if file.problem else "size mismatches", problem


def _shared_images(one: ImageSet, other: ImageSet) -> list[str]:
    """The images of `other` that `one` has too, by name or by content."""
    names, copies = one.labels.images.name, copies_of(one, other)
    known = set(names)
    return [
        name if name in known else f"{name} (a copy of {names[copies[row]]})"
        for row, name in enumerate(other.labels.images.name)
        if name in known or row in copies
    ]


def inspect(run: Experiment) -> Inspection:
    """Look at the splits that the run names, or at all that there are if it finds none of them."""
    data, found = run.data, Inspection()
    names = data.train_splits if data.has_training else []
    if data.has_test:
        names.append(data.split_names[-1])
    splits = [
        data.dataset.load(data.home, [n])
        for n in dict.fromkeys(names or data.dataset.splits(data.home))
    ]
    sets = [ImageSet(run.cache, split, training=False) for split in splits]
    graph = Graph(
        run.cache, run.settings, False, splits[0].vocabulary.objects, tuple(s.name for s in splits)
    )
    for place, images in enumerate(sets):
        name, kinds = images.labels.name, defaultdict(list)
        found.splits[name] = contents.counts(images.labels)
        found.attempt(partial(check_inputs, graph, images))
        for earlier in sets[:place]:
            if shared := _shared_images(earlier, images):
                found.problems[f"images in both {earlier.labels.name} and {name}"] = shared
        for kind, case in _file_problems(images):
            kinds[kind].append(case)
        for kind, cases in (kinds | contents.odd_boxes(images.labels, images.known_sizes)).items():
            listed = found.notes if kind == contents.CROSSING else found.problems
            listed[f"{kind} in {name}"] = cases
    if data.has_training:
        found.attempt(lambda: run.training_set.check_leaks(run.settings.train.zero_shot))
    return found
