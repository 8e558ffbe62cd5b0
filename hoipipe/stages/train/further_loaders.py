"""How a head is taught by a further dataset, whose verbs are not its own. Importing it imports torch.

A head that reads text learns each dataset in that dataset's own words. Any other learns the verbs and
objects that it shares with it. Either way, what a dataset does not label takes no part in its loss.
"""

from dataclasses import dataclass, replace

import numpy as np

from hoipipe.cache.shard_reader import RecordReader
from hoipipe.data.arrays import Record
from hoipipe.data.split import Split
from hoipipe.data.translation import translate_known
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.heads.head import Head
from hoipipe.models.perception.from_annotations import annotated_boxes
from hoipipe.models.perception.interfaces import InputImage
from hoipipe.models.training.lessons import Lesson
from hoipipe.models.training.loader import BatchLoader, FurtherLoader
from hoipipe.models.training.sampling import admitted
from hoipipe.settings.head_settings import BOXES_ONLY
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.detect.selection import AllBoxesNode, selection_record
from hoipipe.stages.graph.cached_corpus import CachedCorpus, shuffling_reader
from hoipipe.stages.train.model_spec import FurtherSpec


@dataclass(frozen=True)
class LabelledSelections:
    """Each image's labelled boxes, read as its selection is."""

    split: Split

    def __contains__(self, name: str) -> bool:
        return name == AllBoxesNode.kind

    def read(self, name: str, image: int, **rows: int) -> Record:
        """The boxes of the image at this row."""
        boxes = annotated_boxes(InputImage(self.split, image))
        return selection_record(boxes, np.arange(len(boxes)))[name]


def _labelled_by(theirs: Vocabulary, listed: np.ndarray, ours: Vocabulary) -> np.ndarray:
    """Their mask `listed` (objects + 1, actions), as one of our objects and actions."""
    actions = ours.join_actions(theirs)
    objects = np.append(ours.object_positions(theirs.objects), len(ours.objects))
    mask = np.zeros_like(ours.declared)
    shared = np.ix_(objects >= 0, actions >= 0)
    mask[np.ix_(objects[objects >= 0], actions[actions >= 0])] = listed[shared]
    return mask


def _lesson(spec: FurtherSpec, main: Lesson, settings: Settings) -> Lesson:
    theirs = spec.split.vocabulary
    listed = admitted(theirs, spec.split.observed, settings.train)
    if not spec.phrases:
        return replace(main, hidden=~_labelled_by(theirs, listed, main.vocabulary))
    no_object = bool(main.admitted[-1].any())
    lesson = Lesson(theirs, listed, np.zeros_like(listed), spec.phrases, no_object)
    return lesson.deferring_to(main.vocabulary, main.admitted).with_common_sense()


def further_loader(
    spec: FurtherSpec, head: Head, main: Lesson, settings: Settings
) -> FurtherLoader:
    """The batches of a further dataset, for a head whose own dataset gives the `main` lesson."""
    needs = settings.needs
    reader: RecordReader = LabelledSelections(spec.split)
    weak_boxes = settings.train.weak_boxes
    if spec.settings.pixels:
        reader = shuffling_reader(spec.inputs)
        reader.open_all()
        weak_boxes = settings.weakens_boxes
    elif needs == BOXES_ONLY or settings.head.works_without_pixels:
        needs = BOXES_ONLY
    else:
        raise HoipipeError(
            f"data.{spec.name}.pixels=false gives boxes alone, and the {settings.train.head} head "
            "needs more. Use --recipe text; or train on those labels first, and set train.init."
        )
    lesson = _lesson(spec, main, settings)
    split = spec.split
    if not spec.phrases:
        split = translate_known(split, head.vocabulary, across_roles=True)
    if not len(split.triplets):
        raise HoipipeError(
            f"data.{spec.name} shares no class with the main dataset; only --recipe text learns others"
        )
    corpus = CachedCorpus(reader, needs, split, split.vocabulary, np.arange(len(split)), True)
    loader = BatchLoader(head, corpus, settings.train, lesson, weak_boxes=weak_boxes)
    return FurtherLoader(loader, spec.settings.batch, spec.settings.weight)
