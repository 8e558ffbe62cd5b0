import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hoipipe.models.perception.implementations import onednn
from tests.helpers.strategies import seeds

sizes = st.integers(1, 40)


def assert_packing_changes_nothing(model, inputs):
    names = list(model.state_dict())
    with torch.inference_mode():
        expected = model(inputs)
        onednn.pack_weights(model)
        found = model(inputs)
    torch.testing.assert_close(found, expected)
    assert found.is_contiguous() == expected.is_contiguous()
    assert list(model.state_dict()) == names


@given(seeds, st.lists(st.integers(0, 5), max_size=3), sizes, sizes, st.booleans())
def test_a_packed_linear_layer_equals_torchs(seed, leading, inputs, outputs, bias):
    torch.manual_seed(seed)
    strided = torch.randn(*leading, 2 * inputs)[..., ::2]
    assert_packing_changes_nothing(nn.Linear(inputs, outputs, bias), strided)


@given(seeds, st.sampled_from([1, 3]), *[st.integers(1, 2)] * 2, st.integers(0, 1), st.booleans())
def test_a_packed_convolution_equals_torchs(seed, kernel, stride, groups, padding, last):
    torch.manual_seed(seed)
    layout = torch.channels_last if last else torch.contiguous_format
    assert_packing_changes_nothing(
        nn.Conv2d(4, 6, kernel, stride, padding, groups=groups),
        torch.randn(2, 4, 5, 7).contiguous(memory_format=layout),
    )


def test_a_torch_without_the_operators_runs_its_own(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(onednn, "onednn_works", onednn.onednn_works.__wrapped__)
    layer = nn.Linear(8, 8)
    assert_packing_changes_nothing(layer, torch.randn(3, 8))
    assert "forward" not in vars(layer)
