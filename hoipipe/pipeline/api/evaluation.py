"""`hoipipe.evaluate`."""

from collections.abc import Mapping
from typing import Any

from hoipipe.errors import HoipipeError
from hoipipe.pipeline.api.arguments import PathLike
from hoipipe.pipeline.api.experiment import Experiment


def evaluate(
    predictions: object,
    dataset: str | type = "demo",
    root: PathLike | None = None,
    split: str = "test",
    *,
    train_split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    cache: PathLike = "cache",
) -> dict[str, Any]:
    """The official scores of a prediction table, as `evaluate --json` prints them. It needs no torch.

    `predictions` is a path, an Arrow table, a DataFrame, a dict of columns or a list of dicts. The labels
    are parsed once, and again when their files change. Only `split="holdout"` uses the `cache`.
    """
    if predictions is None:
        raise HoipipeError("predictions must be a path or a table, not None")
    experiment = Experiment(
        dataset, root, settings=settings, cache=cache, train_split=train_split, split=split
    )
    return experiment.evaluate(predictions)
