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

from hoipipe.data.benchmarks import SKELETON, coco_categories, vcoco_vocabulary
from hoipipe.data.datasets.vcoco import INSTANCES
from hoipipe.data.files import writing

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
IDLE_ODDS = (0.3, 0.2, 0.2, 0.2, 0.1)  # that an idle object is each of `OBJECTS`


@dataclass
class Picture:
    """One drawn image, with its COCO annotations.

    `roles[person's annotation id][action]` is the annotation id of the object, or 0 for none.
    """

    number: int
    random: np.random.Generator
    annotations: list[dict[str, Any]] = field(default_factory=list)
    roles: dict[int, dict[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        background = tuple(self.random.integers(215, 250, 3).tolist())
        self.image = Image.new("RGB", (WIDTH, HEIGHT), background)
        self.pen = ImageDraw.Draw(self.image)

    def _annotate(self, category: str, outline: np.ndarray, **more: Any) -> int:
        """Add the COCO annotation of a polygon (corners, 2), and return its id."""
        outline = outline.clip(0, (WIDTH, HEIGHT)).round(1)
        corner = outline.min(0)
        size = np.ptp(outline, axis=0).round(1)
        category_ids = {name: number for number, name in coco_categories().items()}
        annotation_id = 100 * self.number + len(self.annotations)
        self.annotations.append(
            {
                "id": annotation_id,
                "image_id": self.number,
                "iscrowd": 0,
                "category_id": category_ids[category],
                "area": int(size.prod()),
                "bbox": [*corner, *size],
                "segmentation": [outline.ravel().tolist()],
                **more,
            }
        )
        return annotation_id

    def add_object(self, category: str, centre: np.ndarray, scale: float) -> int:
        """Draw an object, and return its annotation id. `scale` is a body's height in pixels."""
        width, height, corners, colour = OBJECTS[category]
        angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
        shape = np.stack([np.cos(angles), np.sin(angles)], 1)
        outline = centre + shape / shape.max(0) * (width, height) * scale / 2
        self.pen.polygon(outline.ravel().tolist(), colour)
        return self._annotate(category, outline)

    def _draw_person(self, joints: np.ndarray, scale: float, smiles: bool) -> int:
        """Draw a stick figure on `joints` (17, 2), in pixels, and return its annotation id."""
        for limb in SKELETON[:12]:  # the others are in the face
            self.pen.line(joints[list(limb)].ravel().tolist(), "#2b8a3e", round(scale / 30))
        head = np.stack([joints[0] - 0.08 * scale, joints[0] + 0.08 * scale])
        self.pen.ellipse(head.ravel().tolist(), "#ffd43b" if smiles else "#74c0fc")
        points = np.concatenate([joints, head])
        x1, y1 = points.min(0) - 2
        x2, y2 = points.max(0) + 2
        outline = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        visible = np.full(len(joints), 2)  # COCO's flag
        keypoints = np.column_stack([joints.round(1), visible]).ravel().tolist()
        return self._annotate("person", outline, keypoints=keypoints)

    def add_person(self, across: float) -> None:
        """Draw a person in one of `SCENES`, with its object, `across` pixels from the left."""
        random = self.random
        category, usual_centre, joint, actions = SCENES[random.integers(len(SCENES))]
        scale = random.uniform(100, 160)
        facing = np.array([random.choice([-1, 1]), 1])
        top = np.array([across, random.uniform(0.16 * scale, HEIGHT - 1.1 * scale)])
        joints = STANDING + random.normal(0, 0.008, STANDING.shape)
        centre = usual_centre + random.normal(0, 0.015, 2)
        smiles = random.random() < 0.4
        if joint:  # a wrist or an ankle goes to the object, and its elbow or knee follows
            joints[joint] = centre - (0.05, 0)
            joints[joint - 2] = (joints[joint] + joints[joint - 4]) / 2 + 0.04
        target = 0
        if category:
            target = self.add_object(category, top + centre * facing * scale, scale)
        person = self._draw_person(top + joints * facing * scale, scale, smiles)
        self.roles[person] = dict.fromkeys(actions, target)
        if smiles:
            self.roles[person]["smile-agent"] = 0

    def fill(self) -> None:
        """Draw the whole scene: three to six idle objects, then one to three people."""
        random = self.random
        people = random.integers(1, 4)
        idle_objects = random.integers(3, 7)
        for category in random.choice(list(OBJECTS), idle_objects, p=IDLE_ODDS):
            centre = random.uniform((20, 20), (WIDTH - 20, HEIGHT - 20))
            self.add_object(category, centre, scale=random.uniform(90, 150))
        for slot in range(people):
            self.add_person(60 + (WIDTH - 120) * (slot + random.uniform(0.2, 0.8)) / people)


def _labels(pictures: list[Picture]) -> list[dict[str, Any]]:
    """Return the content of V-COCO's label file: a record per verb, with an entry per person."""
    image_ids = [picture.number for picture in pictures for _ in picture.roles]
    person_ids = [person for picture in pictures for person in picture.roles]
    people = [roles for picture in pictures for roles in picture.roles.values()]
    actions = vcoco_vocabulary().actions
    records = []
    for verb in dict(actions):
        role_names = [role for other, role in actions if other == verb]  # the agent comes first
        keys = [f"{verb}-{role}" for role in role_names]
        object_ids = [roles.get(key, 0) for key in keys[1:] for roles in people]
        records.append(
            {
                "action_name": verb,
                "role_name": role_names,
                "image_id": image_ids,
                "ann_id": person_ids,
                "label": [int(any(key in roles for key in keys)) for roles in people],
                "role_object_id": person_ids + object_ids,
            }
        )
    return records


def _write(root: Path, splits: dict[str, int]) -> None:
    """Draw each split's images into `root`, and write their labels."""
    images: list[dict[str, Any]] = []
    annotations = []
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
            annotations += picture.annotations
        (root / "data" / "vcoco" / f"vcoco_{split}.json").write_text(json.dumps(_labels(pictures)))
    categories = [{"id": number, "name": name} for number, name in coco_categories().items()]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (root / "data" / INSTANCES).write_text(json.dumps(coco))


def generate(root: Path, splits: dict[str, int] = SPLITS) -> None:
    """Write the demo dataset into a new or empty folder. `splits` has each split's number of images.

    The dataset appears atomically. Of two concurrent jobs, the first wins.
    """
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.resolve().parent, prefix=".demo-") as scratch:
            _write(Path(scratch), splits)
            for name in ("images", "data"):  # the labels come last, and mark it whole
                with suppress(OSError):
                    Path(scratch, name).rename(root / name)
