"""Networks through OpenVINO: held to torch, made once, and never under another precision's name."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from PIL import Image

from hoipipe.data.files import checksum
from hoipipe.data.images.decoding import load_image
from hoipipe.errors import HoipipeError
from hoipipe.models.networks import transformers_network
from hoipipe.models.perception import network as networks
from hoipipe.models.runtime import conversion, quantisation
from hoipipe.models.runtime.conversion import CompiledNetwork
from hoipipe.models.runtime.quantisation import int8_layers, shipped_peaks
from tests.helpers.golden import scene, seed_weights
from tests.helpers.images import as_input, find_network, load_network
from tests.helpers.project import sets, status
from tests.helpers.tiny_networks import SAVERS, save_backbone, save_detector

BACKBONE = "extract.backbone"
INT8 = {"detect.precision": "int8", "extract.precision": "int8"}
FAMILIES = ["dinov2", "registers", "vit", "clip", "clip-tower", "siglip", "siglip-tower", "resnet"]


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """An empty folder for converted networks."""
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets/hoipipe/openvino"


def fresh_network(setting, folder, changes=None):
    return find_network(setting, folder, changes)._load("cpu")


def error(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())


def errors_on(network, shapes):
    plain = network.core_of(network.load_model())
    with torch.no_grad():
        return [
            error(*outputs)
            for pixels in conversion.noise_images(shapes)
            for outputs in zip(network.core(pixels), plain(pixels), strict=True)
        ]


@pytest.mark.parametrize("family", [*FAMILIES, "detr"])
def test_a_trace_holds_at_any_size(tmp_path, family):
    if family == "detr":
        named = "detect.boxes", save_detector(tmp_path)
    else:
        named = BACKBONE, save_backbone(tmp_path, family)
    fresh_network(*named)
    network = fresh_network(*named)  # from the kept file, so that its first input is a single token
    step = getattr(network, "stride", 9)
    cells = [
        (1, 1),
        (1, 30),
        (7, 7),
        (14, 14),
        (16, 16),
        *np.random.default_rng(0).integers(1, 30, (6, 2)),
    ]
    assert isinstance(network.core, CompiledNetwork)
    assert (
        max(errors_on(network, [(rows * step, columns * step) for rows, columns in cells])) < 1e-3
    )


def test_every_type_that_is_traced_at_any_size_is_tested(tmp_path):
    tested = {
        load_network(BACKBONE, save_backbone(tmp_path / family, family)).config.model_type
        for family in FAMILIES
    }
    assert tested | {"detr"} == transformers_network.TRACED_AT_ANY_SIZE


@pytest.mark.parametrize("setting", [*SAVERS, "resnet"])
def test_int8_is_near_float32_and_runs_in_integers(tmp_path, setting):
    folder = SAVERS[setting](tmp_path) if setting in SAVERS else save_backbone(tmp_path, setting)
    network = load_network(setting if setting in SAVERS else BACKBONE, folder, INT8)
    assert max(errors_on(network, network.example_shapes())) < 0.15
    executed = network.core._request.get_compiled_model().get_runtime_model().get_ops()
    about = [node.get_rt_info() for node in executed]
    precisions = {
        layer["runtimePrecision"].astype(str)
        for layer in about
        if layer["layerType"] == "Convolution"
    }
    assert precisions & {"i8", "u8"}


def test_the_default_networks_in_int8_are_near_float32_on_a_photograph(photos):
    image = as_input(load_image(photos[0], upright=False))
    exact, rough = (load_network("detect.boxes", "detr", changes) for changes in ({}, INT8))
    assert len(shipped_peaks(rough._checksums)) == 64
    (expected,), (found,) = exact.detect([image]), rough.detect([image])
    sure = expected.score > 0.9
    assert 0 < np.median(np.abs(found.box - expected.box)[sure]) < 1
    assert np.abs(found.score - expected.score)[sure].max() < 0.1

    exact, rough = (
        load_network(BACKBONE, "facebook/dinov2-base", changes) for changes in ({}, INT8)
    )
    assert len(shipped_peaks(rough._checksums)) == 72
    assert 0.01 < error(*(net.feature_maps([image])[0].values for net in (rough, exact))) < 0.2


def test_a_network_is_converted_once_and_again_if_it_is_damaged(tmp_path, kept, monkeypatch):
    folder, made, convert = save_backbone(tmp_path / "model"), [], transformers_network.convert
    image = as_input(Image.effect_noise((90, 60), 60).convert("RGB"))

    def counted(*arguments, **options):
        made.append(options["exact"])
        return convert(*arguments, **options)

    def features(changes=None):
        return fresh_network(BACKBONE, folder, changes).feature_maps([image])[0].values

    monkeypatch.setattr(transformers_network, "convert", counted)
    expected = features()
    assert torch.equal(features(), expected)
    features({"extract.side": 100})
    assert made == [True]

    (weights,) = kept.glob("*.bin")
    weights.write_bytes(bytes(weights.stat().st_size))
    assert torch.equal(features(), expected)
    assert torch.equal(features(INT8), features(INT8))
    assert not torch.equal(features(INT8), expected)
    save_backbone(folder, seed=1)
    assert not torch.equal(features(), expected)
    assert made == [True, True, False, True]


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path, kept, caplog):
    (tmp_path / "assets").write_text("a file")
    assert isinstance(
        fresh_network(BACKBONE, save_backbone(tmp_path / "model")).core, CompiledNetwork
    )
    assert "cannot be written" in caplog.text


def test_a_trace_that_gives_other_results_is_refused():
    class ByWidth(torch.nn.Conv2d):
        def forward(self, pixels):
            return (super().forward(pixels) * (1 if int(pixels.shape[3]) > 8 else 2),)

    examples = conversion.noise_images([(6, 12), (9, 5)])
    with pytest.raises(conversion.ConversionError, match="other results"):
        conversion.convert(seed_weights(ByWidth(3, 4, 1)), examples, exact=True)


@pytest.mark.parametrize("cause", ["a convnext is not converted", "OpenVINO is missing"])
def test_without_the_runtime_float32_says_so_and_int8_is_refused(custom, cause, monkeypatch):
    family = "convnext" if "convnext" in cause else "dinov2"
    backbone = sets(f"{BACKBONE}={save_backbone(custom.folder / 'model', family)}")
    if "missing" in cause:
        for module in (transformers_network, networks):
            monkeypatch.setattr(module, "find_spec", lambda name: name != "openvino")
    refusal = custom("extract", *backbone, *sets("extract.precision=int8"), fails=True).stderr
    assert ("pip install openvino" if "missing" in cause else cause) in refusal
    assert not custom.files()
    remark = custom("extract", *backbone).stderr
    assert "slower" in remark and cause in remark


def test_each_precision_and_input_size_has_its_own_key(custom):
    detector = sets(
        f"detect.boxes={save_detector(custom.folder / 'model')}", "detect.unknown_objects=miss"
    )
    changes = [f"detect.precision={name}" for name in ("float32", "tf32", "bfloat16", "int8")]
    changes += ["detect.side=96", "detect.side=auto"]
    keys = [status(custom, *detector, *sets(change))["boxes"]["key"] for change in changes]
    assert len(set(keys)) == 5
    assert keys[0] == keys[-1]
    assert (
        "only on a GPU"
        in custom("detect", *detector, *sets(changes[1]), "--device", "cpu", fails=True).stderr
    )


def test_the_detectors_input_size(tmp_path):
    network = load_network("detect.boxes", save_detector(tmp_path), {"detect.side": 64})
    for size, shape in (((400, 300), (64, 85)), ((200, 600), (96, 32))):
        assert network.input_of(as_input(Image.new("RGB", size))).shape[1:] == shape
        assert network.batch_shape(size) == shape


def test_int8_is_refused_for_what_has_none():
    with pytest.raises(HoipipeError, match=r"colours.*int8"):
        find_network(BACKBONE, "colours", INT8)


def test_no_telemetry_is_loaded_and_signals_are_survived(tmp_path):
    script = f"""
