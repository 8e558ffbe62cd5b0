"""The machines and processes that a run may use."""

from dataclasses import dataclass
from pathlib import Path

from hoipipe.errors import HoipipeError


@dataclass(frozen=True)
class Resources:
    """Where and how work runs. None of it is part of a key."""

    workers: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    slurm: Path | None = None
    shard_size: int | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self.slurm:
            raise HoipipeError("give either --scheduler or --slurm, not both")
