"""Pools for IDN's inter-pair transformation: similar people and similar objects from other images."""

from collections import defaultdict

import numpy as np

from hoipipe.data.boxes import area
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.inputs import Corpus, match_instances

# An image's position in the corpus, and an instance's id in that image.
InstanceKey = tuple[int, int]
Pools = dict[InstanceKey, list[InstanceKey]]  # each instance's substitutes, the most similar first
NOSE = 0
HIPS = [11, 12]
DISTANCES_AT_ONCE = 250_000


def align_poses(poses: np.ndarray) -> np.ndarray:
    """Turn poses (N, 17, 3) into points (N, 17, 2) with the pelvis at 0 and the nose at distance 1.

    An unseen keypoint is NaN, and so is all of a pose that cannot be aligned.
    """
    points = np.where(poses[..., 2:] > 0, poses[..., :2], np.nan)
    points = points - points[:, HIPS].mean(1, keepdims=True)
    length = np.linalg.norm(points[:, NOSE], axis=1)
    return points / np.where(length > 0, length, np.nan)[:, None, None]


def pose_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the distances (M, N) between aligned poses (M, 17, 2) and (N, 17, 2).

    Each is the mean over the keypoints that both poses have.
    """
    # As complex numbers, the distance of two points is the absolute value of their difference.
    some = some[..., 0] + 1j * some[..., 1]
    others = others[..., 0] + 1j * others[..., 1]
    in_both = (~np.isnan(some)).astype(np.float32) @ (~np.isnan(others)).T.astype(np.float32)
    total = np.fmax(np.abs(some[:, None] - others), 0).sum(2)  # `fmax` turns NaN into 0
    return total / in_both


def similar_people(
    poses: np.ndarray, images: np.ndarray, groups: list[list[int]], count: int
) -> list[list[int]]:
    """Return, for each of N people, the rows of up to `count` in other images with the nearest poses.

    `poses` is (N, 17, 3) and `images` (N,). Only people who share one of `groups` are compared.
    """
    aligned = align_poses(poses)
    neighbours: list[dict[int, float]] = [{} for _ in poses]  # per person: distances, by row
    for group in groups:
        usable = ~np.isnan(aligned[group, NOSE, 0])
        members = np.array(group)[usable]
        blocks = len(members) ** 2 // DISTANCES_AT_ONCE + 1
        for rows in np.array_split(members, blocks):
            distances = pose_distances(aligned[rows], aligned[members])
            distances[images[rows, None] == images[members]] = np.inf
            for row, to_members in zip(rows, distances, strict=True):
                for column in np.argsort(to_members, kind="stable")[:count]:
                    if to_members[column] < np.inf:
                        neighbours[row][int(members[column])] = to_members[column]
    return [sorted(near, key=lambda row: (near[row], row))[:count] for near in neighbours]


def similar_objects(
    categories: np.ndarray, ratios: np.ndarray, images: np.ndarray, count: int
) -> list[list[int]]:
    """Return, for each of N objects, the rows of up to `count` of its category in other images.

    The nearest in `ratios`, the log of an object's area over its person's, come first. Arrays are (N,).
    """
    neighbours: list[list[int]] = [[] for _ in categories]
    # Look this far each way in the sorted ratios: enough even if a whole image must be passed over.
    reach = count + int(np.bincount(images).max(initial=0))
    for category in np.unique(categories):
        members = np.flatnonzero(categories == category)
        members = members[np.argsort(ratios[members], kind="stable")]
        for rank, row in enumerate(members):
            near = members[max(rank - reach, 0) : rank + reach + 1]
            near = near[images[near] != images[row]]
            differences = np.abs(ratios[near] - ratios[row])
            neighbours[row] = near[np.argsort(differences, kind="stable")[:count]].tolist()
    return neighbours


def _pools(keys: list[InstanceKey], neighbours: list[list[int]]) -> Pools:
    """Translate each instance's neighbours from rows of `keys` to keys."""
    return {key: [keys[row] for row in rows] for key, rows in zip(keys, neighbours, strict=True)}


def build_pools(corpus: Corpus, vocabulary: Vocabulary, count: int) -> Pools:
    """Find up to `count` substitutes for each instance of an interacting pair.

    A person's substitutes share an HOI class and have a similar pose. An object's have its category, and
    a similar size relative to their person. A person who is a pair's object is only treated as a person.
    """
    people: list[InstanceKey] = []
    poses = []
    people_by_class = defaultdict(list)
    objects: list[InstanceKey] = []
    categories = []
    area_ratios = []
    for image in range(len(corpus)):
        instances = corpus.sample(image, features=False).instances
        truth = corpus.truth(image)
        as_human, as_object = match_instances(instances, truth, vocabulary)
        interactive = vocabulary.interactive[truth.action]
        as_human = as_human & interactive
        as_object = as_object[:-1] & interactive  # without the row of "no object"
        classes = vocabulary.class_table[truth.category, truth.action]
        if instances.keypoints is not None:
            for row in np.flatnonzero(as_human.any(1)):
                for hoi_class in set(classes[as_human[row]].tolist()):
                    people_by_class[hoi_class].append(len(people))
                people.append((image, int(instances.id[row])))
                poses.append(instances.keypoints[row])
        for row in np.flatnonzero(as_object.any(1) & ~instances.person):
            human_box = truth.human_box[as_object[row].argmax()]
            objects.append((image, int(instances.id[row])))
            categories.append(instances.category[row])
            area_ratios.append(np.log((area(instances.box[row]) + 1) / (area(human_box) + 1)))

    pools: Pools = {}
    if people:
        images = np.array(people)[:, 0]
        groups = list(people_by_class.values())
        pools |= _pools(people, similar_people(np.stack(poses), images, groups, count))
    if objects:
        images = np.array(objects)[:, 0]
        ratios = np.array(area_ratios, np.float64)
        pools |= _pools(objects, similar_objects(np.array(categories), ratios, images, count))
    return pools
