"""The task that loads a network before any work, so that one which cannot is found at once."""

from dataclasses import dataclass
from typing import Any

from hoipipe.stages.graph.sources import NetworkSource


@dataclass
class LoadingTask:
    """Loads a network where it will run. It stays loaded there for as long as the task lives."""

    source: NetworkSource[Any]
    device: str = "cpu"
    network: Any = None

    def __call__(self) -> str:
        """Returns what the user should know of how the network runs, or the empty string."""
        self.network = self.source.open(self.device)
        return str(self.network.remark)
