"""Drawing a photograph's triplets, with each person linked to their objects."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hoipipe.data import boxes
from hoipipe.pipeline.output.triplet import Box, Triplet

SIDES = (800, 1400)  # a picture's longer side lies between these
COLOURS = ("#ffd43b", "#66d9e8", "#ff8fab", "#8ce99a", "#ffa94d", "#b197fc", "#e9ecef", "#c0eb75")
MOST_LINKS = 20  # the pairs that a picture shows
MOST_LINES = 4  # of one pair's label
STYLE = 2  # raise it when pictures are drawn otherwise, so that old ones are drawn again
LONGEST_LABEL = 80  # characters


def pair_labels(triplets: Sequence[Triplet]) -> dict[tuple[int, Box | None], list[str]]:
    """Return a line per verb, such as `cut knife 0.93`, for each (person's number, object's box)."""
    lines: dict[tuple[int, Box | None], dict[str, str]] = defaultdict(dict)
    for triplet in triplets:
        words = " ".join(filter(None, (triplet.verb, triplet.object))).replace("_", " ")
        line = f"{_drawable(words)} {triplet.score:.2f}"
        lines[triplet.person, triplet.object_box].setdefault(triplet.verb, line)
    return {pair: list(by_verb.values())[:MOST_LINES] for pair, by_verb in lines.items()}


def _drawable(text: str) -> str:
    """Strip accents, which the built-in font lacks, and shorten text that is too long."""
    decomposed = unicodedata.normalize("NFKD", text)
    text = "".join(char for char in decomposed if not unicodedata.combining(char))
    if len(text) > LONGEST_LABEL:
        return text[: LONGEST_LABEL - 3] + "..."
    return text


@dataclass
class Canvas:
    """A picture that is being drawn on."""

    image: Image.Image
    label_boxes: list[np.ndarray] = field(default_factory=list)  # of the labels so far

    def __post_init__(self) -> None:
        self.pen = ImageDraw.Draw(self.image)
        self.font = ImageFont.load_default(max(self.image.size) // 45)

    def link(self, person: np.ndarray, target: np.ndarray, label: np.ndarray, colour: str) -> None:
        """Draw an object's box, and an outlined line from the person's centre to the object's.

        The line goes on to the label, so that it shows even where the two centres coincide.
        """
        self.pen.rectangle(target.tolist(), outline=colour, width=2)
        points = [tuple((box[:2] + box[2:]) / 2) for box in (person, target, label)]
        self.pen.line(points, fill="black", width=7)
        self.pen.line(points, fill=colour, width=4)
        for centre in points[:2]:
            self.pen.circle(centre, radius=7, fill=colour, outline="black", width=2)

    def place(self, text: str, near: np.ndarray, below: bool) -> np.ndarray:
        """Reserve and return a label's box, below or above `near`, at the nearest free height."""
        *_, right, bottom = self.pen.multiline_textbbox((0, 0), text, self.font)
        size = np.array([right + 10, bottom + 8])
        last_corner = (np.array(self.image.size) - size).clip(0)  # that keeps it in the picture
        preferred = near - (0 if below else [0, size[1]])
        for shift in sorted(range(-60, 61), key=abs):
            corner = (preferred + np.array([0, 10 * shift])).clip(0, last_corner)
            box = np.concatenate([corner, corner + size])
            if not boxes.intersection(box, np.reshape(self.label_boxes, (-1, 4))).any():
                break
        self.label_boxes.append(box)
        return np.asarray(box)

    def write(self, text: str, box: np.ndarray, colour: str) -> None:
        self.pen.rectangle(box.tolist(), fill=colour, outline="black")
        self.pen.multiline_text((box[0] + 5, box[1] + 2), text, fill="black", font=self.font)


def _colour(person: int) -> str:
    return COLOURS[(person - 1) % len(COLOURS)]


def draw(
    photo: Image.Image, triplets: Sequence[Triplet], size: tuple[int, int] | None = None
) -> Image.Image:
    """Return a resized copy of a photograph with its first pairs drawn, in a colour per person.

    A person's tag has their number and their actions with no object. `size` is the photograph's full
    size, which the boxes refer to, if `photo` is a reduced copy.
    """
    size = size or photo.size
    scale = float(np.clip(max(size), *SIDES)) / max(size)
    width, height = (max(round(side * scale), 1) for side in size)
    canvas = Canvas(photo.resize((width, height), reducing_gap=3))
    pairs = dict(list(pair_labels(triplets).items())[:MOST_LINKS])
    human_boxes = {triplet.person: np.array(triplet.human_box) * scale for triplet in triplets}
    labels = []
    for person in dict.fromkeys(person for person, _ in pairs):
        canvas.pen.rectangle(human_boxes[person].tolist(), outline=_colour(person), width=4)
        text = "\n".join([f"person {person}", *pairs.get((person, None), ())])
        tag = canvas.place(text, near=human_boxes[person][:2], below=False)
        labels.append((text, tag, _colour(person)))
    for (person, object_box), lines in pairs.items():
        if object_box:
            target = np.array(object_box) * scale
            text = "\n".join(lines)
            label_box = canvas.place(text, near=target[[0, 3]], below=True)
            canvas.link(human_boxes[person], target, label_box, _colour(person))
            labels.append((text, label_box, _colour(person)))
    for label in labels:  # last, so that no line crosses them
        canvas.write(*label)
    return canvas.image
