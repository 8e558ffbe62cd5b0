import numpy as np
from PIL import Image

from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.data.images.image_sources import ImageInMemory
from hoipipe.data.split import photo_split
from hoipipe.pipeline.output.printing import format_result
from hoipipe.pipeline.output.results import Result
from hoipipe.stages.graph.image_set import ImageSet


def result_of(instances, triplets, drift=0):
    """Make a result from instances (box, category) and triplets (person row, action, object row)."""
    vocabulary = vcoco_vocabulary()
    boxes = np.array([box for box, _ in instances], float)
    names = np.array([name for _, name in instances])
    categories = vocabulary.object_positions(names)
    humans, actions, targets = map(list, zip(*triplets, strict=True))
    records = {
        "selection": {"box": boxes + drift, "category": names, "score": np.ones(len(boxes))},
        "predictions": {
            "action": vocabulary.action_positions(actions),
            "category": np.append(categories, -1)[targets],
            "score": 0.9 - np.arange(len(triplets)) / 10,
            "human_box": boxes[humans],
            "object_box": np.vstack([boxes, [np.nan] * 4])[targets],
        },
    }
    split = photo_split([(ImageInMemory(Image.new("RGB", (9, 9))), "a.jpg")], vocabulary)
    return Result.of(ImageSet(None, split, training=False), 0, records, False, 0)


def test_a_person_is_shown_in_one_posture_and_the_table_has_them_all():
    people = [([0, 0, 9, 9], "person"), ([5, 5, 9, 9], "person")]
    verbs = ["stand", "sit", "walk", "smile", "sit"]
    result = result_of(people, [(row // 4, (verb, "agent"), -1) for row, verb in enumerate(verbs)])
    assert [triplet.verb for triplet in result.triplets] == verbs
    shown = [(triplet.person, triplet.verb) for triplet in result.shown]
    assert shown == [(1, "stand"), (1, "walk"), (1, "smile"), (2, "sit")]


def test_the_terminal_has_one_line_per_action():
    names = ("person", "cake", "knife", "knife")
    instances = [([row, 0, 9, 9], name) for row, name in enumerate(names)]
    actions = [("cut", "obj"), ("hold", "obj"), ("cut", "instr"), ("hold", "obj")]
    result = result_of(instances, list(zip([0] * 4, actions, [1, 2, 2, 3], strict=True)))
    assert format_result(result).splitlines()[1:] == [
        "  person 1  cut   cake, knife  0.90",
        "  person 1  hold  knife        0.80",
    ]


def test_predictions_keep_their_boxes_if_those_were_detected_again_with_other_rounding():
    instances = [([0, 0, 9, 9], "person"), ([1, 0, 9, 9], "cup")]
    triplets = [(0, ("hold", "obj"), 1), (0, ("sit", "agent"), -1)]
    drifted = result_of(instances, triplets, drift=1e-4)
    assert drifted.to_dicts() == result_of(instances, triplets).to_dicts()
