"""From a model's spec to a model file's content. Importing it imports torch."""

import logging
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from threading import Event

import numpy as np
import torch

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.file_formats import TensorFile, serialise
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.heads.appearance import CALIBRATION_IMAGES
from hoipipe.models.heads.head import Head, build_head
from hoipipe.models.training.lessons import Lesson
from hoipipe.models.training.loader import BatchLoader
from hoipipe.models.training.sampling import admitted
from hoipipe.models.training.trainer import Tensors, Trainer, TrainingState
from hoipipe.models.training.warm_start import STANDARDISERS, load_fitting, move_towards
from hoipipe.settings.own_parts import HEAD
from hoipipe.stages.graph.cached_corpus import CachedCorpus, shuffling_reader
from hoipipe.stages.train.further_loaders import further_loader
from hoipipe.stages.train.model_card import Epoch, ModelCard
from hoipipe.stages.train.model_spec import ModelSpec, StartingModel
from hoipipe.stages.train.training_log import TrainingLog, log_path

CALIBRATION_BATCH = 8
log = logging.getLogger(__name__)


def _corpus(spec: ModelSpec, reader: ShardReader, held_out: bool) -> CachedCorpus:
    """The held-out images, as they will be scored; or the others, with their labelled boxes added."""
    return CachedCorpus(
        reader=reader,
        needs=spec.settings.needs,
        split=spec.split,
        vocabulary=spec.split.vocabulary,
        rows=np.flatnonzero(spec.is_held_out == held_out),
        annotated=not held_out,
    )


def _new_head(spec: ModelSpec, corpus: CachedCorpus) -> Head:
    """A head with seeded weights, which scores the combinations that are declared or labelled."""
    split = spec.split
    settings = spec.settings
    torch.default_generator.manual_seed(settings.train.seed)
    sizes = corpus.input_sizes()
    buffers = {"admitted": admitted(split.vocabulary, split.observed, settings.train)}
    if phrases := spec.phrases:
        sizes = replace(
            sizes, text=phrases.objects.shape[1], close_ups=bool(settings.needs.close_ups)
        )
        buffers |= {"verb_embeddings": phrases.verbs(), "object_embeddings": phrases.objects}
    head = build_head(settings.head, split.vocabulary, sizes, settings.own.get(HEAD))
    for name, values in buffers.items():
        head.get_buffer(name).copy_(torch.tensor(values))
    return head


def _training_loader(spec: ModelSpec, head: Head, corpus: CachedCorpus) -> BatchLoader:
    settings = spec.settings
    lesson = Lesson(head.vocabulary, head.admitted.numpy().copy(), spec.hidden, spec.phrases)
    if spec.phrases:
        lesson = lesson.with_common_sense()
    return BatchLoader(
        head,
        corpus,
        settings.train,
        lesson,
        curriculum=head.curriculum(corpus),
        weak_boxes=settings.weakens_boxes,
        further={
            further.name: further_loader(further, head, lesson, settings)
            for further in spec.further
        },
    )


def _load_start(start: StartingModel, head: Head) -> list[str]:
    return load_fitting(
        head,
        tensors=start.file.tensors(),
        known=start.file.card.vocabulary,
        same_backbone=start.same_backbone,
        same_more_backbones=start.same_more_backbones,
        by_name=start.by_name,
    )


def _start_from(start: StartingModel, head: Head) -> None:
    loaded = _load_start(start, head)
    if set(loaded) <= set(STANDARDISERS):
        raise HoipipeError(f"{start.file.path}: no part of it fits this head; change train.init")
    log.info("loaded from %s: %s", start.file.path, ", ".join(loaded))
    joined = start.file.card.vocabulary.join_actions(head.vocabulary)
    new = [verb for (verb, _), row in zip(head.vocabulary.actions, joined, strict=True) if row < 0]
    if new and start.by_name and not head.inputs.text:
        log.info("these verbs are new to it: %s", listing(dict.fromkeys(new), 20))


def _initialise(spec: ModelSpec, loader: BatchLoader) -> None:
    """What is done before the first step, and never on resuming."""
    batches = loader.plain(CALIBRATION_BATCH)
    if not any(batch.labels is not None and batch.labels.any() for batch in batches):
        raise HoipipeError(
            f"no pair of boxes in {spec.split.name} matches a labelled one, so there is nothing "
            "to learn. Check detect.boxes, and that labels are in pixels of the whole image."
        )
    for standardiser in loader.head.standardisers.values():
        standardiser.calibrate(loader.plain(CALIBRATION_BATCH, CALIBRATION_IMAGES))
    if spec.start:
        _start_from(spec.start, loader.head)
    loader.head.prepare(loader.plain(CALIBRATION_BATCH, CALIBRATION_IMAGES))


def _anchor(spec: ModelSpec, head: Head, corpus: CachedCorpus) -> None:
    """Average the trained weights with the first ones, which count for `train.anchor` images."""
    anchor = spec.settings.train.anchor
    if spec.start and anchor:
        first = _new_head(spec, corpus)
        move_towards(head, first, _load_start(spec.start, first), anchor / (anchor + len(corpus)))


def _save(checkpoints: Artifact, tensors: Tensors, state: TrainingState) -> None:
    content = serialise(tensors, {"position": asdict(state)})
    newest = checkpoints.commit(lambda path: path.write_bytes(content))
    checkpoints.clear(keep=newest)


def train_model(spec: ModelSpec, device: str, stop: Event) -> bytes:
    """The model file's content. Setting `stop` saves a checkpoint, and raises `StoppedError`."""
    settings = spec.settings.train
    reader = shuffling_reader(spec.inputs)
    reader.open_all()
    corpus = _corpus(spec, reader, held_out=False)
    head = _new_head(spec, corpus)
    loader = _training_loader(spec, head, corpus)
    held_out = _corpus(spec, reader, held_out=True)
    checkpoint = spec.checkpoints.single()
    if not checkpoint:
        _initialise(spec, loader)
    with closing(TrainingLog(log_path(spec.artifact))) as training_log:
        trainer = Trainer(
            loader,
            held_out=BatchLoader(head, held_out, settings, loader.lesson),
            device=device,
            save=partial(_save, spec.checkpoints),
            stop=stop,
            measure=spec.measure(head, spec.split, held_out, device),
            report=training_log.update,
            finish=partial(_anchor, spec, head, corpus),
        )
        if checkpoint:
            saved = TensorFile.open(checkpoint.verified())
            trainer.restore(saved.tensors(), TrainingState(**saved.description["position"]))
            training_log.update(trainer.position.history)
            log.info("resuming training at step %d", trainer.position.step)
        history = trainer.run()
    card = ModelCard(
        vocabulary=spec.split.vocabulary,
        settings=spec.artifact.settings,
        inputs=head.inputs,
        trained_on=spec.split.name,
        held_out=spec.split.images.name[spec.is_held_out].tolist(),
        history=[Epoch(**epoch) for epoch in history],
        findings=loader.curriculum.findings(),
        backbone=spec.backbone,
        more_backbones=spec.more_backbones,
        text_model=spec.text_model,
        further={further.name: further.split.name for further in spec.further},
        own=spec.own,
        **dict(spec.learned),
    )
    if head.stored_in_half:
        head.half()
    weights = {name: values.cpu().numpy() for name, values in head.state_dict().items()}
    return serialise(weights, card.to_json())
