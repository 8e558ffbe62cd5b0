"""Starting a head from another model's weights. Actions and categories are joined by name."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.head import Head

STANDARDISERS = ("appearance", "more_appearance")


def _with_one_more(vocabulary: Vocabulary, field: str) -> Vocabulary:
    """Return the vocabulary with the last of its `actions` or `objects`, and its last class, repeated."""
    names = getattr(vocabulary, field)
    combinations = (*vocabulary.combinations, vocabulary.combinations[-1])
    longer: dict[str, Any] = {field: (*names, names[-1])}
    return replace(vocabulary, combinations=combinations, **longer)


@dataclass(frozen=True)
class Renumbering:
    """A mapping of weights from a head with the vocabulary `known` to `head`, which has another.

    No head says which of its axes count actions or categories. They are those that grow when it is built
    with one more of either.
    """

    head: Head
    known: Vocabulary
    by_name: bool  # if not, weights that have such an axis are not carried over

    def _shapes_with_one_more(self, field: str) -> dict[str, torch.Size]:
        head = self.head
        larger = type(head)(head.settings, _with_one_more(head.vocabulary, field), head.inputs)
        return {name: values.shape for name, values in larger.state_dict().items()}

    @cached_property
    def _grown(self) -> list[dict[str, torch.Size]]:
        return [self._shapes_with_one_more(field) for field in ("actions", "objects")]

    @cached_property
    def _axes(self) -> dict[tuple[int, int, int], tuple[np.ndarray, int]]:
        """Each row's place in the stored weights, and the stored axis's length, for each kind of axis.

        A kind is (length, growth per action, growth per object).
        """
        if not self.by_name:
            return {}
        ours = self.head.vocabulary
        actions = self.known.join_actions(ours)
        objects = self.known.object_positions(ours.objects)
        count = len(self.known.objects)
        return {
            (len(actions), 1, 0): (actions, len(self.known.actions)),
            (len(objects), 0, 1): (objects, count),
            (len(objects) + 1, 0, 1): (np.append(objects, count), count + 1),  # "no object" is last
        }

    def carried_over(self, name: str, initial: np.ndarray, stored: np.ndarray) -> np.ndarray | None:
        """Return `initial` with the `stored` weights wherever they mean the same; None if none fit."""
        if initial.ndim != stored.ndim or not all(name in shapes for shapes in self._grown):
            return None
        sources = []
        for axis, length in enumerate(initial.shape):
            per_action, per_object = (shapes[name][axis] - length for shapes in self._grown)
            axes = self._axes | {(length, 0, 0): (np.arange(length), length)}
            rows, stored_length = axes.get((length, per_action, per_object), (None, -1))
            if rows is None or stored.shape[axis] != stored_length:
                return None
            sources.append(rows)
        values = initial.copy()
        shared = np.ix_(*(np.flatnonzero(rows >= 0) for rows in sources))
        values[shared] = stored[np.ix_(*(rows[rows >= 0] for rows in sources))]
        return values


def _unfit_modules(head: Head, same_backbone: bool, same_more_backbones: bool) -> set[str]:
    """Return the sub-modules that read a backbone which the starting model did not have."""
    every = {name.partition(".")[0] for name in head.state_dict()}
    unfit: set[str] = set()
    if head.inputs.channels and not same_backbone:
        unfit |= every if head.by_backbone is None else {"appearance", *head.by_backbone}
    if not same_more_backbones:
        by_more = head.by_more_backbones
        unfit |= every if by_more is None else {"more_appearance", *by_more}
    return unfit


def load_matching_weights(
    head: Head,
    tensors: dict[str, np.ndarray],
    known: Vocabulary,
    same_backbone: bool = True,
    same_more_backbones: bool = True,
    by_name: bool = True,
) -> list[str]:
    """Load each of the head's sub-modules whose weights `tensors` all has, and return their names.

    `known` is the vocabulary of those weights. An action or a category that it lacks starts anew.
    """
    renumbering = (
        None if known.has_same_names(head.vocabulary) else Renumbering(head, known, by_name)
    )
    unfit = _unfit_modules(head, same_backbone, same_more_backbones)
    weights_by_module: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, initial in head.state_dict().items():
        if not initial.numel() or name in head.by_vocabulary:
            continue
        module, _, _ = name.partition(".")
        values = tensors.get(name)
        if values is not None and renumbering:
            values = renumbering.carried_over(name, initial.numpy(), values)
        if values is None or values.shape != initial.shape:
            unfit.add(module)
        else:
            weights_by_module[module][name] = torch.tensor(values)
    loaded = [module for module in weights_by_module if module not in unfit]
    for module in loaded:
        head.load_state_dict(weights_by_module[module], strict=False)
    return loaded


@torch.no_grad()
def move_towards(head: Head, start: Head, modules: Collection[str], share: float) -> None:
    """Interpolate the weights of these sub-modules towards `start`'s, by `share`, in place."""
    for (name, weights), first in zip(head.named_parameters(), start.parameters(), strict=True):
        if name.partition(".")[0] in modules:
            weights.lerp_(first.to(weights.device), share)
