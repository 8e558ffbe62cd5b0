"""Reading a head's inputs from cached records and labels. Importing this module imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hoipipe.cache.artifact import ShardLocations
from hoipipe.cache.shard_reader import RecordReader, ShardReader
from hoipipe.data.arrays import Record
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import PERSON, Vocabulary
from hoipipe.models.features import ImageFeatures, QuantisedFeatures
from hoipipe.models.heads.inputs import (
    CloseUps,
    FeatureSizes,
    GroundTruth,
    InputSizes,
    Sample,
    SelectedInstances,
)
from hoipipe.models.perception.interfaces import InputImage
from hoipipe.models.perception.precomputed import annotated_boxes
from hoipipe.models.runtime.devices import machine_memory
from hoipipe.settings.head_settings import MAIN_FEATURES, HeadNeeds
from hoipipe.stages.close_ups import CLOSE_UPS
from hoipipe.stages.extract import feature_node_name
from hoipipe.stages.select import SELECTION, selection_record


def shuffling_reader(places: Mapping[str, ShardLocations]) -> ShardReader:
    """Return a reader for random access. It keeps the tables, a few kB an image, in memory."""
    return ShardReader(places, budget=machine_memory() // 4)


def _padded(values: np.ndarray, count: int, fill: int = 0) -> np.ndarray:
    """Pad the people's rows with `fill`, up to a row for each of `count` instances."""
    rest = np.full((count - len(values), *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, rest])


@dataclass(frozen=True)
class CachedCorpus:
    """A `Corpus` of the images of `split` at `rows`, which reads the inputs that a head `needs`.

    `reader` has a record per image of `split`; if it has no selection, the instances are the labelled
    boxes. Instances of categories that `vocabulary` lacks are left out, and so are the boxes that were
    added for training, unless `annotated`.
    """

    reader: RecordReader
    needs: HeadNeeds
    split: Split
    vocabulary: Vocabulary
    rows: np.ndarray
    annotated: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def _parts(self, row: int, count: int) -> dict[str, np.ndarray]:
        """Return the keypoint and part fields that the head needs, for an image's `count` instances."""
        fields = {}
        if self.needs.keypoints:
            fields["keypoints"] = _padded(self.reader.read("keypoints", row)["keypoints"], count)
        if self.needs.body_parts:
            body = self.reader.read("body_parts", row)
            numbers = body["valid"].cumsum().reshape(body["valid"].shape) - 1
            fields["body_box"] = _padded(body["box"], count)
            fields["body_crop"] = _padded(np.where(body["valid"], numbers, -1), count, fill=-1)
        if self.needs.object_parts:
            parts = self.reader.read("object_parts", row)
            fields["part_box"] = parts["box"]
            fields["part_valid"] = parts["valid"]
        return fields

    def _selection(self, row: int) -> Record:
        if SELECTION in self.reader:
            return self.reader.read(SELECTION, row)
        labelled = annotated_boxes(InputImage(self.split, row))
        return selection_record(labelled, np.arange(len(labelled)))[SELECTION]

    def _instances(self, row: int) -> SelectedInstances:
        selection = self._selection(row)
        count = len(selection["box"])
        category = np.array(
            [self.vocabulary.object_index.get(name, -1) for name in selection["category"]], np.int64
        )
        instances = SelectedInstances(
            id=np.arange(count),
            box=selection["box"],
            score=selection["score"],
            category=category,
            person=category == self.vocabulary.object_index[PERSON],
            annotated=selection["raw"] < 0,
            **self._parts(row, count),
        )
        kept = (category >= 0) & (self.annotated | ~instances.annotated)
        return instances if kept.all() else instances[kept]

    def _features(self, feature_set: str, row: int) -> ImageFeatures:
        """Read one feature set of an image. Crops that are not stored are later cut from the map."""
        names = (feature_node_name(kind, feature_set) for kind in ("maps", "crops", "part_crops"))
        maps, crops, part_crops = (
            self.reader.read(name, row) if name in self.reader else None for name in names
        )
        assert maps
        return ImageFeatures.from_records(maps, crops, part_crops)

    def sample(self, image: int, features: bool = True) -> Sample:
        """Return the head's inputs for an image; without `features`, only their geometry."""
        row = int(self.rows[image])
        width, height = self.split.images.size[row].tolist()
        feature_sets = self.needs.feature_sets if features else ()
        by_name = {name: self._features(name, row) for name in feature_sets}
        close_ups = None
        if features and self.needs.close_ups:
            close_ups = CloseUps(**self.reader.read(CLOSE_UPS, row))
        return Sample((width, height), self._instances(row), by_name, close_ups)

    def truth(self, image: int) -> GroundTruth:
        """Return an image's ground truth."""
        split = self.split
        row = int(self.rows[image])
        triplets = split.triplet_rows(row)
        instances = split.instance_rows(row)
        boxes = split.instances.box[instances]
        is_person = split.instances.category[instances] == split.person
        human_boxes, object_boxes = split.pair_boxes
        return GroundTruth(
            human_box=human_boxes[triplets],
            object_box=object_boxes[triplets],
            action=split.triplets.action[triplets],
            category=split.object_categories[triplets],
            boxes=boxes,
            people=boxes[is_person],
            labelled=split.instances.labelled[instances][is_person],
        )

    def crop(self, image: int, instance: int) -> QuantisedFeatures:
        """Return the crop (1, 7, 7, C) of one instance, by its id, from the main feature set."""
        row = int(self.rows[image])
        if "crops" in self.reader:
            return QuantisedFeatures.from_record(self.reader.read("crops", row, values=instance))
        box = self.reader.read(SELECTION, row)["box"][instance]
        whole = QuantisedFeatures.from_record(self.reader.read("maps", row))
        return whole.cut(box / np.tile(self.split.images.size[row], 2))

    def input_sizes(self) -> InputSizes:
        """Return the sizes of the head's inputs, which are the same for every image."""
        first = self.sample(0)
        sizes = {
            name: FeatureSizes(name, features.channels, features.summary.shape[1])
            for name, features in first.features.items()
        }
        main = sizes.pop(MAIN_FEATURES, FeatureSizes(MAIN_FEATURES, channels=0, summary=0))
        object_parts = first.instances.part_valid
        return InputSizes(
            channels=main.channels,
            summary=main.summary,
            keypoints=self.needs.keypoints,
            grid=0 if object_parts is None else round(object_parts.shape[1] ** 0.5),
            more_features=tuple(sizes.values()),
        )
