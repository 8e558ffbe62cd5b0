"""A head of your own, trained on cached features.

hoipipe evaluate --set train.head=examples/own_head.py:MyHead --set head.width=256
"""

import torch
from torch import nn

import hoipipe


class MyHead(hoipipe.Head):
    """Scores a pair from its two boxes, its object's category, and how both look."""

    class Settings(hoipipe.HeadSettings):
        width: int = hoipipe.setting(128, "size of the hidden layers", low=1)

    def __init__(self, settings, vocabulary, inputs):
        super().__init__(settings, vocabulary, inputs)
        width = settings.width
        self.categories = nn.Embedding(len(vocabulary.objects) + 1, width)  # and "no object"
        self.boxes = nn.Linear(hoipipe.PAIR_FEATURES, width)
        self.looks = nn.Linear(2 * inputs.channels, width) if inputs.channels else None
        self.actions = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, len(vocabulary.actions))
        )

    def forward(self, batch):
        """The logits of each pair's actions: (pairs, actions)."""
        hidden = self.boxes(hoipipe.pair_features(batch))
        hidden = hidden + 0.3 * self.categories(self.object_categories(batch))
        if self.looks:
            looks = self.features(batch).pooled()  # (instances, channels)
            hidden = hidden + self.looks(torch.cat([looks[batch.human], looks[batch.target]], 1))
        return self.actions(hidden)


if __name__ == "__main__":
    run = hoipipe.Experiment(dataset="demo", settings={"train.head": MyHead, "head.width": 256})
    print(run.evaluate()["summary"])
