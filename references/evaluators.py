"""Both official protocols, one detection at a time."""

import math

import numpy as np

MATLAB_POINTS = [0, 0.1, 0.2, 0.30000000000000004, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]


def overlap(a, b):
    """Of continuous boxes, by way of the inclusive ones that the official scripts use."""
    a, b = ([box[0], box[1], box[2] - 1, box[3] - 1] for box in (a, b))
    width = min(a[2], b[2]) - max(a[0], b[0]) + 1
    height = min(a[3], b[3]) - max(a[1], b[1]) + 1
    if not (width > 0 and height > 0) or math.isnan(a[0]) or math.isnan(b[0]):
        return 0
    areas = [(box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b)]
    return width * height / (sum(areas) - width * height)


def ranked(detections, rows):
    return sorted(rows, key=lambda row: (-detections.score[row], detections.image[row], row))


def curve(hits, positives):
    return [
        (sum(hits[: n + 1]) / positives, sum(hits[: n + 1]) / (n + 1)) for n in range(len(hits))
    ]


def eleven_points(hits, positives):
    points = curve(hits, positives)
    return 100 * np.mean([max([p for r, p in points if r >= t], default=0) for t in MATLAB_POINTS])


def all_points(hits, positives):
    points = curve(hits, positives)
    return 100 * sum(max(p for _, p in points[n:]) for n, hit in enumerate(hits) if hit) / positives


def hicodet(split, detections, known_object=False):
    scores, (humans, objects) = {}, split.pair_boxes
    for number, (action, category) in enumerate(split.vocabulary.combinations):
        truth, taken, hits = np.flatnonzero(split.classes == number), set(), []
        rows = np.flatnonzero((detections.action == action) & (detections.category == category))
        for row in ranked(detections, rows):
            if known_object and not split.present[detections.image[row], category]:
                continue
            best, most = None, -1
            for link in truth[split.triplets.image[truth] == detections.image[row]]:
                of_object = (
                    overlap(detections.object_box[row], objects[link]) if category >= 0 else 1
                )
                value = min(overlap(detections.human_box[row], humans[link]), of_object)
                if value > most:
                    best, most = link, value
            hits.append(most >= 0.5 and best not in taken)
            if hits[-1]:
                taken.add(best)
        if len(truth):
            scores[split.vocabulary.class_names[number]] = eleven_points(hits, len(truth))
    return scores


def vcoco(split, detections, scenario):
    """Agent classes and role classes alike, by class name."""
    scores, boxed, links = {}, split.instances, split.triplets
    for action, (_, role) in enumerate(split.vocabulary.actions):
        roles = {
            h: o
            for h, o, a in zip(links.human, links.object, links.action, strict=True)
            if a == action
        }
        covered, hits = set(), []
        for row in ranked(detections, np.flatnonzero(detections.action == action)):
            people = np.flatnonzero(
                (boxed.image == detections.image[row]) & (boxed.category == split.person)
            )
            overlaps = [overlap(detections.human_box[row], boxed.box[person]) for person in people]
            person = people[np.argmax(overlaps)] if overlaps else None
            if person is not None and not boxed.labelled[person]:
                continue
            hit = person in roles and max(overlaps) >= 0.5 and person not in covered
            if hit and role != "agent":
                if roles[person] >= 0:
                    hit = overlap(detections.object_box[row], boxed.box[roles[person]]) >= 0.5
                elif scenario == 1:
                    hit = np.isnan(detections.object_box[row]).all()
            hits.append(bool(hit))
            if hit:
                covered.add(person)
        if roles:
            scores[split.vocabulary.class_names[action]] = all_points(hits, len(roles))
    return scores
