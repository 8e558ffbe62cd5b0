import numpy as np

from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.models.training.lessons import Lesson


def lesson_of(vocabulary):
    return Lesson(vocabulary, vocabulary.declared, np.zeros_like(vocabulary.declared))


def is_unknown(lesson, verb, role, name):
    vocabulary = lesson.vocabulary
    category = vocabulary.object_positions([name])[0]
    return lesson.hidden[category, vocabulary.actions.index((verb, role))]


def test_what_only_another_dataset_lists_is_unknown_and_not_false():
    vcoco = lesson_of(vcoco_vocabulary()).with_common_sense()
    assert is_unknown(vcoco, "ride", "instr", "surfboard")
    assert not is_unknown(vcoco, "ride", "instr", "horse")
    assert not is_unknown(vcoco, "ride", "instr", "cup")
    hicodet = lesson_of(hico_vocabulary()).deferring_to(vcoco.vocabulary, vcoco.admitted)
    assert is_unknown(hicodet, "sit_on", "obj", "horse")
    assert is_unknown(hicodet, "walk", "obj", "")
    assert not is_unknown(hicodet, "wash", "obj", "")
