"""`hoipipe.Triplet`: one interaction by name, as users get it."""

from typing import Any, NamedTuple, Self

Box = tuple[float, float, float, float]


class _TripletFields(NamedTuple):
    image: str
    verb: str
    role: str
    object: str | None
    score: float
    human_box: Box
    object_box: Box | None


class Triplet(_TripletFields):
    """One interaction in one photograph. It unpacks and compares as a tuple of its seven fields.

    Boxes are x1, y1, x2, y2 in pixels of the upright image. Not every action has an object. The further
    columns of `predict`'s table are attributes, which `_asdict` and `_replace` keep.
    """

    person: int = 0  # from 1, in a triplet that a model has found
    object_number: int | None = None  # if the object is a person, that person's number
    frame: int | None = None
    time: float | None = None  # in seconds
    model_learned_image: bool = False  # if so, `evaluate` refuses to score it

    def __new__(cls, *fields: Any, **named: Any) -> Self:
        """Make a triplet, taking the attributes by name too, as `_asdict` gives them."""
        attributes = {name: named.pop(name) for name in ATTRIBUTES if name in named}
        triplet = super().__new__(cls, *fields, **named)
        vars(triplet).update(attributes)
        return triplet

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | {name: getattr(self, name) for name in ATTRIBUTES}

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**(self._asdict() | changes))

    __replace__ = _replace  # for `copy.replace`


ATTRIBUTES = tuple(Triplet.__annotations__)
