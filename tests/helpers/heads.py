"""Small heads with seeded weights."""

import torch

from hoipipe.models.heads.head import build_head
from hoipipe.models.heads.inputs import InputSizes
from references.random_inputs import SMALL


def head_for(settings, channels):
    torch.manual_seed(0)
    return build_head(settings, SMALL, InputSizes(channels, channels, True, 3))


def perturbed(head, spread=0.05):
    """Ready to score, and with no layer left at zero."""
    for parameter in head.parameters():
        parameter.data += spread * torch.randn_like(parameter)
    return head.eval()
