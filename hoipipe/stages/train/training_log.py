"""The log of a model's epochs during training: as JSON Lines, and for TensorBoard if it is installed."""

import json
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hoipipe.cache.artifact import Artifact
from hoipipe.data.files import write_whole, writing
from hoipipe.stages.model_card import Epoch

FOLDER = "logs"


def log_path(model: Artifact) -> Path:
    """Return the file to which the training of this model logs its epochs."""
    return model.cache / FOLDER / f"{model.settings['train.head']}-{model.key}" / "epochs.jsonl"


def log_entries(history: Sequence[Epoch]) -> list[dict[str, Any]]:
    """Return the epochs as dicts, under the field names that users see."""
    return [
        {
            "epoch": number,
            "phase": epoch.phase,
            "step": epoch.step,
            "loss": epoch.loss,
            "losses": epoch.terms,
            "held_out_loss": epoch.held_out,
            "held_out_map": epoch.held_out_map,
        }
        for number, epoch in enumerate(history, 1)
    ]


class TrainingLog:
    """The epoch log at `path`. It starts empty, so that a resumed training lists no epoch twice."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written = 0
        self._board = None
        write_whole(path, "")
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            with writing(path.parent):
                for earlier in path.parent.glob("events.out.tfevents.*"):
                    earlier.unlink()
                self._board = SummaryWriter(path.parent)

    def _draw(self, entry: dict[str, Any]) -> None:
        assert self._board
        scalars = {name: entry[name] for name in ("loss", "held_out_loss", "held_out_map")}
        scalars |= {f"losses/{name}": value for name, value in entry["losses"].items()}
        for name, value in scalars.items():
            if value is not None:
                self._board.add_scalar(name, value, entry["step"])
        self._board.flush()

    def update(self, history: Sequence[dict[str, Any]]) -> None:
        """Append the epochs of `history` that have not been written yet."""
        entries = log_entries([Epoch(**epoch) for epoch in history])[self._written :]
        with writing(self.path.parent), self.path.open("a", encoding="utf-8") as file:
            for entry in entries:
                file.write(json.dumps(entry) + "\n")
                if self._board:
                    self._draw(entry)
        self._written = len(history)

    def close(self) -> None:
        """End TensorBoard's thread."""
        if self._board:
            self._board.close()
