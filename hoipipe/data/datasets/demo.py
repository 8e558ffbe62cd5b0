"""The demo dataset: drawn people and objects, in V-COCO's official layout.

What a person does shows in where the object is, and every scene has idle objects of the same kinds.
Smiling shows only in the colour of a face. So a head must learn both geometry and appearance.
"""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from hoipipe.data.datasets.vcoco import INSTANCES
from hoipipe.data.files import writing
from hoipipe.data.published_lists import coco_categories, vcoco_vocabulary
from hoipipe.data.skeleton import SKELETON

SPLITS = {"train": 240, "test": 80}
WIDTH, HEIGHT = 384, 256
# fmt: off
# Joints, in body heights from the top of the head, for a person who reaches to the right.
STANDING = np.array([
    (0, .08), (.02, .06), (-.02, .06), (.05, .07), (-.05, .07), (.09, .2), (-.09, .2), (.14, .35),
    (-.14, .35), (.16, .5), (-.16, .5), (.06, .52), (-.06, .52), (.08, .75), (-.08, .75), (.09, .98),
    (-.09, .98),
])
OBJECTS = {  # width and height in body heights, corners, colour
    "sports ball": (.16, .16, 12, "#e8590c"), "cup": (.11, .14, 4, "#1c7ed6"),
    "cell phone": (.08, .14, 4, "#343a40"), "skateboard": (.5, .09, 8, "#ae3ec9"),
    "horse": (.8, .45, 6, "#8d5524"),
}
SCENES = (  # the object, its centre, the joint that moves to it, and the actions with it
    ("sports ball", (.3, .9), 15, ("kick-obj",)),
    ("sports ball", (.22, -.05), 9, ("throw-obj", "hold-obj")),
    ("sports ball", (.26, .45), 9, ("hold-obj",)),
    ("cup", (.12, .13), 9, ("drink-instr", "hold-obj")),
    ("cup", (.25, .45), 9, ("hold-obj",)),
    ("cell phone", (.11, .08), 9, ("talk_on_phone-instr", "hold-obj")),
    ("cell phone", (.27, .3), 9, ("look-obj", "hold-obj")),
    ("skateboard", (0, 1.02), None, ("skateboard-instr",)),
    ("horse", (0, .78), None, ("ride-instr", "sit-instr")),
    (None, (0, 0), None, ("stand-agent",)),
)
# fmt: on


