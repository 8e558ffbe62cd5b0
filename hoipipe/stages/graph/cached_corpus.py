"""From cached records and labels to what a head reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hoipipe.cache.shard_formats import Record
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import PERSON, Vocabulary, normalise_name
from hoipipe.models.heads.inputs import GroundTruth, ImageInputs, InputSizes, SelectedInstances

FEATURES = ("maps", "crops", "part_crops")


def _padded(values: np.ndarray, count: int, fill: int = 0) -> np.ndarray:
    """People's rows, followed by blank ones for the other instances."""
    rest = np.full((count - len(values), *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, rest])


@dataclass(frozen=True)
class CachedCorpus:
    """The images of `split` at `rows`. Instances of categories that `vocabulary` lacks are left out."""

    reader: ShardReader
    split: Split
    vocabulary: Vocabulary
    rows: np.ndarray
    annotated: bool = False  # whether to keep the boxes that were added for training

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _categories(self) -> dict[str, int]:
        return {normalise_name(name): number for number, name in enumerate(self.vocabulary.objects)}

    def sample(self, image: int, features: bool = True) -> ImageInputs:
        row, read = int(self.rows[image]), self.reader.read
        chosen = read("selection", row)
        count, optional = len(chosen["box"]), {}
        if poses := read("keypoints", row):
            optional["keypoints"] = _padded(poses["keypoints"], count)
        if body := read("body_parts", row):
            crops = np.where(
                body["valid"], body["valid"].cumsum().reshape(body["valid"].shape) - 1, -1
            )
            optional |= {
                "body_box": _padded(body["box"], count),
                "body_crop": _padded(crops, count, -1),
            }
        if parts := read("object_parts", row):
            optional |= {"part_box": parts["box"], "part_valid": parts["valid"]}
        category = np.array(
            [self._categories.get(name, -1) for name in chosen["category"]], np.int64
        )
        person, added = category == self._categories[PERSON], chosen["raw"] < 0
        instances = SelectedInstances(
            np.arange(count), chosen["box"], chosen["score"], category, person, added, **optional
        )
        keep = (category >= 0) & (self.annotated | ~added)
        width, height = self.split.images.size[row].tolist()
        stored = {
            kind: read(kind, row) for kind in FEATURES if features and kind in self.reader.places
        }
        return ImageInputs((width, height), instances if keep.all() else instances[keep], stored)

    def truth(self, image: int) -> GroundTruth:
        split, row = self.split, int(self.rows[image])
        links, boxed = split.triplet_rows(row), split.instance_rows(row)
        boxes, people = split.instances.box[boxed], split.instances.category[boxed] == split.person
        return GroundTruth(
            split.pair_boxes[0][links],
            split.pair_boxes[1][links],
            split.triplets.action[links],
            split.object_categories[links],
            boxes,
            boxes[people],
            split.instances.labelled[boxed][people],
        )

    def crop(self, image: int, instance: int) -> Record:
        return self.reader.read("crops", int(self.rows[image]), values=instance)

    def inputs(self) -> InputSizes:
        row = int(self.rows[0])
        maps, parts = self.reader.read("maps", row), self.reader.read("object_parts", row)
        return InputSizes(
            channels=maps["values"].shape[1] if maps else 0,
            summary=maps["summary"].shape[1] if maps else 0,
            keypoints="keypoints" in self.reader.places,
            grid=round(parts["valid"].shape[1] ** 0.5) if parts else 0,
        )
