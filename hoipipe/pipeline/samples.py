"""A split's cached features as a torch `Dataset`, for users who write their own training loop."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hoipipe.cache.artifact import ShardLocations
from hoipipe.data.formats.joining import to_table
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.translation import seen_labels, translate_known
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.heads.appearance import CALIBRATION_IMAGES, Appearance, Standardiser
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.inputs import Example, InputSizes
from hoipipe.models.training.sampling import admitted, labelled_pairs, training_instances
from hoipipe.pipeline.training_run import TrainingRun
from hoipipe.settings.head_settings import MAIN_FEATURES, HeadNeeds
from hoipipe.settings.stage_settings import TrainSettings
from hoipipe.stages.corpus import CachedCorpus, shuffling_reader
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import locations


@dataclass(frozen=True, kw_only=True)
class NamedExample(Example):
    """An item of `Samples`: an image with all its labelled pairs, and its name."""

    name: str


@dataclass(frozen=True, kw_only=True)
class NamedBatch(Batch):
    """A `Batch` with its images' names, which a prediction table needs."""

    names: list[str]  # (B,)


@dataclass(eq=False)
class Samples(Dataset[NamedExample]):
    """A split's images, each with all its candidate pairs and their labels. Nothing is augmented.

    Give `collate` to a `DataLoader` as its `collate_fn`.
    """

    split: Split = field(repr=False)  # numbered by the training labels' vocabulary
    places: dict[str, ShardLocations] = field(repr=False)
    needs: HeadNeeds
    admitted: np.ndarray = field(repr=False)  # (objects + 1, A): the combinations that are scored
    hidden: np.ndarray = field(repr=False)  # the combinations that give no training signal
    settings: TrainSettings = field(repr=False)
    training: "Samples | None" = field(repr=False)  # the training samples; None in those themselves

    @classmethod
    def of(cls, run: TrainingRun, training: bool) -> "Samples":
        """Build the head's inputs, and return the run's `training` images, or else its scored ones."""
        run.build_inputs("train" if training else "score")
        settings = run.settings.train
        kept = run.training_set.first.kept
        seen = seen_labels(kept.sized, settings.zero_shot)
        nodes = run.perception.head_inputs
        learned = Subset(kept.images, kept.rows[~run.training_set.is_held_out])
        samples = cls(
            split=seen_labels(learned.sized, settings.zero_shot),
            places=locations(nodes, learned),
            needs=run.settings.needs,
            admitted=admitted(seen.vocabulary, seen.observed, settings),
            hidden=run.training_set.unknown,
            settings=settings,
            training=None,
        )
        if training:
            return samples
        labels = translate_known(run.predicted.sized, seen.vocabulary)
        return replace(
            samples,
            split=seen_labels(labels, settings.zero_shot) if run.data.scores_holdout else labels,
            places=locations(nodes, run.predicted),
            hidden=np.zeros_like(samples.hidden),
            training=samples,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_corpus"}

    @cached_property
    def _corpus(self) -> CachedCorpus:
        return CachedCorpus(
            reader=shuffling_reader(self.places),
            needs=self.needs,
            split=self.split,
            vocabulary=self.vocabulary,
            rows=np.arange(len(self)),
            annotated=self.training is None,
        )

    @property
    def vocabulary(self) -> Vocabulary:
        """The training labels' `actions` and `objects`, by which batches are numbered."""
        return self.split.vocabulary

    @cached_property
    def inputs(self) -> InputSizes:
        """The sizes of the features, such as the backbone's `channels`."""
        return self._corpus.input_sizes()

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> NamedExample:
        image = range(len(self))[index]
        sample = self._corpus.sample(image)
        truth = self._corpus.truth(image)
        if self.training is None:
            random = np.random.default_rng(image)
            instances = training_instances(sample.instances, truth, self.settings, False, random)
            sample = replace(sample, instances=instances)
        pairs = labelled_pairs(sample.instances, truth, self.admitted, self.hidden, self.vocabulary)
        if self.training is not None:
            # Whether a person's actions are labelled must not choose what is scored.
            category = sample.instances.object_categories(pairs.object)
            pairs = replace(pairs, allowed=self.admitted[category])
        return NamedExample(sample, pairs, name=self.split.images.name[image])

    @staticmethod
    def collate(items: Sequence[NamedExample]) -> NamedBatch:
        """Join items into one batch of flat tensors, as a `DataLoader`'s `collate_fn`."""
        names = [item.name for item in items]
        return NamedBatch(**vars(collate(items)), names=names)

    @cached_property
    def _standardisers(self) -> dict[str, Standardiser]:
        if self.training is not None:
            return self.training._standardisers
        images = np.linspace(0, len(self) - 1, min(len(self), CALIBRATION_IMAGES)).astype(int)
        standardisers = {sizes.name: Standardiser(sizes) for sizes in self.inputs.feature_sets}
        for standardiser in standardisers.values():
            standardiser.calibrate(collate([self[image]]) for image in images)
        return standardisers

    def features(self, batch: Batch, name: str = MAIN_FEATURES) -> Appearance:
        """Return a batch's maps and crops of one feature set, standardised over the training images."""
        if name not in self._standardisers:
            known = listing(map(repr, self._standardisers)) or "none, as extract.backbone=none"
            raise HoipipeError(f"there is no feature set {name!r}; these samples have {known}")
        appearance: Appearance = self._standardisers[name].to(batch.box.device)(batch)
        return appearance

    def table(self, batch: NamedBatch, scores: Any) -> pa.Table:
        """Return the prediction table of a batch's allowed actions, from their `scores` (P, A)."""
        if not isinstance(batch, NamedBatch):
            raise HoipipeError(f"batch must come from `collate`, not be a {type(batch).__name__}")
        if not isinstance(scores, Tensor | np.ndarray) or scores.shape != batch.allowed.shape:
            given = (
                tuple(scores.shape) if hasattr(scores, "shape") else f"a {type(scores).__name__}"
            )
            raise HoipipeError(
                "scores must be a tensor (pairs, actions), "
                f"here {tuple(batch.allowed.shape)}, not {given}"
            )
        batch = batch.to("cpu")
        pair, action = batch.allowed.nonzero(as_tuple=True)
        human = batch.human[pair]
        target = batch.target[pair]
        alone = batch.alone[pair]
        triplets = ScoredTriplets(
            image=batch.image[human].numpy(),
            action=action.numpy(),
            category=batch.category[target].masked_fill(alone, -1).numpy(),
            score=torch.as_tensor(scores).detach().cpu()[pair, action].double().numpy(),
            human_box=batch.box[human].numpy(),
            object_box=batch.box[target].masked_fill(alone[:, None], torch.nan).numpy(),
        )
        return to_table(triplets, batch.names, self.vocabulary).arrow()
