"""A picture per photograph, with each person linked to their objects."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hoipipe.data import boxes
from hoipipe.pipeline.report.named_triplets import Box, Triplet

SIDES = (800, 1400)  # a picture's longer side lies between these
COLOURS = ("#ffd43b", "#66d9e8", "#ff8fab", "#8ce99a", "#ffa94d", "#b197fc", "#e9ecef", "#c0eb75")
MOST_LINKS = 20  # the pairs that a picture shows
LONGEST_LABEL = 80  # characters


def phrases(triplets: Sequence[Triplet]) -> dict[tuple[Box, Box | None], str]:
    """The label of each (person's box, object's box), such as `horse: ride 0.93, hold 0.51`."""
    verbs_by_pair: dict[tuple[Box, Box | None], dict[str, Triplet]] = defaultdict(dict)
    for triplet in triplets:
        verbs_by_pair[triplet.human_box, triplet.object_box].setdefault(triplet.verb, triplet)
    labels = {}
    for pair, verbs in verbs_by_pair.items():
        first_of_each = list(verbs.values())
        text = ", ".join(f"{triplet.verb} {triplet.score:.2f}" for triplet in first_of_each)
        if object_name := first_of_each[0].object:
            text = f"{object_name}: {text}"
        labels[pair] = text.replace("_", " ")
    return labels


def _drawable(text: str) -> str:
    """The text without accents, which the built-in font lacks, and cut short if it is too long."""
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

    def link(self, person: np.ndarray, target: np.ndarray, colour: str) -> None:
        """Draw an object's box, and a line from its person's centre to its own."""
        self.pen.rectangle(target.tolist(), outline=colour, width=2)
        centres = [tuple((box[:2] + box[2:]) / 2) for box in (person, target)]
        self.pen.line(centres, fill=colour, width=3)
        for centre in centres:
            self.pen.circle(centre, radius=5, fill=colour, outline="black")

    def label(self, text: str, near: np.ndarray, colour: str, below: bool) -> None:
        """Draw a label below or above the point `near`, at the nearest height that is still free."""
        text = _drawable(text)
        width = self.pen.textlength(text, self.font) + 10
        height = self.font.getbbox("Ág")[3] + 6
        size = np.array([width, height])
        last_corner = (np.array(self.image.size) - size).clip(0)  # that keeps it in the picture
        preferred_line = 0 if below else -1
        for shift in sorted(range(-20, 21), key=abs):
            down = (preferred_line + shift) * (height + 2)
            corner = (near + np.array([0, down])).clip(0, last_corner)
            box = np.concatenate([corner, corner + size])
            if not any(boxes.intersection(box, other) for other in self.label_boxes):
                break
        self.label_boxes.append(box)
        self.pen.rectangle(box.tolist(), fill=colour, outline="black")
        self.pen.text((box[0] + 5, box[1] + 2), text, fill="black", font=self.font)


def draw(photo: Image.Image, triplets: Sequence[Triplet]) -> Image.Image:
    """A resized copy of a photograph with its first pairs drawn and labelled, in a colour per person."""
    scale = float(np.clip(max(photo.size), *SIDES)) / max(photo.size)
    width, height = (max(round(side * scale), 1) for side in photo.size)
    canvas = Canvas(photo.resize((width, height), reducing_gap=3))
    links = list(phrases(triplets).items())[:MOST_LINKS]
    people = list(dict.fromkeys(human_box for (human_box, _), _ in links))
    labels = []
    for (human_box, object_box), text in links:
        colour = COLOURS[people.index(human_box) % len(COLOURS)]
        person = np.array(human_box) * scale
        canvas.pen.rectangle(person.tolist(), outline=colour, width=4)
        if object_box:
            target = np.array(object_box) * scale
            canvas.link(person, target, colour)
            corner = target[[0, 3]]  # the object's bottom left
        else:
            corner = person[:2]  # the person's top left
        labels.append((text, corner, colour, bool(object_box)))
    for text, corner, colour, below in labels:  # last, so that no line crosses them
        canvas.label(text, near=corner, colour=colour, below=below)
    return canvas.image
