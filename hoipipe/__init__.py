"""Find (person, action, object) triplets in photographs."""

from typing import TYPE_CHECKING, Any

from hoipipe.errors import HoipipeError

if TYPE_CHECKING:
    from hoipipe.pipeline.api import Triplet, predict

__version__ = "0.1.0"
__all__ = ["HoipipeError", "Triplet", "predict"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'hoipipe' has no attribute {name!r}")
    from hoipipe.pipeline import api

    return getattr(api, name)
