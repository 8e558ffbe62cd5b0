"""A plain torch model, trained in a loop of its own on hoipipe's cached features.

python examples/own_loop.py
"""

import pyarrow as pa
import torch
from torch import nn
from torch.utils.data import DataLoader

import hoipipe

EPOCHS = 12


def pair_inputs(samples, batch):
    """A row per pair: how its boxes lie, and how its person and its object look."""
    looks = samples.features(batch).pooled()
    return torch.cat([hoipipe.pair_features(batch), looks[batch.human], looks[batch.target]], 1)


@torch.no_grad()
def role_map(model, samples, split):
    tables = []
    for batch in DataLoader(samples, batch_size=32, collate_fn=samples.collate):
        detection = batch.score[batch.human] * batch.score[batch.target]
        scores = model(pair_inputs(samples, batch)).sigmoid() * detection[:, None]
        tables.append(samples.table(batch, scores))
    scores = hoipipe.evaluate(pa.concat_tables(tables), dataset="demo", split=split)
    return scores["summary"]["role_s1_24"]


def main():
    torch.manual_seed(0)
    run = hoipipe.Experiment(dataset="demo")
    train, holdout, test = (run.samples(split) for split in ("train", "holdout", "test"))
    model = nn.Sequential(
        nn.Linear(hoipipe.PAIR_FEATURES + 2 * train.inputs.channels, 128),
        nn.ReLU(),
        nn.Linear(128, len(train.vocabulary.actions)),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(1, EPOCHS + 1):
        for batch in DataLoader(train, batch_size=8, shuffle=True, collate_fn=train.collate):
            logits = model(pair_inputs(train, batch))[batch.allowed]
            labels = batch.labels[batch.allowed].float()
            loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: held-out role mAP {role_map(model, holdout, 'holdout'):.1f}")
    print(f"test role mAP {role_map(model, test, 'test'):.1f}")


if __name__ == "__main__":
    main()
