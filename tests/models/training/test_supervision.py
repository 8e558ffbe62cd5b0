import numpy as np

from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.models.training.supervision import Supervision


def supervision_of(vocabulary):
    return Supervision(vocabulary, vocabulary.declared, np.zeros_like(vocabulary.declared))


def is_unknown(supervision, verb, role, name):
    vocabulary = supervision.vocabulary
    category = vocabulary.object_positions([name])[0]
    return supervision.unknown[category, vocabulary.actions.index((verb, role))]


def test_what_only_another_dataset_lists_is_unknown_and_not_false():
    vcoco = supervision_of(vcoco_vocabulary()).ignore_hicodet_combinations()
    assert is_unknown(vcoco, "ride", "instr", "surfboard")
    assert not is_unknown(vcoco, "ride", "instr", "horse")
    assert not is_unknown(vcoco, "ride", "instr", "cup")
    hicodet = supervision_of(hico_vocabulary()).ignore_combinations_of(
        vcoco.vocabulary, vcoco.admitted
    )
    assert is_unknown(hicodet, "sit_on", "obj", "horse")
    assert is_unknown(hicodet, "walk", "obj", "")
    assert not is_unknown(hicodet, "wash", "obj", "")
