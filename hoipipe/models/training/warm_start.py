"""Starting a head from another model's weights."""

from collections import defaultdict

import numpy as np
import torch

from hoipipe.models.heads.base import Head


def load_fitting(head: Head, tensors: dict[str, np.ndarray], same_vocabulary: bool) -> list[str]:
    """Load each sub-module whose tensors are all there in the right shapes. Returns their names."""
    modules = defaultdict[str, dict[str, torch.Tensor]](dict)
    for name, values in head.state_dict().items():
        if values.numel() and name != "admitted":
            modules[name.partition(".")[0]][name] = values
    loaded = []
    for module, own in modules.items():
        fits = all(
            name in tensors and tensors[name].shape == values.shape for name, values in own.items()
        )
        if fits and (same_vocabulary or module not in head.by_vocabulary):
            head.load_state_dict({name: torch.tensor(tensors[name]) for name in own}, strict=False)
            loaded.append(module)
    return loaded
