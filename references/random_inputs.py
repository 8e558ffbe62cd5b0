"""Random inputs for heads, and random labels and predictions for evaluators."""

import zlib
from dataclasses import replace

import numpy as np

from hoipipe.data.benchmarks import CUSTOM, VCOCO, vcoco_vocabulary
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.split import (
    Images,
    LabelledInstances,
    LabelledTriplets,
    ScoredTriplets,
    Split,
    link_pairs,
)
from hoipipe.data.translation import vocabulary_of
from hoipipe.models.features import ImageFeatures
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.inputs import (
    CloseUps,
    Example,
    Sample,
    SelectedInstances,
    candidate_pairs,
)
from hoipipe.models.phrases import EmbeddedVocabulary
from hoipipe.models.training.supervision import Supervision
from hoipipe.stages.parts import box_points, part_boxes

SMALL = vocabulary_of(
    [
        ("hold", "obj", "cup"),
        ("hold", "obj", "dog"),
        ("pet", "obj", "dog"),
        ("hug", "obj", "person"),
        ("run", "obj", ""),
    ]
)


def random_example(random, vocabulary, people, objects, channels=0, cells=(6, 8), alone=True):
    count = people + objects
    corner = random.uniform(0, 300, (count, 2))
    boxes = np.concatenate([corner, corner + random.uniform(20, 170, (count, 2))], 1).astype(
        np.float32
    )
    person = np.arange(count) < people
    others = np.setdiff1d(np.arange(len(vocabulary.objects)), vocabulary.objects.index("person"))
    category = np.where(person, vocabulary.objects.index("person"), random.choice(others, count))
    seen = (random.random((count, 17)) < 0.8) & person[:, None]
    joints = random.uniform(boxes[:, None, :2], boxes[:, None, 2:], (count, 17, 2))
    filled = random.random((count, 9)) < 0.8
    instances = SelectedInstances(
        np.arange(count),
        boxes,
        np.ones(count, np.float32),
        category,
        person,
        np.zeros(count, bool),
        np.concatenate([joints, seen[..., None]], 2).astype(np.float32),
        part_boxes(joints, seen, boxes, 0.1),
        np.where(seen, seen.cumsum().reshape(seen.shape) - 1, -1),
        part_boxes(box_points(boxes, 3), filled, boxes, 0.1),
        filled,
    )

    def stored(*shape):
        scale, offset = (
            np.full((1, channels), 1 / 64, np.float32),
            np.full((1, channels), -2, np.float32),
        )
        return {
            "values": random.integers(256, size=(*shape, channels), dtype=np.uint8),
            "scale": scale,
            "offset": offset,
        }

    whole = {"shape": np.array([cells]), "summary": random.random((1, channels), np.float32)}
    records = stored(np.prod(cells)) | whole, stored(count, 7, 7), stored(seen.sum(), 5, 5)
    pairs = candidate_pairs(instances, vocabulary.declared)
    pairs = pairs if alone else pairs[pairs.object >= 0]
    pairs = replace(pairs, labels=pairs.allowed & (random.random(pairs.allowed.shape) < 0.2))
    return Example(
        Sample(
            (640, 480),
            instances,
            {"main": ImageFeatures.from_records(*records)} if channels else {},
        ),
        pairs,
    )


def coarse_boxes(random, count):
    """On a grid so coarse that overlaps of exactly 0.5, and ties between them, are common."""
    corner = 10.0 * random.integers(0, 2, (count, 2))
    return np.concatenate([corner, corner + 10 * random.integers(1, 3, (count, 2))], 1)


def _images(count, folder):
    return Images.listed(
        "test", [f"{n}.jpg" for n in range(count)], ImageFolder(folder), numbers=range(1, count + 1)
    )


def pair_split(random, folder, images=4, pairs=12):
    action, category = np.array(SMALL.combinations)[
        random.integers(len(SMALL.combinations), size=pairs)
    ].T
    boxes = coarse_boxes(random, pairs), coarse_boxes(random, pairs)
    labels = link_pairs(
        random.integers(images, size=pairs), action, category, *boxes, SMALL.objects.index("person")
    )
    present = random.random((images, len(SMALL.objects))) < 0.7
    return Split("test", CUSTOM, SMALL, _images(images, folder), *labels, present=present)


def role_split(random, folder, images=4, instances=14):
    image, category = (
        np.sort(random.integers(images, size=instances)),
        random.integers(2, size=instances),
    )
    labelled = (category == 0) & (random.random(instances) < 0.8)
    boxed = LabelledInstances(
        image, coarse_boxes(random, instances), category, labelled, np.zeros(instances, bool)
    )
    vocabulary, links = vcoco_vocabulary(), []
    for human in np.flatnonzero(labelled):
        for action in np.flatnonzero(random.random(5) < 0.6):
            target = random.choice([-1, *np.flatnonzero(image == image[human])])
            links.append((image[human], action, human, -1 if vocabulary.agent[action] else target))
    triplets = LabelledTriplets(*np.array(links, int).reshape(-1, 4).T)
    return Split("test", VCOCO, vocabulary, _images(images, folder), boxed, triplets)


def random_detections(random, split, count=60):
    """Few distinct scores, so that there are ties."""
    if split.vocabulary.by_object:
        classes = np.array(split.vocabulary.combinations)[:6]
        action, category = classes[random.integers(len(classes), size=count)].T
    else:
        action = random.integers(6, size=count)
        category = np.where(split.vocabulary.agent[action] | (random.random(count) < 0.3), -1, 1)
    objects = np.where(category[:, None] < 0, np.nan, coarse_boxes(random, count))
    scores = random.integers(1, 6, count) / 5
    return ScoredTriplets(
        random.integers(len(split), size=count),
        action,
        category,
        scores,
        coarse_boxes(random, count),
        objects,
    )


def losses_by_phase(head, batch):
    """The head's losses in each phase of its training."""
    for phase in head.curriculum(None).phases():
        head.phase = phase.name
        yield head.losses(batch)


def as_text_batch(random, examples, width, vocabulary=SMALL):
    """The examples as a training batch of the text head, with random phrases and two close-ups each."""

    def embed(phrases):
        seeds = (zlib.crc32(phrase.encode()) for phrase in phrases)
        return np.stack([np.random.default_rng(seed).normal(size=width) for seed in seeds])

    def with_close_ups(example):
        own = np.random.default_rng(len(example.pairs))
        windows = np.array([[0, 0, 400, 300], [100, 50, 500, 480]], np.float32)
        close_ups = CloseUps(windows, own.normal(size=(2, width)) / width**0.5)
        return replace(example, sample=replace(example.sample, close_ups=close_ups))

    declared = vocabulary.declared
    phrases = EmbeddedVocabulary.of(embed, vocabulary, declared)
    batch = collate([with_close_ups(example) for example in examples])
    supervision = Supervision(vocabulary, declared, np.zeros_like(declared), phrases)
    return replace(batch, phrases=supervision.phrases_for(batch, random, augment=True))