import gc, signal, sys
from tests.helpers.images import find_network
networks = [find_network({BACKBONE!r}, sys.argv[1], changes)._load("cpu") for changes in ({{}}, {INT8})]
assert [name for name in sys.modules if name.startswith("openvino_telemetry")] == []
del networks[0], networks
gc.collect()
signal.signal(signal.SIGTERM, lambda *_: print("survived"))
signal.raise_signal(signal.SIGTERM)
"""
    environment = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(Path(__file__).parents[3])}
    command = [sys.executable, "-c", script, save_backbone(tmp_path / "model")]
    assert subprocess.check_output(command, env=environment, text=True) == "survived\n"
    assert not (tmp_path / "home/intel").exists()


def save_rt_detr(folder):
    """A detector whose input always has one size."""
    torch.manual_seed(0)
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    widths = dict.fromkeys(
        ("d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 32
    )
    channels = {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3}
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        decoder_layers=1,
        num_queries=5,
        num_labels=2,
        **widths,
        **channels,
    )
    seed_weights(transformers.RTDetrForObjectDetection(config)).save_pretrained(folder)
    transformers.RTDetrImageProcessor(size={"height": 128, "width": 128}).save_pretrained(folder)
    return folder


def test_a_detector_of_one_input_size_converts_whatever_its_type(tmp_path):
    image = Image.effect_noise((90, 60), 60).convert("RGB")
    network = load_network("detect.boxes", save_rt_detr(tmp_path), {"detect.side": 90})
    inputs = network.processor(image, size={"height": 96, "width": 96}, return_tensors="pt")
    with torch.no_grad():
        output = network.load_model()(**inputs)
    (expected,) = network.processor.post_process_object_detection(output, 0, [image.size[::-1]])
    (found,) = network.detect([as_input(image)])
    assert isinstance(network.core, CompiledNetwork)
    np.testing.assert_allclose(found.box, expected["boxes"], atol=0.01)
    assert len(next(load_network("detect.boxes", tmp_path, INT8).detect([as_input(image)]))) == 5


@pytest.mark.parametrize(
    ("processor", "is_measured", "precision"),
    [("x86_64", True, "int8"), ("x86_64", False, "float32"), ("aarch64", True, "float32")],
)
def test_auto_is_int8_only_for_measured_weights_on_a_processor_that_has_it(
    tmp_path, kept, monkeypatch, processor, is_measured, precision
):
    def backbone(precision):
        return fresh_network(BACKBONE, tmp_path / "model", {"extract.precision": precision})

    weights = save_backbone(tmp_path / "model") / "model.safetensors"
    monkeypatch.setattr(quantisation, "RANGES_FOLDER", tmp_path)
    if is_measured:
        exact = backbone("float32")
        core = exact.core_of(exact.load_model())
        layers = int8_layers(core, exact.takes_int8)
        ranges = quantisation.input_ranges(core, layers, [exact.input_of(scene())[None]])
        quantisation.save_peaks(checksum(weights), ranges.values())
    monkeypatch.setattr(
        transformers_network, "platform", SimpleNamespace(machine=lambda: processor)
    )
    found, expected = (backbone(name).feature_maps([scene()])[0] for name in ("auto", precision))
    assert torch.equal(found.values, expected.values)


@pytest.mark.parametrize("is_shuffled_whole", [True, False])
def test_a_detectors_queries_may_come_in_another_order(
    tmp_path, kept, monkeypatch, is_shuffled_whole
):
    run = CompiledNetwork.__call__

    def shuffled(network, pixels):
        logits, boxes = run(network, pixels)
        return logits.roll(1, 1), boxes.roll(int(is_shuffled_whole), 1)

    monkeypatch.setattr(CompiledNetwork, "__call__", shuffled)
    network = fresh_network("detect.boxes", save_rt_detr(tmp_path / "model"))
    assert isinstance(network.core, CompiledNetwork) == is_shuffled_whole


def test_a_conversion_that_failed_is_not_tried_again(tmp_path, kept, monkeypatch):
    folder = save_backbone(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(conversion, "FLOAT_TOLERANCE", -1)
        assert "gives other results" in fresh_network(BACKBONE, folder).remark
    (note,) = kept.glob("*.failed")
    assert f"gives other results (delete {note} to" in fresh_network(BACKBONE, folder).remark
    note.unlink()
    assert isinstance(fresh_network(BACKBONE, folder).core, CompiledNetwork)


def test_the_next_conversion_deletes_what_a_killed_one_left(tmp_path, kept):
    script = """
import os, pathlib, signal, sys
from hoipipe.data.files import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])) as scratch:
    (scratch / "half.bin").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    subprocess.run([sys.executable, "-c", script, kept], check=False)
    assert list(kept.glob("*/half.bin"))
    fresh_network(BACKBONE, save_backbone(tmp_path / "model"))
    assert not list(kept.glob("*/"))
