"""Checks that boxes are `x1, y1, x2, y2` in pixels of their image at its full size.

A mistake of units or order affects a whole file, so each rule needs many boxes as evidence. A few odd
boxes pass, and so do inaccurate ones: only another interpretation that fits the labels well counts
against them. The helpers that return text give an error message, or "" if they find nothing wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hoipipe.data.arrays import AlignedArrays, first_rows, join, ranks_in_runs, starts
from hoipipe.data.boxes import MATCH_IOU, area, group_overlaps, iou, to_xywh
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError

PIXELS = "Give them in pixels of the upright image at its full size."
TRUST = "If they are right as they are, set labels.trusted=true."
MAX_NORMALISED = 1.5  # no coordinate of a box that is normalised to 0-1 passes this
BORDER = 0.05  # of an image's side: a box that passes the border by more crosses it
SAMPLE_IMAGES = 64  # the number of images by which a file is judged
SAMPLE_PEOPLE = 10  # labelled people of each such image
SAMPLE_BOXES = 100  # given boxes of each such image
MIN_IMAGES = 4  # needed to tell another order or unit from chance
MANY_BOXES = 8  # distinct boxes needed before their positions count as evidence
DISTINCT_SAMPLE = 512  # the most boxes that `_count_distinct` looks at
GOOD_FIT = 0.7  # the mean IoU that another order or unit must reach
CLEAR_GAIN = 0.2  # the mean IoU that it must add
SAME_SCALE = 0.04  # logarithms of scales this close are votes for one scale
# For `are_drawn_corners`
MIN_ROWS = 15
MAX_REVERSED = 1 / 3  # of the people's boxes, and of the objects'
FAR = 1.25  # times a table's largest coordinate, which stands in for the size of its images
MIN_FAR = 0.1  # the share of boxes that must reach so far, if read as x, y, width, height


@dataclass(frozen=True)
class PlacedBoxes(AlignedArrays):
    """Boxes (N, 4), each with its image's row in a split."""

    image: np.ndarray
    box: np.ndarray

    def first(self, count: int) -> "PlacedBoxes":
        """Return the first `count` distinct boxes of each image, in image order."""
        distinct = np.sort(first_rows(self.image, *self.box.T))
        rows = distinct[np.argsort(self.image[distinct], kind="stable")]
        return self[rows[ranks_in_runs(self.image[rows]) < count]]


