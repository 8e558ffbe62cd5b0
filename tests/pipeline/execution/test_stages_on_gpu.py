"""The stages on a GPU, compared with their results on the CPU."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import hoipipe
from hoipipe.models.networks.detr import TransformersDetector
from hoipipe.models.training import prefetching, trainer
from tests.helpers.project import description, sets, stop_at, stored_records
from tests.helpers.tiny_networks import SAVERS, save_backbone

HEADS = ["spatial", "idn", "context", "text"]
ON_GPU, ON_CPU = ("--device", "cuda"), ("--device", "cpu")


def steadily(head):
    """Return options that train alike on any device: SGD (Adam magnifies rounding), no dropout."""
    return sets(f"train.head={head}", "train.optimizer=sgd", "train.rate=0.02", f"{head}.dropout=0")


def losses(result):
    history = description(result.stdout.strip())["history"]
    return [[epoch["loss"], epoch["held_out"]] for epoch in history]


def forget(project, *kinds):
    for kind in kinds:
        shutil.rmtree(project.cache / kind)


@pytest.fixture
def networks(custom):
    for number in range(0, 18, 4):  # so that there are two shapes
        path = custom.image(f"train{number}.jpg")
        Image.open(path).resize((420, 400)).save(path)
    folders = {setting: save(custom.folder / setting) for setting, save in SAVERS.items()}
    folders["extract.backbone"] = save_backbone(
        custom.folder / "fine", "fine"
    )  # whose crops are stored
    return {name: str(folder) for name, folder in folders.items()} | {
        "detect.unknown_objects": "miss"
    }


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, detect = [], TransformersDetector.detect

    def counted(detector, images):
        sizes.append(len(images))
        return detect(detector, images)

    monkeypatch.setattr(TransformersDetector, "detect", counted)
    return sizes


def test_perception_fills_its_batches_from_both_splits(gpu, custom, networks, batch_sizes):
    options = sets(*map("=".join, networks.items()))
    custom("detect", *options, *ON_CPU)
    boxes = stored_records(custom.cache)
    forget(custom, "boxes")
    batch_sizes.clear()
    with gpu.active():
        printed = custom("detect", *options, *ON_GPU).stderr
    assert "On 1 × " in printed
    assert sorted(batch_sizes) == [5, 6, 16]
    for name, values in stored_records(custom.cache, "boxes").items():
        np.testing.assert_allclose(
            values, boxes[name], rtol=0.02, atol=0.02 if "score" in name else 4
        )

    custom("extract", *options, *ON_CPU)
    expected = stored_records(custom.cache)
    forget(custom, "masks", "keypoints", "maps", "crops", "part_crops")
    with gpu.active():
        custom("extract", *options, *ON_GPU)
    found = stored_records(custom.cache)
    assert found.keys() == expected.keys() > {("crops", "test0.jpg", "values")}
    for name, values in expected.items():
        assert found[name].shape == values.shape
        if values.size and name[2] == "values":
            assert np.abs(found[name] - values).mean() < 2, name  # levels of 255


@pytest.mark.parametrize("head", HEADS)
def test_training_and_scoring_give_what_the_cpu_does(gpu, trained, head, monkeypatch):
    monkeypatch.setattr(prefetching, "WORTH_A_WORKER", 0)
    options = steadily(head)
    forget(trained, "models", "scores")
    expected = losses(trained("train", *options, *ON_CPU))
    forget(trained, "models")
    with gpu.active():
        found = losses(trained("train", *options, *ON_GPU))
        trained("score", *options, *ON_GPU)
    np.testing.assert_allclose(found, expected, rtol=0.02)
    batched = stored_records(trained.cache, "scores")
    forget(trained, "scores")
    trained("score", *options, *ON_CPU)
    for name, values in stored_records(trained.cache, "scores").items():
        np.testing.assert_allclose(batched[name], values, atol=1e-4, err_msg=str(name))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_a_training_step_does_not_wait_for_the_gpu(gpu, trained, head, precision, monkeypatch):
    learn = trainer.Trainer.learn

    def without_waiting(self, *arguments):
        if not self.state.step:  # which makes the optimizer's state
            return learn(self, *arguments)
        with gpu.without_waiting():
            return learn(self, *arguments)

    options = sets(f"train.head={head}", f"train.precision={precision}")
    monkeypatch.setattr(trainer.Trainer, "learn", without_waiting)
    with gpu.active():
        assert np.isfinite(losses(trained("train", *options, *ON_GPU))).all()


def test_cudnns_attention_is_left_out_and_then_put_back(gpu, trained, monkeypatch):
    attend = torch.nn.functional.scaled_dot_product_attention
    allowed = set()

    def watched(*arguments, **options):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    with gpu.active():
        trained("train", *sets("train.head=context", "train.precision=bfloat16"), *ON_GPU)
    assert allowed == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_resumed_training_agrees_with_a_straight_one(gpu, trained):
    options = [*steadily("context"), *ON_GPU]
    with gpu.active():
        with pytest.MonkeyPatch.context() as patch:
            stop_at(patch, 7)
            assert "saved at step 8" in trained("train", *options, fails=True).stderr
        resumed = losses(trained("train", *options))
        forget(trained, "models")
        np.testing.assert_allclose(resumed, losses(trained("train", *options)), rtol=0.02)


def test_the_docs_promise_the_same_weights_only_on_a_cpu():
    docs = (Path(__file__).parents[3] / "docs").glob("*.md")
    sentences = [text for page in docs for text in " ".join(page.read_text().split()).split(". ")]
    promises = [
        text for text in sentences if "very same weights" in text or "same predictions" in text
    ]
    assert promises
    assert [text for text in promises if "CPU" not in text] == []


def test_a_diverging_loss_leaves_a_finite_checkpoint(gpu, trained):
    options = sets("train.head=idn", "train.optimizer=sgd", "train.rate=1e30")
    with gpu.active():
        assert "not finite at step" in trained("train", *options, *ON_GPU, fails=True).stderr
    (checkpoint,) = trained.cache.glob("checkpoints/*/*.safetensors")
    assert description(checkpoint)["position"]["step"] == 0


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (torch.OutOfMemoryError, "CUDA out of memory"),
        (torch.AcceleratorError, "CUDA error: out of memory"),
        (RuntimeError, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)"),
    ],
)
def test_a_full_gpu_gets_smaller_batches_or_a_message(
    gpu, custom, networks, batch_sizes, monkeypatch, kind, words
):
    options, detect, room = sets(*map("=".join, networks.items())), TransformersDetector.detect, [0]

    def within_room(detector, images):
        if len(images) > room[0]:
            raise kind(words)
        return detect(detector, images)

    def full(*_):
        raise kind(words)

    monkeypatch.setattr(TransformersDetector, "detect", within_room)
    monkeypatch.setattr(trainer.Trainer, "learn", full)
    with gpu.active():
        assert "--batch-size" in custom("detect", *options, *ON_GPU, fails=True).stderr
        room[0] = 3
        assert "going on with --batch-size 2" in custom("detect", *options, *ON_GPU).stderr
        assert (sum(batch_sizes), max(batch_sizes)) == (27, 2)
        assert "a smaller train.batch" in custom("train", *options, *ON_GPU, fails=True).stderr


def test_the_python_api_gives_the_same_and_leaves_tf32_as_it_was(gpu, custom, request):
    backbone = sets(f"extract.backbone={save_backbone(custom.folder / 'backbone')}")
    model, photo = custom.folder / "model.safetensors", custom.image("test0.jpg")
    custom(
        "export",
        *backbone,
        *sets("train.head=context"),
        *ON_CPU,
        "--format",
        "model",
        "--out",
        model,
    )
    boxes = [([20, 20, 120, 250], "person", 0.9), ([90, 140, 260, 280], "horse", 0.8)]
    settings = {"detect.boxes": "none"}

    def scores(device):
        result = hoipipe.Predictor(model, device=device, settings=settings)(photo, 0, boxes)
        return {triplet.verb: triplet.score for triplet in result.triplets}

    expected = scores("cpu")
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = True
    with gpu.active():
        assert scores("cuda") == pytest.approx(expected, abs=0.01)
        assert hoipipe.predict(photo, model, 0, settings={"detect.boxes": str(custom.results)})
    assert expected
    assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32


def test_status_names_the_gpu_and_int8_stays_on_the_cpu(gpu, custom, networks):
    options = sets(*map("=".join, networks.items()), "detect.masks=box", "detect.keypoints=none")
    with gpu.active():
        forecast = json.loads(custom("status", "--json", *options).stdout)["forecast"]
        printed = custom("detect", *options, *sets("detect.precision=int8")).stderr
    assert forecast["device"].startswith("1 × ")
    assert "On the CPU" in printed
