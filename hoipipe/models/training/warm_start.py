"""Starting a head from another model's weights."""

from collections import defaultdict

import numpy as np
import torch

from hoipipe.models.heads.head import Head


def load_fitting(
    head: Head,
    tensors: dict[str, np.ndarray],
    same_vocabulary: bool,
    same_backbone: bool = True,
    same_more_backbones: bool = True,
) -> list[str]:
    """Load each of the head's sub-modules whose weights `tensors` all has, in the right shapes.

    Returns their names. A sub-module that depends on the vocabulary or on a backbone is loaded only if
    that is the same: another's rows or channels mean other things, whatever their number.
    """
    unfit = set() if same_vocabulary else set(head.by_vocabulary)
    if head.inputs.channels and not same_backbone:
        unfit |= {"appearance", *head.by_backbone}
    if not same_more_backbones:
        unfit |= {"more_appearance", *head.by_more_backbones}
    shapes_by_module: dict[str, dict[str, torch.Size]] = defaultdict(dict)
    for name, values in head.state_dict().items():
        if values.numel() and name != "admitted":
            module, _, _ = name.partition(".")
            shapes_by_module[module][name] = values.shape
    loaded = []
    for module, shapes in shapes_by_module.items():
        fits = all(name in tensors and tensors[name].shape == shapes[name] for name in shapes)
        if fits and module not in unfit:
            weights = {name: torch.tensor(tensors[name]) for name in shapes}
            head.load_state_dict(weights, strict=False)
            loaded.append(module)
    return loaded
