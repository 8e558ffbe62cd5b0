"""A user's own small dataset, as tables and photographs, with a detector's results file for it."""

import csv
import json
import shutil
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.formats.triplet_table import HUMAN, OBJECT
from tests.helpers.project import Project, hoipipe, sets

SIZE = (400, 300)
CLASSES = [("ride", "bicycle"), ("ride", "horse"), ("hold", "tennis racket")]
NAMES = ["person", "horse", "bicycle", "tennis racket"]  # in the order of a YOLO data.yaml
COLOURS = {"person": "green", "bicycle": "blue", "horse": "brown", "tennis racket": "red"}
COCO_IDS = {name: number for number, name in coco_categories().items()}
CORNERS = [*HUMAN, *OBJECT]


def label(image, verb, name, boxes):
    return {"image": image, "verb": verb, "object": name} | dict(zip(CORNERS, boxes, strict=True))


def boxes_of(row):
    """A label's two boxes, each with its object's name."""
    human, target = ([float(row[column]) for column in box] for box in (HUMAN, OBJECT))
    return [("person", human), (row["object"], target)]


def entry(image, name, box, score=0.9):
    sized = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    return {"file_name": image, "category": name, "bbox": sized, "score": score}


def numbered(entries, numbers):
    """The entries with category numbers in place of their names."""
    return [
        {k: v for k, v in e.items() if k != "category"} | {"category_id": numbers[e["category"]]}
        for e in entries
    ]


def scaled(rows, factors):
    factors = np.resize(factors, len(CORNERS))
    return [
        row | {name: float(row[name]) * f for name, f in zip(CORNERS, factors, strict=True)}
        for row in rows
    ]


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


@dataclass
class CustomProject(Project):
    """Runs take their boxes from `results`, which starts out with the labelled ones."""

    dataset: str = "custom"

    @classmethod
    def create(cls, folder, seed=0, counts=(("train", 18), ("test", 9))):
        project, random = cls(folder), np.random.default_rng(seed)
        (project.root / "images").mkdir(parents=True)
        for split, count in counts:
            rows = []
            for number in range(count):
                x, y = random.integers(20, 270), random.integers(10, 130)
                width, height = random.integers(40, 80), random.integers(80, 120)
                boxes = [
                    x,
                    y,
                    x + width,
                    y + height,
                    x + 25,
                    y + 70,
                    x + width + 40,
                    y + height + 40,
                ]
                rows.append(label(f"{split}{number}.jpg", *CLASSES[number % 3], boxes))
                project.draw(rows[-1], tuple(random.integers(180, 256, 3).tolist()))
            project.write(split, rows)
        project.write_results(project.entries())
        return project

    @property
    def results(self):
        return self.folder / "results.json"

    def image(self, name):
        return self.root / "images" / name

    def draw(self, row, background):
        picture = Image.new("RGB", SIZE, background)
        for name, box in boxes_of(row):
            ImageDraw.Draw(picture).rectangle(box, COLOURS[name])
        picture.save(self.image(row["image"]))

    def rows(self, split):
        return list(csv.DictReader((self.root / f"{split}.csv").read_text().splitlines()))

    def write(self, split, rows):
        write_csv(self.root / f"{split}.csv", rows)

    def entries(self):
        rows = [row for path in sorted(self.root.glob("*.csv")) for row in self.rows(path.stem)]
        return [entry(row["image"], *boxed) for row in rows for boxed in boxes_of(row)]

    def write_results(self, entries):
        self.results.write_text(json.dumps(entries))

    def table(self, rows, name="theirs.csv"):
        """A prediction table of these rows. Those without a score get 0.9."""
        return write_csv(self.folder / name, [{"score": 0.9} | row for row in rows])

    def options(self, workers=1):
        sources = f"detect.boxes={self.results}", "detect.masks=box", "detect.keypoints=none"
        return [*super().options(workers), *sets(*sources, "extract.backbone=colours")]

    def score(self, *arguments):
        return self.scores(*arguments)["summary"]["default_full"]

    def model(self, *arguments, name="model.safetensors"):
        self("export", "--format", "model", "--out", self.folder / name, *arguments)
        return self.folder / name

    def predict(self, photos, model, out, *arguments, fails=False):
        options = "--model", model, "--out", out, "--cache", self.cache, "--workers", 1
        source = sets(f"detect.boxes={self.results}", "detect.masks=box")
        return hoipipe("predict", *photos, *options, *source, *arguments, fails=fails)

    def refusal(self, *arguments):
        """The message with which `check` and a run both refuse these options, before any work."""
        before, message = self.files(), self("evaluate", *arguments, fails=True).stderr
        assert self.files() == before
        message = message.rpartition("Error: ")[2].strip()
        assert message in self("check", *arguments, fails=True).output
        return message

    def remove_images(self):
        shutil.rmtree(self.root / "images")