def sample_images(rows: np.ndarray) -> np.ndarray:
    """Return up to `SAMPLE_IMAGES` of these image rows, evenly spaced."""
    count = min(len(rows), SAMPLE_IMAGES)
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def _count_distinct(box: np.ndarray) -> int:
    """Count the non-overlapping boxes in a sample. A fixed camera's frames repeat the same few."""
    box = box[:: len(box) // DISTINCT_SAMPLE + 1]
    return len(np.unique(group_overlaps(box, np.zeros(len(box)), GOOD_FIT)))


def _report_normalised(boxes: PlacedBoxes) -> str:
    """Report boxes normalised to 0-1: many images have only boxes within their first pixel."""
    far_corner = np.maximum(boxes.box[:, 2], boxes.box[:, 3])
    with_tiny_box = np.unique(boxes.image[(far_corner > 0) & (far_corner <= MAX_NORMALISED)])
    if not len(with_tiny_box):
        return ""
    all_tiny = len(np.setdiff1d(with_tiny_box, boxes.image[far_corner > MAX_NORMALISED]))
    images = len(np.unique(boxes.image))
    if 2 * all_tiny >= images or (all_tiny >= 3 and 10 * all_tiny >= images):
        return (
            f"its boxes lie within one pixel, as if given in shares of the image, 0 to 1. {PIXELS}"
        )
    return ""


def _report_percent(boxes: PlacedBoxes, sizes: np.ndarray) -> str:
    """Report boxes in percent of their image.

    The sign is many large images whose fractional boxes come close to 100 on both axes, and never pass
    it.
    """
    if not len(boxes) or boxes.box.max() > 100.5 or boxes.box[:, 2:].max(0).min() < 90:
        return ""
    many_large_images = len(np.unique(boxes.image)) >= 10 and sizes[boxes.image].max(1).min() >= 300
    if many_large_images and (boxes.box % 1 > 0).mean() > 0.5:
        return f"no box passes 100, as if they were given in percent of the image. {PIXELS}"
    return ""


def _crossing(box: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return a mask of the boxes (N, 4) that cross their image's border, if `size` (N, 2) is known."""
    crossing = (box[:, :2] < -BORDER * size) | (box[:, 2:] > (1 + BORDER) * size)
    return np.asarray((crossing[:, 0] | crossing[:, 1]) & (size[:, 0] > 0))


def _report_too_large(boxes: PlacedBoxes, sizes: np.ndarray, exact: bool) -> str:
    """Report boxes that were made for larger copies of the images.

    The sign is that most lie outside their images; or, for `exact` boxes such as labels, that many
    cross the border.
    """
    size = sizes[boxes.image]
    crossing = _crossing(boxes.box, size)
    box = boxes.box[crossing]
    known = np.count_nonzero(size[:, 0])
    centre = (box[:, :2] + box[:, 2:]) / 2
    outside = (centre > size[crossing]).any(1).sum()
    mostly_outside = outside >= 2 and outside > 0.5 * known
    many_cross = len(box) > 0.4 * known and _count_distinct(box) >= MANY_BOXES
    if not (mostly_outside or (exact and many_cross)):
        return ""
    width, height = size[crossing][0]
    return (
        f"{len(box):,} of {known:,} boxes pass the border of their image, as {box[0].round(1).tolist()} "
        f"does at {width}x{height}. They seem to be for larger copies of the images. {PIXELS}"
    )


def _report_too_small(boxes: PlacedBoxes, sizes: np.ndarray) -> str:
    """Report boxes that were made for smaller copies: all lie in their images' top left quarter."""
    boxes = boxes[sizes[boxes.image, 0] > 0]
    if (boxes.box[:, 2:] > sizes[boxes.image] / 2 + 1).any():
        return ""
    if len(np.unique(boxes.image)) < MIN_IMAGES or _count_distinct(boxes.box) < MANY_BOXES:
        return ""
    return (
        f"none of its {len(boxes):,} boxes passes the middle of its image, across or down. They seem "
        f"to be for smaller copies of the images. {PIXELS}"
    )


def check_label_boxes(split: Split, sizes: np.ndarray) -> None:
    """Raise if a split's boxes are not in its images' pixels. `sizes` (images, 2) are 0 if unknown."""
    if split.trusted:
        return
    boxes = PlacedBoxes(split.instances.image, split.instances.box)
    for name, path in split.files.items():
        in_file = boxes
        if len(split.files) > 1:
            in_file = boxes[(split.images.split == name)[boxes.image]]
        fault = (
            _report_normalised(in_file)
            or _report_percent(in_file, sizes)
            or _report_too_large(in_file, sizes, exact=True)
            or _report_too_small(in_file, sizes)
        )
        if fault:
            raise HoipipeError(f"{path}: {fault} {TRUST}")


@dataclass(frozen=True)
class _Pairing:
    """The K pairs of a labelled person and a box under test in the same image."""

    person: np.ndarray  # (K,) the person's number
    labelled: np.ndarray  # (K, 4) the person's box
    given: np.ndarray  # (K, 4)
    size: np.ndarray  # (K, 2) the image's
    images: int  # how many have such a pair; those whose first people lie alike count once

    def fit(self, boxes: np.ndarray) -> np.ndarray:
        """Return each person's best IoU, with `boxes` (K, 4) in the place of `given`."""
        first_of_person = np.flatnonzero(starts(self.person))
        return np.maximum.reduceat(iou(self.labelled, boxes), first_of_person)

    def rescaled(self, boxes: np.ndarray) -> tuple[np.ndarray, float]:
        """Divide the boxes by the factor that aligns most with a person. Return them and the factor."""
        factors = boxes[:, 2:].sum(1).clip(1e-9) / self.labelled[:, 2:].sum(1).clip(1e-9)
        fits = iou(self.labelled, boxes / factors[:, None]) >= GOOD_FIT
        votes = np.sort(np.log(factors[fits]))
        if not len(votes):
            return boxes, 1.0
        # The factor is the median of the window that holds the most votes.
        ends = votes.searchsorted(votes + 2 * SAME_SCALE)
        start = (ends - np.arange(len(votes))).argmax()
        factor = float(np.exp(np.median(votes[start : ends[start]])))
        return boxes / factor, factor

    def shifted(self) -> np.ndarray:
        """Subtract from `given` its median offset from the labelled people of the same shape."""
        offsets = np.tile(self.given[:, :2] - self.labelled[:, :2], 2)
        alike = iou(self.labelled, self.given - offsets) >= GOOD_FIT
        return self.given - np.median(offsets[alike], 0) if alike.any() else self.given


def _pairing(split: Split, boxes: PlacedBoxes, sizes: np.ndarray) -> _Pairing:
    """Pair `boxes` with the first few people of their images who take part in a triplet."""
    instances = split.instances
    acting = (instances.category == split.person) & split.paired
    chosen = acting & np.isin(instances.image, boxes.image)
    people = PlacedBoxes(instances.image[chosen], instances.box[chosen]).first(SAMPLE_PEOPLE)
    person_rows, box_rows = join(people.image, boxes.image)
    return _Pairing(
        person=person_rows,
        labelled=people.box[person_rows],
        given=boxes.box[box_rows].astype(np.float64),
        size=sizes[boxes.image[box_rows]],
        images=_count_distinct(people.first(1).box),
    )


def _other_orders(given: np.ndarray, sized: bool) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the boxes under each other order of coordinates, with its description for a message."""
    order = "x, y, width, height" if sized else "x1, y1, x2, y2"
    yield given[:, [1, 0, 3, 2]], f"with y before x. Give them as {order}."
    if sized:
        written = to_xywh(given)
        yield written, f"as x1, y1, x2, y2. Give them as {order}."
        centred = given - np.tile(written[:, 2:], 2) / 2
        yield centred, f"with x and y at their centres. Give them as {order}, from the top left."


def _other_scales(pairing: _Pairing) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the given boxes in each other unit, with its description for a message."""
    boxes, factor = pairing.rescaled(pairing.given)
    yield boxes, f"as {factor:.3g} times the labels' size. One of the two has other units. {PIXELS}"
    if not pairing.size.all():
        return
    sides = {
        "each side": np.tile(pairing.size, 2),
        "the longer side": pairing.size.max(1, keepdims=True),
        "the shorter side": pairing.size.min(1, keepdims=True),
    }
    for name, side in sides.items():
        boxes, factor = pairing.rescaled(pairing.given * side)
        yield boxes, f"as if {name} of the image were {factor:.3g} long. {PIXELS}"
        boxes, factor = pairing.rescaled(pairing.given / side)
        yield (
            boxes,
            f"against labels in which {name} of the image is {1 / factor:.3g} long. {PIXELS}",
        )


def _report_better_fit(pairing: _Pairing, sized: bool) -> str:
    """Report another order or unit that fits the labels well, and better than chance explains."""
    fit_as_given = pairing.fit(pairing.given)
    if pairing.images < MIN_IMAGES or fit_as_given.mean() > 1 - CLEAR_GAIN:
        return ""
    readings = [
        (pairing.fit(boxes), description)
        for boxes, description in _other_orders(pairing.given, sized)
    ]
    # Boxes that are all off to one side are only bad, though another scale would fit them in part.
    mean_fit_shifted = pairing.fit(pairing.shifted()).mean()
    for boxes, description in _other_scales(pairing):
        fit = pairing.fit(boxes)
        if fit.mean() > mean_fit_shifted + CLEAR_GAIN / 4:
            readings.append((fit, description))
    best_fit, description = max(readings, key=lambda reading: round(reading[0].mean(), 2))
    gains = best_fit - fit_as_given
    noise = 3 * gains.std(ddof=1) / len(gains) ** 0.5  # three standard errors
    if best_fit.mean() < GOOD_FIT or gains.mean() < max(CLEAR_GAIN, noise):
        return ""
    return (
        f"its boxes overlap the labelled people by {fit_as_given.mean():.2f}, "
        f"but by {best_fit.mean():.2f} when read {description}"
    )


def _report_corners(boxes: PlacedBoxes, sizes: np.ndarray) -> str:
    """Report boxes that should be x, y, width, height, but were written as corners.

    A true width or height is often less than its box's x or y. A second corner never is.
    """
    written = to_xywh(boxes.box)
    size = sizes[boxes.image]
    if len(boxes) < 6 or (written[:, 2:] < written[:, :2]).any() or _crossing(written, size).any():
        return ""
    if _crossing(boxes.box, size).mean() < 1 / 4:
        return ""
    return "its boxes fit their images only as x1, y1, x2, y2. Give them as x, y, width, height."


def check_given_boxes(
    source: Path | str, split: Split, boxes: PlacedBoxes, sizes: np.ndarray, sized: bool = False
) -> None:
    """Raise if detected or predicted boxes are in other units, or their coordinates in another order.

    `boxes` come from `sample_images`, best first. `sized` says they were given as x, y, width, height.
    """
    boxes = boxes[(area(boxes.box) > 0) & (boxes.box[:, 2] > 0)].first(SAMPLE_BOXES)
    if split.trusted or not len(boxes):
        return
    pairing = _pairing(split, boxes, sizes)
    fault = _report_normalised(boxes)
    if not fault and pairing.images:
        fault = _report_better_fit(pairing, sized)
    if not fault and sized:
        fault = _report_corners(boxes, sizes)
    if not fault:
        fits_labels = pairing.images and pairing.fit(pairing.given).mean() >= MATCH_IOU
        if not fits_labels:
            fault = _report_too_large(boxes, sizes, exact=False)
    if fault:
        raise HoipipeError(f"{source}: {fault} {TRUST}")


def check_image_boxes(
    source: str, box: np.ndarray, score: np.ndarray, size: tuple[int, int]
) -> None:
    """Raise if a user's detector gave impossible boxes (N, 4) or scores (N,) for one image."""
    for wrong, cause in (
        (~np.isfinite(box).all(1), "needs four finite numbers"),
        (
            (box[:, 2:] < box[:, :2]).any(1),
            "is reversed; give x1, y1, x2, y2, not a width and height",
        ),
        (~((score >= 0) & (score <= 1)), "needs a score from 0 to 1"),
    ):
        if wrong.any():
            raise HoipipeError(f"{source}: the box {box[wrong][0].tolist()} {cause}")
    boxes = PlacedBoxes(np.zeros(len(box), int), box)
    normalised = _report_normalised(boxes) if max(size) > 2 * MAX_NORMALISED else ""
    if fault := normalised or _report_too_large(boxes, np.array([size]), exact=False):
        raise HoipipeError(f"{source}: {fault}")


def _is_reversed(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1]))


def are_drawn_corners(human_box: np.ndarray, object_box: np.ndarray) -> bool:
    """Return whether reversed boxes (N, 4) among these labels are just corners in the order drawn.

    labelme stores boxes so. But `x, y, width, height` also looks reversed wherever the size is less
    than the position, and sorting that would give wrong boxes. So most person boxes and most object
    boxes must be in order, and many must reach beyond every image if they are read as sizes.
    """
    if not (_is_reversed(human_box).any() or _is_reversed(object_box).any()):
        return False
    if len(human_box) < MIN_ROWS:
        return False
    kinds = [boxes[np.nan_to_num(boxes).any(1)] for boxes in (human_box, object_box)]
    if any(_is_reversed(boxes).sum() > MAX_REVERSED * len(boxes) for boxes in kinds):
        return False
    corners = np.nan_to_num(np.concatenate(kinds)).reshape(-1, 2, 2)
    is_far = (corners.sum(1) > FAR * corners.max((0, 1))).any(1)
    return bool(is_far.mean() >= MIN_FAR)


def in_order(boxes: np.ndarray) -> np.ndarray:
    """Sort the corners of boxes (N, 4), so that the lesser x and y come first."""
    return np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
