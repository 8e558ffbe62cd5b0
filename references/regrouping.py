"""The regrouping methods, one row at a time."""

import numpy as np

from hoipipe.models.regrouping import ScoredCandidates


def greedy(rows, scores, exclusive, min_score):
    """With no exclusive class, this is max-object selection."""
    kept, assigned, locked = np.zeros(len(scores)), set(), set()
    for row in sorted(range(len(scores)), key=lambda row: -scores[row]):
        label, human, target = rows.label[row], rows.human[row], rows.object[row]
        if (label, human) in assigned or (label, target) in locked:
            continue
        kept[row] = scores[row]
        assigned.add((label, human))
        if exclusive[label] and target >= 0 and scores[row] > min_score:
            locked.add((label, target))
    return kept


def soft(rows, scores, prior, for_object, for_person):
    sides = (
        (rows.object, for_object * prior.object_share),
        (rows.human, for_person * prior.person_share),
    )
    final = scores.copy()
    for side, powers in sides:
        for row in np.flatnonzero(side >= 0):
            claims = scores[(side == side[row]) & (rows.label == rows.label[row])].sum()
            final[row] *= (scores[row] / claims) ** powers[rows.label[row]]
    return final


def random_candidates(random, vocabulary, images, people=4, objects=6):
    """Every admitted (person, object or none, action) of some random images."""
    table, parts, first_person, first_object = vocabulary.class_table, [], 0, 0
    for _ in range(images):
        count = random.integers(1, people + 1)
        categories = np.append(
            random.integers(len(vocabulary.objects), size=random.integers(objects + 1)), -1
        )
        human, target, action = np.nonzero(
            np.broadcast_to(table[categories] >= 0, (count, *table[categories].shape))
        )
        label, ones = table[categories[target], action], np.ones(len(human))
        target = np.where(categories[target] < 0, -1, target + first_object)
        parts.append(
            ScoredCandidates(human + first_person, target, action, label, ones, ones, ones, ones)
        )
        first_person, first_object = first_person + count, first_object + len(categories) - 1
    return ScoredCandidates.concatenate(parts)
