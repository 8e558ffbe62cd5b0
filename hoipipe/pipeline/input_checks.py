"""Checks of a run's labels and detections. `check` runs them all, and so does every run before work."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from hoipipe.data.checks.names import renamed_objects, unnamed_objects
from hoipipe.data.checks.units import TRUST, check_given_boxes, check_label_boxes, sample_images
from hoipipe.data.formats.detections.detection_files import SPLIT
from hoipipe.data.formats.detections.results_file import COCO, are_coco_categories, coco_numbering
from hoipipe.data.formats.joining import ImageKey
from hoipipe.data.images.image_facts import warn_of_unread_frames
from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.split import Images
from hoipipe.data.vocabulary import PERSON, join_objects
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.perception.interfaces import DetectedBoxes, InputImage
from hoipipe.models.perception.precomputed import FromResults, annotated_values
from hoipipe.settings.stage_settings import DetectSettings
from hoipipe.stages.detect import best_first
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.graph.sources import AnnotationSource, ResultsSource
from hoipipe.stages.perception import Perception
from hoipipe.versions import version_of

NAMING_IMAGES = 2000  # enough images to judge a file's category numbers by
MISS = "detect.unknown_objects=miss"
REMEDY = 'give each entry a "file_name" with the path that the labels have'


def objects_never_named(perception: Perception, images: ImageSet) -> list[str]:
    """Return the labelled objects for which the source of boxes has no category."""
    source = perception.boxes.source
    names = source.category_names(perception.splits)
    if names is None:
        return []
    if not isinstance(source, ResultsSource):
        return unnamed_objects(images.labels, names, complete=True)
    # A file shows only the names that its detector found, unless its numbering gives them all.
    if source.results.numbering:
        return unnamed_objects(images.labels, names + source.results.numbering.names, complete=True)
    if are_coco_categories(names):
        return unnamed_objects(images.labels, coco_numbering().names, complete=True)
    return unnamed_objects(images.labels, names, complete=False)


def check_finds_people(perception: Perception) -> None:
    """Raise if the detector has no category for people."""
    source = perception.boxes.source
    if isinstance(source, NetworkSpec):
        offered = source.category_names(perception.splits)
        if offered and join_objects([PERSON], offered)[0] < 0:
            raise HoipipeError(f"the detector has no category {PERSON!r}; change detect.boxes")


def _check_names(perception: Perception, images: ImageSet, unnamed: Sequence[str]) -> None:
    source = perception.boxes.source
    settings = perception.settings.detect
    check_finds_people(perception)
    if unnamed and settings.unknown_objects == "refuse":
        renumber = ""
        if isinstance(source, ResultsSource):
            renumber = " set detect.categories if the file has other names;"
        raise HoipipeError(
            f"{listing(images.labels.files.values())}: has objects that detect.boxes={settings.boxes} "
            f"has no name for, so they could never be found: {listing(unnamed, 20)}. Use its names in "
            f"the labels;{renumber} change detect.boxes, to another detector or `annotations`; or set "
            f"{MISS} to score them as missed."
        )


@dataclass(frozen=True)
class ResultsCheck:
    """The check of one `split`'s results file against the labels of that split's `images`.

    `unnamed` are the labelled objects for which the source of boxes is known to have no category.
    """

    source: ResultsSource
    settings: DetectSettings
    images: ImageSet
    split: str
    unnamed: Sequence[str]

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(self.images.labels.images.split == self.split)

    def _check_coverage(self) -> None:
        """Raise if the file lacks most of the images, or its ids could be another split's."""
        labels = self.images.labels
        config = self.source.results
        path = config.path(self.split)
        results = config.read(self.split)
        names, numbers = labels.images.name, labels.images.number.tolist()
        uncovered = [row for row in self._rows if not results.keys.of(names[row], numbers[row])]
        expected = self._rows
        if len(labels.instances):  # an image with nobody in it need not be covered
            expected = np.intersect1d(expected, labels.instances.image)
        covered = len(np.setdiff1d(expected, uncovered))
        if 2 * covered < len(expected) and not labels.trusted:
            raise HoipipeError(
                f"{path}: has {config.field} for {covered} of the {len(expected)} images of "
                f"{self.split}; is it for another split? "
                f"It lists {listing(results.images, 3) or 'no such image'}. "
                f"Change {self.source.setting}; {SPLIT} in its value stands for each split's name. "
                f"{TRUST}"
            )
        numbered = any(not isinstance(key, str) or key.isdigit() for key in results.images)
        if numbered and labels.benchmark.reuses_image_numbers and SPLIT not in config.pattern:
            raise HoipipeError(
                f"{path}: HICO-DET's splits reuse their image numbers, so its ids are "
                'ambiguous. Give each entry a "file_name", or use a file per split, as in '
                f"{self.source.setting}={SPLIT}{path.suffix}"
            )

    def _check_categories(self, detections: dict[int, DetectedBoxes]) -> None:
        """Raise if the file names labelled objects otherwise than the labels do, or has no people."""
        config = self.source.results
        path = config.path(self.split)
        stated = bool(config.numbering) or not config.read(self.split).numbered
        named_boxes = ((row, boxes.box, boxes.category) for row, boxes in detections.items())
        renamed = renamed_objects(self.images.labels, named_boxes, self.unnamed, stated)
        is_accepted = self.images.labels.trusted or (
            stated and self.settings.unknown_objects == "miss"
        )
        if renamed and not is_accepted:
            cases = (f"{case.labelled} as {case.called} ({case.boxes:,} boxes)" for case in renamed)
            if stated:
                remedy = (
                    "Check its names, and detect.categories; "
                    f"or set {MISS} to score these as missed."
                )
            else:
                remedy = (
                    "Its numbers seem not to be COCO's ids, as YOLO's 1 to N and 1 to 80 are not. Set "
                    "detect.categories to the detector's data.yaml or categories, "
                    f"or to {COCO} if they are."
                )
            raise HoipipeError(f"{path}: finds the labelled {listing(cases, 4)}. {remedy}")
        boxes = DetectedBoxes.concatenate(list(detections.values()))
        lowest = self.settings.human_score
        if not (boxes.score[boxes.category == PERSON] >= np.float32(lowest)).any():
            raise HoipipeError(
                f"{path}: has no {PERSON} in {self.split} with a score from {lowest:g} up, so "
                "nothing could be found. Check detect.categories, or lower detect.human_score."
            )

    def _check_boxes(self) -> None:
        labels = self.images.labels
        rows = self._rows[:: len(self._rows) // NAMING_IMAGES + 1]
        found = self.source.open("cpu").detect([InputImage(labels, row) for row in rows.tolist()])
        detections = dict(zip(rows.tolist(), found, strict=True))
        sample = sample_images(rows)
        boxes = best_first(sample, [detections[row] for row in sample.tolist()])
        config = self.source.results
        sized = config.read(self.split).sized
        check_given_boxes(config.path(self.split), labels, boxes, self.images.known_sizes, sized)
        if len(labels.triplets):
            self._check_categories(detections)

    def _check(self) -> None:
        self._check_coverage()
        if self.source.results.field == "bbox":
            self._check_boxes()

    def run(self) -> None:
        """Raise at the first fault. A file that has passed is not read again until something changes."""
        images = self.images
        labels = images.label_fingerprints
        read = (
            labels.name,
            labels.triplets,
            images.known_sizes,
            images.labels.benchmark.name,
            images.labels.trusted,
            self.unnamed,
        )
        used = (
            self.settings.pick("human_score", "unknown_objects"),
            SPLIT in self.source.results.pattern,
        )
        self.source.remembered(
            self.split, self._check, version_of("checks"), self.split, read, used
        )


def _check_annotated(source: AnnotationSource, images: ImageSet) -> None:
    values = annotated_values(images.labels.instances, source.field)
    if values is None or not any(values):
        raise HoipipeError(
            f"the labels of {images.labels.name} have no {source.field}; change {source.setting}"
        )


def input_checks(perception: Perception, images: ImageSet) -> Iterator[Callable[[], None]]:
    """Yield each check of the labels and of the sources of boxes, masks and keypoints, as a callable."""
    yield partial(check_label_boxes, images.labels, images.known_sizes)
    unnamed = objects_never_named(perception, images)
    for source in perception.sources.values():
        if isinstance(source, ResultsSource):
            for split in sorted(set(images.labels.images.split)):
                yield ResultsCheck(source, perception.settings.detect, images, split, unnamed).run
        elif isinstance(source, AnnotationSource) and source.field != "bbox":
            yield partial(_check_annotated, source, images)
    yield partial(_check_names, perception, images, unnamed)


def check_inputs(perception: Perception, images: ImageSet) -> None:
    """Raise at the first of the `input_checks` that fails, and warn of files with unread frames."""
    for check in input_checks(perception, images):
        check()
    if not images.labels.benchmark.published:
        warn_of_unread_frames(images.with_more_frames)


def _check_ids_in_file(config: FromResults, split: str, images: Images) -> None:
    """Raise if an id in the results file fits two of the images, or two ids fit one image."""
    path = config.path(split)
    known = config.read(split).keys
    names_by_key: dict[ImageKey, dict[tuple[ImageSource, str], str]] = defaultdict(dict)
    for row, (name, number) in enumerate(zip(images.name, images.number.tolist(), strict=True)):
        keys = known.of(name, number)
        if len(keys) > 1:
            raise HoipipeError(f"{path}: {name} may be {listing(keys, 3, ' or ')}; {REMEDY}")
        if keys:
            names_by_key[keys[0]][images.source[row], name] = name
    for key, names in names_by_key.items():
        if len(set(names.values())) > 1:
            listed = listing(names.values(), 3, " and ")
            raise HoipipeError(f"{path}: {key!r} may be {listed}; {REMEDY}")
        if len(names) > 1:
            listed = listing((source.path(name) for source, name in names), 3, " and ")
            raise HoipipeError(
                f"{path}: {key!r} may be {listed}; use a file per split, with {SPLIT} in its name"
            )


def check_image_ids(perception: Perception, sets: Sequence[ImageSet]) -> None:
    """Raise if a results file would give one image another's detections. A pass is remembered."""
    sources = [
        source for source in perception.sources.values() if isinstance(source, ResultsSource)
    ]
    if not (sources and sets):
        return
    images = Images.concatenate([image_set.labels.images for image_set in sets])
    fingerprints = np.concatenate([image_set.label_fingerprints.name for image_set in sets])
    for source in sources:
        splits_by_file: dict[Path, list[str]] = defaultdict(list)
        for split in sorted(set(images.split)):
            splits_by_file[source.results.path(split)].append(split)
        for splits in splits_by_file.values():
            rows = np.isin(images.split, splits)
            folders = len(set(images.source[rows]))
            check = partial(_check_ids_in_file, source.results, splits[0], images[rows])
            source.remembered(
                splits[0], check, version_of("checks"), "ids", fingerprints[rows], folders
            )
