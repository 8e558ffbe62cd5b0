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
    """Load each sub-module whose tensors are all there in the right shapes. Returns their names.

    Another vocabulary's rows, and another backbone's channels, mean other things whatever their number.
    """
    unfit = set() if same_vocabulary else set(head.by_vocabulary)
    if head.inputs.channels and not same_backbone:
        unfit |= {"appearance", *head.by_backbone}
    if not same_more_backbones:
        unfit |= {"more_appearance", *head.by_more_backbones}
    modules = defaultdict[str, dict[str, torch.Tensor]](dict)
    for name, values in head.state_dict().items():
        if values.numel() and name != "admitted":
            modules[name.partition(".")[0]][name] = values
    loaded = []
    for module, own in modules.items():
        fits = all(
            name in tensors and tensors[name].shape == values.shape for name, values in own.items()
        )
        if fits and module not in unfit:
            head.load_state_dict({name: torch.tensor(tensors[name]) for name in own}, strict=False)
            loaded.append(module)
    return loaded
