"""What a feature set's nodes are called in the graph, and so in a reader."""

from typing import NamedTuple, Self

from hoipipe.settings.head_settings import MAIN_FEATURES

CLOSE_UPS = "close_ups"


class FeatureNames(NamedTuple):
    """The names of one feature set's nodes. The fields are their kinds."""

    maps: str
    crops: str
    part_crops: str

    @classmethod
    def of(cls, feature_set: str) -> Self:
        """`maps` for the main feature set, and `maps:second` for one called `second`."""
        ending = "" if feature_set == MAIN_FEATURES else f":{feature_set}"
        return cls(*(kind + ending for kind in cls._fields))
