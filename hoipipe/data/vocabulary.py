"""The vocabulary of a dataset or a model: its actions, object categories and classes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from hoipipe.data.arrays import positions

PERSON = "person"
ROLES = ("obj", "instr", "agent")
NO_INTERACTION = "no_interaction"
SYNONYMS = {  # PASCAL VOC's names for COCO's objects, which RT-DETR's and D-FINE's checkpoints use
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def normalise_name(name: str) -> str:
    """Normalise a name for comparison, so that `Dining_Table` equals `dining table`."""
    return " ".join(name.replace("_", " ").casefold().split())


def common_name(name: str) -> str:
    """Normalise an object's name, and replace a synonym by COCO's name for it."""
    return SYNONYMS.get(normalise_name(name), normalise_name(name))


def join_objects(names: Iterable[str], known: Sequence[str]) -> np.ndarray:
    """Return the position in `known` of each object name, or else of its synonym, or else -1."""
    index = {common_name(name): position for position, name in enumerate(known)}
    index |= {normalise_name(name): position for position, name in enumerate(known)}
    rows = [index.get(normalise_name(name), index.get(common_name(name), -1)) for name in names]
    return np.array(rows, np.int64)


@dataclass(frozen=True)
class Vocabulary:
    """Actions, object categories, and the combinations of them that exist.

    An action is a (verb, role). Each of `combinations` is an (action, object) by position,
    where object -1 is "no object". With `by_object`, as in HICO-DET, every combination is a
    class of its own; without, as in V-COCO, a class is an action.
    """

    actions: tuple[tuple[str, str], ...]
    objects: tuple[str, ...]
    combinations: tuple[tuple[int, int], ...]
    by_object: bool

    @cached_property
    def object_index(self) -> dict[str, int]:
        """Each object's position in `objects`, by its normalised name, as a selection spells it."""
        return {normalise_name(name): position for position, name in enumerate(self.objects)}

    def object_positions(self, names: Iterable[str]) -> np.ndarray:
        """Return the position in `objects` of each name or its synonym, or -1."""
        return join_objects(names, self.objects)

    def with_every_combination(self) -> Self:
        """Return a copy that adds every combination of a non-agent action and an object."""
        verbs = np.flatnonzero(~self.agent).tolist()
        every = {*self.combinations, *product(verbs, range(len(self.objects)))}
        return replace(self, combinations=tuple(sorted(every)))

    def action_positions(self, actions: Iterable[tuple[str, str]]) -> np.ndarray:
        """Return the position in this vocabulary's `actions` of each (verb, role), or -1."""
        known = ((normalise_name(verb), role) for verb, role in self.actions)
        return positions(((normalise_name(verb), role) for verb, role in actions), known)

    def has_same_names(self, other: "Vocabulary") -> bool:
        """Return whether both vocabularies have the same actions and objects, in the same order."""
        return (self.actions, self.objects) == (other.actions, other.objects)

    def join_actions(self, other: "Vocabulary") -> np.ndarray:
        """Return the position in this vocabulary of each of `other`'s actions, or -1.

        Roles matter only where they tell a verb's actions apart: "ride" matches V-COCO's `ride-instr`.
        """
        joined = self.action_positions(other.actions)
        taken = set(joined.tolist())
        for verb, rows in other._principal_actions.items():
            theirs = [row for row in rows if joined[row] < 0]
            ours = [row for row in self._principal_actions.get(verb, []) if row not in taken]
            if len(theirs) == len(ours) == 1 and not other.agent[theirs[0]]:
                joined[theirs[0]] = ours[0]
        return joined

    @cached_property
    def _principal_actions(self) -> dict[str, list[int]]:
        """Each verb's actions that take an object, or its agent action if it has no others."""
        by_verb = defaultdict(list)
        for row, (verb, _) in enumerate(self.actions):
            by_verb[normalise_name(verb)].append(row)
        return {
            verb: [row for row in rows if not self.agent[row]] or rows
            for verb, rows in by_verb.items()
        }

    def same_object(self, categories: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Compare broadcast categories. Any two count as the same where a class is an action."""
        return np.asarray((categories == others) | (not self.by_object))

    @property
    def triples(self) -> list[tuple[str, str, str]]:
        """Each combination by name: its verb, its role, and its object or the empty string."""
        return [
            (*self.actions[action], self.objects[category] if category >= 0 else "")
            for action, category in self.combinations
        ]

    @cached_property
    def transitive_verbs(self) -> frozenset[str]:
        """The verbs that are also scored alone, and say nothing without their object: V-COCO's "hold"."""
        if self.by_object:
            return frozenset()
        scored_alone = {verb for verb, role in self.actions if role == "agent"}
        return frozenset(verb for verb, role in self.actions if role == "obj") & scored_alone

    @cached_property
    def class_actions(self) -> np.ndarray:
        """The action of each class, (classes,)."""
        if not self.by_object:
            return np.arange(len(self.actions))
        return np.array([action for action, _ in self.combinations], np.int64)

    @cached_property
    def agent(self) -> np.ndarray:
        """A mask (actions,) of the actions that score the person alone."""
        return np.array([role == "agent" for _, role in self.actions], bool)

    @cached_property
    def agent_side(self) -> np.ndarray:
        """A mask (actions,) of the agent actions of verbs that also have a role with an object."""
        with_object = {verb for verb, role in self.actions if role != "agent"}
        return self.agent & np.array([verb in with_object for verb, _ in self.actions], bool)

    @cached_property
    def interactive(self) -> np.ndarray:
        """A mask (actions,) of the interactions: all but agent actions and `no_interaction`."""
        idle = [normalise_name(verb) == normalise_name(NO_INTERACTION) for verb, _ in self.actions]
        return ~self.agent & ~np.array(idle, bool)

    @cached_property
    def declared(self) -> np.ndarray:
        """The combinations as a mask (objects + 1, actions). The last row is "no object"."""
        mask = np.zeros((len(self.objects) + 1, len(self.actions)), bool)
        for action, category in self.combinations:
            mask[category, action] = True
        return mask

    @cached_property
    def class_table(self) -> np.ndarray:
        """The class of each object and action (objects + 1, actions), or -1 where they form none."""
        table = np.full(self.declared.shape, -1, np.int64)
        if not self.by_object:
            table[:] = np.arange(len(self.actions))
            return table
        for number, (action, category) in enumerate(self.combinations):
            table[category, action] = number
        return table

    @cached_property
    def class_names(self) -> list[str]:
        """The name of each class.

        It is like `hold-obj` where a class is an action; else like `ride bicycle` or `cut-instr knife`.
        """
        if not self.by_object:
            return [f"{verb}-{role}" for verb, role in self.actions]
        verbs = [verb if role == "obj" else f"{verb}-{role}" for verb, role in self.actions]
        return [
            verbs[action] if category < 0 else f"{verbs[action]} {self.objects[category]}"
            for action, category in self.combinations
        ]
