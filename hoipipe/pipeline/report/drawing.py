"""A picture per photograph, with each person linked to their objects."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hoipipe.data import boxes
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.pipeline.predictor import Box, Triplet

SIDES = (800, 1400)  # a picture's longer side lies between these
COLOURS = ("#ffd43b", "#66d9e8", "#ff8fab", "#8ce99a", "#ffa94d", "#b197fc", "#e9ecef", "#c0eb75")
MOST_LINKS = 20


def worth_saying(found: Sequence[Triplet], vocabulary: Vocabulary) -> list[Triplet]:
    """From one image's triplets, best first.

    A verb alone is said once, and not if it also has an object. "Hold" or "look" alone says nothing.
    """
    transitive = vocabulary.transitive_verbs
    said, kept = {(t.human_box, t.verb) for t in found if t.object}, []
    for triplet in found:
        if triplet.object or not (
            triplet.verb in transitive or (triplet.human_box, triplet.verb) in said
        ):
            said.add((triplet.human_box, triplet.verb))
            kept.append(triplet)
    return kept


def phrases(found: Sequence[Triplet]) -> dict[tuple[Box, Box | None], str]:
    """A line per (person, object)."""
    groups = defaultdict[tuple[Box, Box | None], dict[str, Triplet]](dict)
    for triplet in found:
        groups[triplet.human_box, triplet.object_box].setdefault(triplet.verb, triplet)
    lines = {}
    for pair, verbs in groups.items():
        words = ", ".join(f"{verb.replace('_', ' ')} {t.score:.2f}" for verb, t in verbs.items())
        name = next(iter(verbs.values())).object
        lines[pair] = f"{name.replace('_', ' ')}: {words}" if name else words
    return lines


@dataclass
class Canvas:
    image: Image.Image
    taken: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.pen = ImageDraw.Draw(self.image)
        self.font = ImageFont.load_default(max(self.image.size) // 45)

    def label(self, text: str, near: np.ndarray, colour: str, below: bool) -> None:
        """At the nearest height where it covers no other label. The built-in font has no accents."""
        text = "".join(
            c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
        )
        text = text if len(text) <= 80 else text[:77] + "..."
        size = np.array([self.pen.textlength(text, self.font) + 10, self.font.getbbox("Ág")[3] + 6])
        room = (np.array(self.image.size) - size).clip(0)
        for step in sorted(range(-20, 21), key=abs):
            corner = (near + np.array([0, (step - (not below)) * (size[1] + 2)])).clip(0, room)
            place = np.concatenate([corner, corner + size])
            if not any(boxes.intersection(place, other) for other in self.taken):
                break
        self.taken.append(place)
        self.pen.rectangle(place.tolist(), colour, "black")
        self.pen.text((place[0] + 5, place[1] + 2), text, "black", self.font)


def draw(photo: Image.Image, found: Sequence[Triplet]) -> Image.Image:
    scale = float(np.clip(max(photo.size), *SIDES)) / max(photo.size)
    width, height = (max(round(side * scale), 1) for side in photo.size)
    canvas = Canvas(photo.resize((width, height), reducing_gap=3))
    lines = list(phrases(found).items())[:MOST_LINKS]
    people = list(dict.fromkeys(human for (human, _), _ in lines))
    labels = []
    for (human, target), text in lines:
        colour, person = COLOURS[people.index(human) % len(COLOURS)], np.array(human) * scale
        canvas.pen.rectangle(person.tolist(), outline=colour, width=4)
        thing = np.array(target or human) * scale
        if target:
            canvas.pen.rectangle(thing.tolist(), outline=colour, width=2)
            ends = [tuple((box[:2] + box[2:]) / 2) for box in (person, thing)]
            canvas.pen.line(ends, colour, 3)
            for end in ends:
                canvas.pen.circle(end, 5, colour, "black")
        labels.append((text, thing[[0, 3]] if target else thing[:2], colour, bool(target)))
    for label in labels:
        canvas.label(*label)
    return canvas.image