@dataclass
class Picture:
    """One image, its COCO annotations, and its people's roles by annotation id."""

    number: int
    random: np.random.Generator
    notes: list[dict[str, Any]] = field(default_factory=list)
    roles: dict[int, dict[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.image = Image.new(
            "RGB", (WIDTH, HEIGHT), tuple(self.random.integers(215, 250, 3).tolist())
        )
        self.pen = ImageDraw.Draw(self.image)

    def _note(self, category: str, outline: np.ndarray, **more: Any) -> int:
        outline = outline.clip(0, (WIDTH, HEIGHT)).round(1)
        corner, size = outline.min(0), np.ptp(outline, axis=0).round(1)
        ids = {name: number for number, name in coco_categories().items()}
        note = {"id": 100 * self.number + len(self.notes), "image_id": self.number, "iscrowd": 0}
        note |= {"category_id": ids[category], "area": int(size.prod())}
        self.notes.append(
            note | {"bbox": [*corner, *size], "segmentation": [outline.ravel().tolist()], **more}
        )
        return note["id"]

    def add_object(self, category: str, centre: np.ndarray, scale: float) -> int:
        width, height, corners, colour = OBJECTS[category]
        angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
        shape = np.stack([np.cos(angles), np.sin(angles)], 1)
        outline = centre + shape / shape.max(0) * (width, height) * scale / 2
        self.pen.polygon(outline.ravel().tolist(), colour)
        return self._note(category, outline)

    def add_person(self, across: float) -> None:
        random = self.random
        category, centre, joint, actions = SCENES[random.integers(len(SCENES))]
        scale, facing = random.uniform(100, 160), np.array([random.choice([-1, 1]), 1])
        top = np.array([across, random.uniform(0.16 * scale, HEIGHT - 1.1 * scale)])
        joints, place = (
            STANDING + random.normal(0, 0.008, STANDING.shape),
            centre + random.normal(0, 0.015, 2),
        )
        if joint:
            joints[joint] = place - (0.05, 0)
            joints[joint - 2] = (joints[joint] + joints[joint - 4]) / 2 + 0.04
        joints, smiles = top + joints * facing * scale, random.random() < 0.4
        target = self.add_object(category, top + place * facing * scale, scale) if category else 0
        for limb in SKELETON[:12]:  # the others are in the face
            self.pen.line(joints[list(limb)].ravel().tolist(), "#2b8a3e", round(scale / 30))
        head = np.stack([joints[0] - 0.08 * scale, joints[0] + 0.08 * scale])
        self.pen.ellipse(head.ravel().tolist(), "#ffd43b" if smiles else "#74c0fc")
        reach = np.concatenate([joints, head])
        (x1, y1), (x2, y2) = reach.min(0) - 2, reach.max(0) + 2
        pose = np.column_stack([joints.round(1), np.full(len(joints), 2)]).ravel().tolist()
        person = self._note(
            "person", np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)]), keypoints=pose
        )
        self.roles[person] = dict.fromkeys(actions, target) | ({"smile-agent": 0} if smiles else {})

    def fill(self) -> None:
        random, people = self.random, self.random.integers(1, 4)
        for category in random.choice(
            list(OBJECTS), random.integers(3, 7), p=[0.3, 0.2, 0.2, 0.2, 0.1]
        ):
            self.add_object(
                category,
                random.uniform((20, 20), (WIDTH - 20, HEIGHT - 20)),
                random.uniform(90, 150),
            )
        for slot in range(people):
            self.add_person(60 + (WIDTH - 120) * (slot + random.uniform(0.2, 0.8)) / people)


def _labels(pictures: list[Picture]) -> list[dict[str, Any]]:
    people = [(p.number, person, roles) for p in pictures for person, roles in p.roles.items()]
    actions, records = vcoco_vocabulary().actions, []
    for verb in dict(actions):
        names = [role for other, role in actions if other == verb]
        cast = [roles.get(f"{verb}-{name}", 0) for name in names[1:] for *_, roles in people]
        records.append(
            {
                "action_name": verb,
                "role_name": names,
                "image_id": [number for number, *_ in people],
                "ann_id": [person for _, person, _ in people],
                "label": [
                    int(any(f"{verb}-{name}" in roles for name in names)) for *_, roles in people
                ],
                "role_object_id": [person for _, person, _ in people] + cast,
            }
        )
    return records


def _write(root: Path, splits: dict[str, int]) -> None:
    images: list[dict[str, Any]] = []
    notes = []
    (root / "data" / "vcoco").mkdir(parents=True)
    for split, count in splits.items():
        year = "train2014" if split == "train" else "val2014"
        (root / "images" / year).mkdir(parents=True, exist_ok=True)
        numbers = range(len(images) + 1, len(images) + count + 1)
        pictures = [Picture(number, np.random.default_rng(number)) for number in numbers]
        for picture in pictures:
            picture.fill()
            name = f"demo_{year}_{picture.number:04d}.png"
            picture.image.save(root / "images" / year / name)
            images.append(
                {"id": picture.number, "file_name": name, "width": WIDTH, "height": HEIGHT}
            )
            notes += picture.notes
        (root / "data" / "vcoco" / f"vcoco_{split}.json").write_text(json.dumps(_labels(pictures)))
    categories = [{"id": number, "name": name} for number, name in coco_categories().items()]
    coco = {"images": images, "annotations": notes, "categories": categories}
    (root / "data" / INSTANCES).write_text(json.dumps(coco))


def generate(root: Path, splits: dict[str, int] = SPLITS) -> None:
    """Into a new or empty folder, all at once. Of two jobs at the same time, the first one wins."""
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.resolve().parent, prefix=".demo-") as scratch:
            _write(Path(scratch), splits)
            for name in ("images", "data"):  # the labels come last, and mark it whole
                with suppress(OSError):
                    Path(scratch, name).rename(root / name)
