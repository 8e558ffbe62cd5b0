"""Training a head from a `ModelSpec`, up to its file's content. Importing this module imports torch."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from threading import Event

import numpy as np
import torch

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.file_formats import TensorFile, serialise
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.split import ScoredTriplets
from hoipipe.data.translation import translate_known
from hoipipe.errors import HoipipeError, listing
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.ranking import mean_over
from hoipipe.models.heads.appearance import CALIBRATION_IMAGES
from hoipipe.models.heads.head import Head, build_head
from hoipipe.models.heads.inputs import Example, candidate_pairs
from hoipipe.models.regrouping import count_shares
from hoipipe.models.training.loader import BatchLoader, TrainingDataset
from hoipipe.models.training.sampling import admitted
from hoipipe.models.training.supervision import Supervision
from hoipipe.models.training.trainer import Tensors, Trainer, TrainingState
from hoipipe.models.training.warm_start import STANDARDISERS, load_matching_weights, move_towards
from hoipipe.settings.head_settings import BOXES_ONLY
from hoipipe.settings.plugin_settings import HEAD
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.corpus import CachedCorpus, shuffling_reader
from hoipipe.stages.model_card import Epoch, ModelCard
from hoipipe.stages.regroup import Regrouping, final_triplets, unfitted
from hoipipe.stages.score.scoring import score_together
from hoipipe.stages.train.spec import DatasetSpec, ModelSpec, StartingModel
from hoipipe.stages.train.training_log import TrainingLog, log_path

CALIBRATION_BATCH = 8
HELD_OUT_BATCH = 16
log = logging.getLogger(__name__)


def _corpus(spec: ModelSpec, reader: ShardReader, held_out: bool) -> CachedCorpus:
    """Return the first dataset's held-out images; or the rest, with their labelled boxes added."""
    split = spec.datasets[0].split
    return CachedCorpus(
        reader=reader,
        needs=spec.settings.needs,
        split=split,
        vocabulary=split.vocabulary,
        rows=np.flatnonzero(spec.is_held_out == held_out),
        annotated=not held_out,
    )


def _new_head(spec: ModelSpec, corpus: CachedCorpus) -> Head:
    """Build a head with seeded weights, which scores the combinations that are declared or labelled."""
    split = spec.datasets[0].split
    settings = spec.settings
    torch.default_generator.manual_seed(settings.train.seed)
    sizes = corpus.input_sizes()
    buffers = {"admitted": admitted(split.vocabulary, split.observed, settings.train)}
    if phrases := spec.datasets[0].phrases:
        sizes = replace(
            sizes, text=phrases.objects.shape[1], close_ups=bool(settings.needs.close_ups)
        )
        buffers |= {"verb_embeddings": phrases.verbs(), "object_embeddings": phrases.objects}
    head = build_head(settings.head, split.vocabulary, sizes, settings.plugins.get(HEAD))
    for name, values in buffers.items():
        head.get_buffer(name).copy_(torch.tensor(values))
    return head


def _first_dataset(spec: ModelSpec, head: Head, corpus: CachedCorpus) -> TrainingDataset:
    phrases = spec.datasets[0].phrases
    supervision = Supervision(head.vocabulary, head.admitted.numpy().copy(), spec.unknown, phrases)
    if phrases:
        supervision = supervision.ignore_hicodet_combinations()
    return TrainingDataset(corpus, supervision, spec.settings.weakens_boxes)


def _further_dataset(spec: DatasetSpec, first: Supervision, settings: Settings) -> TrainingDataset:
    """Prepare a further dataset. Classes that it does not label stay out of the loss.

    A head that reads phrases learns it in the dataset's words. Any other learns only the classes that
    it shares with the first dataset.
    """
    split = spec.split
    listed = admitted(split.vocabulary, split.observed, settings.train)
    if spec.phrases:
        no_object = bool(first.admitted[-1].any())
        supervision = Supervision(
            split.vocabulary, listed, np.zeros_like(listed), spec.phrases, no_object
        )
        supervision = supervision.ignore_combinations_of(first.vocabulary, first.admitted)
        supervision = supervision.ignore_hicodet_combinations()
    else:
        supervision = first.limited_to(split.vocabulary, listed)
        split = translate_known(split, first.vocabulary, across_roles=True)
    if not len(split.triplets):
        raise HoipipeError(
            f"data.{spec.name} shares no class with the main dataset; only --recipe text learns others"
        )
    reader = shuffling_reader(spec.inputs)
    reader.open_all()
    has_pixels = spec.settings.pixels
    needs = settings.needs if has_pixels else BOXES_ONLY
    rows = np.arange(len(split))
    return TrainingDataset(
        corpus=CachedCorpus(reader, needs, split, split.vocabulary, rows, annotated=True),
        supervision=supervision,
        weak_boxes=settings.weakens_boxes if has_pixels else settings.train.weak_boxes,
        name=spec.name,
        images_per_step=spec.settings.batch,
        weight=spec.settings.weight,
    )


