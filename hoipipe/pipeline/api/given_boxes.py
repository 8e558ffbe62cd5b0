"""Boxes from the caller's own detector."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hoipipe.data.arrays import object_array, take_or
from hoipipe.data.checks.units import check_image_boxes
from hoipipe.data.vocabulary import Vocabulary, normalise_name
from hoipipe.errors import HoipipeError, listing, suggest
from hoipipe.models.perception.interfaces import DetectedBoxes, Detector, InputImage

FORMS = (
    "a list of (box, category, score), a list of dicts with those keys, or a hoipipe.DetectedBoxes; "
    "a box is x1, y1, x2, y2 in pixels, and a category a name"
)
UNSCORED_KEYS = ("box", "category", "id")  # all that an entry with no score may have


class NoDetector(Detector):
    """Stands for `detect.boxes=none`, under which each call brings its boxes."""

    def detect(self, images: Sequence[InputImage]) -> list[DetectedBoxes]:
        """Refuses."""
        raise HoipipeError("this Predictor has detect.boxes=none, so each call needs boxes=")


def _fields(item: Any) -> tuple[Any, Any, Any]:
    """One entry's box, category and score, which is 1 if it has none."""
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, Mapping) and {"box", "category"} <= item.keys():
        unknown = [repr(key) for key in item if key not in UNSCORED_KEYS]
        if unknown and "score" not in item:
            raise HoipipeError(
                f"boxes: one has {listing(unknown)} and no 'score', so it would count as certain. "
                "Give its confidence as 'score'."
            )
        return item["box"], item["category"], item.get("score", 1)
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        return item[0], item[1], item[2] if len(item) == 3 else 1
    raise HoipipeError(f"boxes must be {FORMS}. One of them is {item!r:.80}")


def _listed(box: Any) -> Any:
    return box.tolist() if hasattr(box, "tolist") else box


def read_given_boxes(
    given: Any, size: tuple[int, int], vocabulary: Vocabulary, drop_unknown: bool
) -> DetectedBoxes:
    """The caller's boxes in an image of this size, checked, and under the model's names."""
    if isinstance(given, DetectedBoxes):
        boxes = DetectedBoxes.of(given.box, given.score, given.category)
    elif isinstance(given, list | tuple):
        entries = [_fields(item) for item in given]
        boxes = DetectedBoxes.of(
            box=[_listed(box) for box, _, _ in entries],
            score=[_listed(score) for _, _, score in entries],
            category=[category for _, category, _ in entries],
        )
    else:
        raise HoipipeError(f"boxes must be {FORMS}. They are a {type(given).__name__}")
    check_image_boxes("boxes", boxes.box, boxes.score, size)
    rows = vocabulary.object_positions(boxes.category)
    if (rows < 0).any() and not drop_unknown:
        name = boxes.category[rows.argmin()]
        raise HoipipeError(
            f"boxes: the model knows no {name!r}; {suggest(name, vocabulary.objects)} "
            "With the setting detect.unknown_objects=miss, such boxes are left out."
        )
    names = object_array([normalise_name(name) for name in vocabulary.objects])
    return replace(boxes, category=take_or(names, rows, absent=""))
