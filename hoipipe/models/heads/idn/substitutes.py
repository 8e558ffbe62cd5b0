"""Pools for IDN's inter-pair transformation: like people and like objects from other images."""

from collections import defaultdict

import numpy as np

from hoipipe.data.boxes import area
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.inputs import Corpus
from hoipipe.models.heads.labelling import match_instances

Instance = tuple[int, int]  # an image's position, and an instance's id in it
NOSE, HIPS = 0, [11, 12]
DISTANCES_AT_ONCE = 250_000


def align(poses: np.ndarray) -> np.ndarray:
    """(N, 17, 2), with the pelvis at 0 and the nose 1 from it. NaN where a joint is of no use."""
    points = np.where(poses[..., 2:] > 0, poses[..., :2], np.nan)
    points = points - points[:, HIPS].mean(1, keepdims=True)
    length = np.linalg.norm(points[:, NOSE], axis=1)
    return points / np.where(length > 0, length, np.nan)[:, None, None]


def pose_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The mean distance over the joints that both aligned poses have."""
    a, b = (poses[..., 0] + 1j * poses[..., 1] for poses in (some, others))
    shared = (~np.isnan(a)).astype(np.float32) @ (~np.isnan(b)).T.astype(np.float32)
    return np.fmax(np.abs(a[:, None] - b), 0).sum(2) / shared


def similar_people(
    poses: np.ndarray, images: np.ndarray, groups: list[list[int]], count: int
) -> list[list[int]]:
    """For each person, the nearest poses in other images among those that share one of `groups`."""
    aligned = align(poses)
    found: list[dict[int, float]] = [{} for _ in poses]
    for group in groups:
        members = np.array(group)[~np.isnan(aligned[group, NOSE, 0])]
        for rows in np.array_split(members, len(members) ** 2 // DISTANCES_AT_ONCE + 1):
            distances = pose_distances(aligned[rows], aligned[members])
            distances[images[rows, None] == images[members]] = np.inf
            for row, these in zip(rows, distances, strict=True):
                nearest = np.argsort(these, kind="stable")[:count]
                found[row] |= {int(members[n]): these[n] for n in nearest if these[n] < np.inf}
    return [sorted(near, key=lambda other: (near[other], other))[:count] for near in found]


def similar_objects(
    categories: np.ndarray, ratios: np.ndarray, images: np.ndarray, count: int
) -> list[list[int]]:
    """For each object, those of its category in other images whose log area ratio is nearest."""
    found: list[list[int]] = [[] for _ in categories]
    reach = count + int(np.bincount(images).max(initial=0))
    for category in np.unique(categories):
        members = np.flatnonzero(categories == category)
        members = members[np.argsort(ratios[members], kind="stable")]
        for place, row in enumerate(members):
            near = members[max(place - reach, 0) : place + reach + 1]
            near = near[images[near] != images[row]]
            found[row] = near[
                np.argsort(np.abs(ratios[near] - ratios[row]), kind="stable")[:count]
            ].tolist()
    return found


def build_pools(
    corpus: Corpus, vocabulary: Vocabulary, count: int
) -> dict[Instance, list[Instance]]:
    """Substitutes for the instances of positive pairs. A person who is an object is one as a person."""
    people: list[Instance] = []
    things: list[Instance] = []
    poses, facts, groups = [], [], defaultdict(list)
    for image in range(len(corpus)):
        instances, truth = corpus.sample(image, features=False).instances, corpus.truth(image)
        as_human, as_object = match_instances(instances, truth, vocabulary)
        real = vocabulary.interactive[truth.action]
        classes = vocabulary.class_table[truth.category, truth.action]
        for row in (
            np.flatnonzero((as_human & real).any(1)) if instances.keypoints is not None else ()
        ):
            assert instances.keypoints is not None
            for number in set(classes[as_human[row] & real].tolist()):
                groups[number].append(len(people))
            people.append((image, int(instances.id[row])))
            poses.append(instances.keypoints[row])
        for row in np.flatnonzero((as_object[:-1] & real).any(1) & ~instances.person):
            partner = truth.human_box[(as_object[row] & real).argmax()]
            things.append((image, int(instances.id[row])))
            facts.append(
                (
                    instances.category[row],
                    np.log((area(instances.box[row]) + 1) / (area(partner) + 1)),
                )
            )
    pools: dict[Instance, list[Instance]] = {}
    if people:
        near = similar_people(np.stack(poses), np.array(people)[:, 0], list(groups.values()), count)
        pools |= {
            person: [people[n] for n in rows] for person, rows in zip(people, near, strict=True)
        }
    if things:
        categories, ratios = np.array(facts).T
        near = similar_objects(categories, ratios, np.array(things)[:, 0], count)
        pools |= {
            thing: [things[n] for n in rows] for thing, rows in zip(things, near, strict=True)
        }
    return pools