def _held_out_map(head: Head, held_out: CachedCorpus, device: str) -> Callable[[], float | None]:
    """Return a function that measures the head's current held-out mAP, or None if nothing is labelled.

    It regroups by the built-in defaults, as the figure is stored with the model, whose key has no
    `regroup.*` setting.
    """
    protocol = protocol_for(held_out.split.take(held_out.rows))
    shares = count_shares(held_out.split)
    regrouping = Regrouping(unfitted(RegroupSettings()), shares, head.vocabulary)

    def measure() -> float | None:
        if not len(protocol.split.triplets):
            return None
        masks = head.admitted.cpu().numpy(), head.paired().cpu().numpy()
        by_batch = []
        for start in range(0, len(held_out), HELD_OUT_BATCH):
            images = range(start, min(start + HELD_OUT_BATCH, len(held_out)))
            samples = (held_out.sample(image) for image in images)
            examples = [
                Example(sample, candidate_pairs(sample.instances, *masks)) for sample in samples
            ]
            records = score_together(head, examples, device)
            triplets = final_triplets(regrouping, records)
            by_batch.append(replace(triplets, image=triplets.image + start))
        predictions = ScoredTriplets.concatenate(by_batch)
        ranking = protocol.headline_ranking(protocol.match(predictions), predictions.score)
        return mean_over(ranking.average_precision(), protocol.headline_classes)

    return measure


def _load_start(start: StartingModel, head: Head) -> list[str]:
    return load_matching_weights(
        head,
        tensors=start.model.tensors(),
        known=start.model.card.vocabulary,
        same_backbone=start.same_backbone,
        same_more_backbones=start.same_more_backbones,
        by_name=start.by_name,
    )


def _start_from(start: StartingModel, head: Head) -> None:
    loaded = _load_start(start, head)
    if set(loaded) <= set(STANDARDISERS):
        raise HoipipeError(f"{start.model.path}: no part of it fits this head; change train.init")
    log.info("loaded from %s: %s", start.model.path, ", ".join(loaded))
    joined = start.model.card.vocabulary.join_actions(head.vocabulary)
    new = [verb for (verb, _), row in zip(head.vocabulary.actions, joined, strict=True) if row < 0]
    if new and start.by_name and not head.inputs.text:
        log.info("these verbs are new to it: %s", listing(dict.fromkeys(new), 20))


def _initialise(spec: ModelSpec, loader: BatchLoader) -> None:
    """Check the data, calibrate the standardisers and load `train.init`. A resumed run skips this."""
    batches = loader.plain(CALIBRATION_BATCH)
    if not any(batch.labels is not None and batch.labels.any() for batch in batches):
        raise HoipipeError(
            f"no pair of boxes in {spec.datasets[0].split.name} matches a labelled one, so there is "
            "nothing to learn. Check detect.boxes, and that labels are in pixels of the whole image."
        )
    for standardiser in loader.head.standardisers.values():
        standardiser.calibrate(loader.plain(CALIBRATION_BATCH, CALIBRATION_IMAGES))
    if spec.start:
        _start_from(spec.start, loader.head)
    loader.head.prepare(loader.plain(CALIBRATION_BATCH, CALIBRATION_IMAGES))


def _anchor(spec: ModelSpec, head: Head, corpus: CachedCorpus) -> None:
    """Average the trained weights with the starting ones, which count for `train.anchor` images."""
    anchor = spec.settings.train.anchor
    if spec.start and anchor:
        first = _new_head(spec, corpus)
        move_towards(head, first, _load_start(spec.start, first), anchor / (anchor + len(corpus)))


def _save(checkpoints: Artifact, tensors: Tensors, state: TrainingState) -> None:
    content = serialise(tensors, {"position": asdict(state)})
    newest = checkpoints.commit(lambda path: path.write_bytes(content))
    checkpoints.clear(keep=newest)


def train_model(spec: ModelSpec, device: str, stop: Event) -> bytes:
    """Train, and return the model file's content. Setting `stop` saves and raises `StoppedError`."""
    settings = spec.settings.train
    split = spec.datasets[0].split
    reader = shuffling_reader(spec.datasets[0].inputs)
    reader.open_all()
    corpus = _corpus(spec, reader, held_out=False)
    head = _new_head(spec, corpus)
    first = _first_dataset(spec, head, corpus)
    further = [
        _further_dataset(dataset, first.supervision, spec.settings) for dataset in spec.datasets[1:]
    ]
    loader = BatchLoader(head, [first, *further], settings, head.curriculum(corpus))
    held_out = _corpus(spec, reader, held_out=True)
    checkpoint = spec.checkpoints.single()
    if not checkpoint:
        _initialise(spec, loader)
    with closing(TrainingLog(log_path(spec.artifact))) as training_log:
        trainer = Trainer(
            loader,
            held_out=BatchLoader(head, [TrainingDataset(held_out, first.supervision)], settings),
            device=device,
            save=partial(_save, spec.checkpoints),
            stop=stop,
            measure=_held_out_map(head, held_out, device),
            report=training_log.update,
            finish=partial(_anchor, spec, head, corpus),
        )
        if checkpoint:
            saved = TensorFile.open(checkpoint.verified())
            trainer.restore(saved.tensors(), TrainingState(**saved.description["position"]))
            training_log.update(trainer.state.history)
            log.info("resuming training at step %d", trainer.state.step)
        history = trainer.run()
    card = ModelCard(
        vocabulary=split.vocabulary,
        settings=spec.artifact.settings,
        inputs=head.inputs,
        trained_on=split.name,
        held_out=split.images.name[spec.is_held_out].tolist(),
        history=[Epoch(**epoch) for epoch in history],
        findings=loader.curriculum.findings(),
        backbone=spec.backbone,
        more_backbones=spec.more_backbones,
        text_model=spec.text_model,
        further={dataset.name: dataset.split.name for dataset in spec.datasets[1:]},
        own=spec.plugins,
        **dict(spec.learned),
    )
    if head.stored_in_half:
        head.half()
    weights = {name: values.cpu().numpy() for name, values in head.state_dict().items()}
    return serialise(weights, card.to_json())
