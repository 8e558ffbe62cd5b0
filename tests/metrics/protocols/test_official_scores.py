"""Both protocols, held to what the official programs give for files that these tests write.

`official_scores.json` has the results of V-COCO's `vsrl_eval.py`, and of HICO-DET's
`VOCevaldet_bboxpair.m` in Octave with MATLAB's recall points. Only `random.random` draws the files,
since Python keeps its numbers the same in every version.
"""

import json
import pickle
from pathlib import Path
from random import Random

import numpy as np
import pytest
from scipy.io import savemat

from hoipipe.data.benchmarks import coco_categories, hico_vocabulary, vcoco_vocabulary
from tests.helpers.project import hoipipe

EXPECTED = Path(__file__).with_name("official_scores.json")
IMAGES = 40
HICO_CLASSES = range(0, 600, 25)


def below(random, count):
    return int(random.random() * count)


def some_box(random):
    """Pixel-inclusive corners, small enough for one pixel to matter. Some cross the border."""
    x, y = 1 + below(random, 50), 1 + below(random, 50)
    return [x, y, x + 5 + below(random, 14), y + 5 + below(random, 14)]


def near(random, box):
    return [value + below(random, 5) - 2 for value in box]


def write_vcoco(root):
    """Three people and three objects an image. One person has no labels, and some roles no object."""
    random, actions = Random(0), vcoco_vocabulary().actions
    roles = {verb: [role for other, role in actions if other == verb] for verb, _ in actions}
    boxes = {
        10 * image + place: some_box(random) for image in range(1, IMAGES + 1) for place in range(6)
    }
    people = [number for number in boxes if number % 10 < 2]
    records, objects = [], {}
    for verb, names in roles.items():
        acting = [int(random.random() < 0.3) for _ in people]
        for role in names[1:]:
            for person, acts in zip(people, acting, strict=True):
                has_object = acts and random.random() < 0.7
                objects[verb, role, person] = (
                    person // 10 * 10 + 3 + below(random, 3) if has_object else 0
                )
        cast = people + [objects[verb, role, person] for role in names[1:] for person in people]
        images = [person // 10 for person in people]
        records.append(
            {
                "action_name": verb,
                "role_name": names,
                "image_id": images,
                "ann_id": people,
                "label": acting,
                "role_object_id": cast,
            }
        )
    coco = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 64}
            for n in range(1, IMAGES + 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in coco_categories().items()],
        "annotations": [
            {
                "id": number,
                "image_id": number // 10,
                "category_id": 1 if number % 10 < 3 else 47,
                "iscrowd": 0,
                "area": 1,
                "bbox": [x1, y1, x2 - x1 + 1, y2 - y1 + 1],
            }
            for number, (x1, y1, x2, y2) in boxes.items()
        ],
    }
    (root / "data/vcoco").mkdir(parents=True)
    (root / "data/vcoco/vcoco_test.json").write_text(json.dumps(records))
    (root / "data/instances_vcoco_all_2014.json").write_text(json.dumps(coco))

    entries = []
    for person in 2 * [number for number in boxes if number % 10 < 3]:
        entry = {"image_id": person // 10, "person_box": near(random, boxes[person])}
        for verb, role in actions:
            target = objects.get((verb, role, person), 0)
            score = random.random() + 0.3 * bool(target)
            box = near(random, boxes[target]) if target else [0, 0, 0, 0]
            box = some_box(random) if random.random() < 0.3 else box
            entry[f"{verb}_{role}"] = score if role == "agent" else [*box, score]
        entries.append(entry)
    (root / "results.pkl").write_bytes(pickle.dumps(entries))
    return root / "results.pkl"


def write_hicodet(root):
    """Up to two pairs of a class in an image, which may overlap; and scores with many ties."""
    random = Random(0)
    notes = [{"hoi": [], "boxes_h": [], "boxes_o": []} for _ in range(IMAGES)]
    cells = np.empty((len(hico_vocabulary().combinations), IMAGES), object)
    cells.fill(np.zeros((0, 0)))
    for number in HICO_CLASSES:
        for image, note in enumerate(notes):
            pair, rows = some_box(random) + some_box(random), []
            for _ in range(max(below(random, 5) - 2, 0)):
                pair = [max(value, 1) for value in near(random, pair[:2])] * 2 + pair[4:]
                pair[2:4] = pair[0] + 9, pair[1] + 12
                note["hoi"].append(number)
                note["boxes_h"].append(pair[:4])
                note["boxes_o"].append(pair[4:])
            for _ in range(below(random, 4)):
                rows.append([*(value - 1 for value in near(random, pair)), below(random, 20) / 20])
            cells[number, image] = np.array(rows, float)
    names = [f"HICO_test2015_{number:08d}.jpg" for number in range(1, IMAGES + 1)]
    labels = {"filenames": names, "size": [[80, 80]] * IMAGES, "annotation": notes}
    (root / "instances_test2015.json").write_text(json.dumps(labels))
    savemat(root / "detections.mat", {"all_boxes": cells})
    return root / "detections.mat"


@pytest.mark.parametrize(("dataset", "write"), [("vcoco", write_vcoco), ("hicodet", write_hicodet)])
def test_every_class_scores_as_in_the_official_program(tmp_path, dataset, write):
    options = "--dataset", dataset, "--root", tmp_path, "--predictions", write(tmp_path)
    per_class = json.loads(hoipipe("evaluate", *options, "--json").stdout)["per_class"]
    expected = json.loads(EXPECTED.read_text())[dataset]
    assert per_class.keys() == expected.keys()
    for mode, scores in expected.items():
        assert list(per_class[mode].values()) == pytest.approx(scores, abs=1e-3)
