"""What the writers share. A row is a dict with the columns of hoipipe's table."""

import json
from collections import defaultdict

from hoipipe.data.benchmarks import coco_categories, hico_vocabulary
from hoipipe.data.vocabulary import normalise_name

COCO_IDS = {name: number for number, name in coco_categories().items()}
COCO_ORDER = list(COCO_IDS)
ALPHABETICAL = sorted(COCO_IDS)
VERBS = [verb for verb, _ in hico_vocabulary().actions]
CLASSES = {
    (verb, normalise_name(name)): n for n, (verb, _, name) in enumerate(hico_vocabulary().triples)
}
CLASSES_OF = {name: [n for (_, own), n in CLASSES.items() if own == name] for name in COCO_IDS}


def object_of(row):
    return normalise_name(row["object"])


def class_of(row):
    return CLASSES[row["verb"], object_of(row)]


def corners(row, columns, inclusive=False):
    x1, y1, x2, y2 = (float(row[name]) for name in columns)
    return [x1, y1, x2 - inclusive, y2 - inclusive]


def number_of(image):
    return int(image.split(".")[0].split("_")[-1])


def by_image(rows):
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["image"]].append(row)
    return grouped


def dump(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def sized(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]
