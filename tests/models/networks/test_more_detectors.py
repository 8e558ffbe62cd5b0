"""RT-DETR, D-FINE, OWLv2 and checkpoints of the original DETR, all with seeded weights."""

import os

import numpy as np
import pytest
import torch
import transformers

import hoipipe as api
from hoipipe.errors import HoipipeError
from hoipipe.stages.select import recentred
from references.original_detr import OriginalDetr
from references.tool_files.rows import COCO_IDS, COCO_ORDER
from tests.helpers.golden import hold_to_record, scene, sums
from tests.helpers.images import as_input, find_network, load_network
from tests.helpers.project import sets, stored_records
from tests.helpers.tiny_networks import save_owlv2, save_real_time_detector

NAMES = ("cup", "hard hat", "person")


def assert_among(found, expected):
    """Each box is one of a pipeline's, which cuts its corners to whole pixels."""
    assert len(set(found.score.round(3))) > len(found) / 2
    for box, score, name in zip(found.box, found.score, found.category, strict=True):
        assert any(
            entry["label"].endswith(name)
            and abs(entry["score"] - score) < 2e-3
            and np.abs(list(entry["box"].values()) - box).max() < 1.1
            for entry in expected
        )


@pytest.mark.parametrize("family", ["rtdetr", "dfine"])
def test_real_time_detectors_equal_transformers_pipeline(tmp_path, family):
    folder, image = save_real_time_detector(tmp_path, family), scene()
    (found,) = load_network("detect.boxes", folder).detect([image])
    expected = transformers.pipeline("object-detection", str(folder))(image.pixels, threshold=0)
    assert len(found) == len(expected)
    assert_among(found, expected)


def test_owlv2_equals_transformers_pipeline_on_wide_and_tall_images(tmp_path):
    folder = save_owlv2(tmp_path)
    detector = find_network("detect.boxes", folder, objects=["Hard_hat", "cup"]).open("cpu")
    pipeline = transformers.pipeline("zero-shot-object-detection", str(folder))
    for pixels in (scene().pixels, scene().pixels.resize((150, 330))):
        (found,) = detector.detect([as_input(pixels)])
        expected = pipeline(pixels, [f"a photo of a {name}" for name in NAMES], threshold=0)
        assert len(found) * len(NAMES) == len(expected)
        assert found.score[0] == pytest.approx(expected[0]["score"], abs=2e-3)
        assert_among(found, expected)
    hold_to_record("owlv2:Detector", sums(found.box, found.score), 5e-3)


def test_owlv2_on_a_gpu(gpu, tmp_path):
    network = find_network("detect.boxes", save_owlv2(tmp_path), objects=NAMES)
    (expected,) = network.open("cpu").detect([scene()])
    with gpu.active():
        found, _ = network.open("cuda").detect([scene(), scene()])
    np.testing.assert_allclose(found.score, expected.score, atol=0.01)


@pytest.mark.parametrize("family", ["owlv2", "rtdetr", "dfine"])
def test_in_bfloat16_the_backbone_is_halved_and_the_boxes_are_not(tmp_path, family):
    folder = (
        save_owlv2(tmp_path) if family == "owlv2" else save_real_time_detector(tmp_path, family)
    )

    def boxes(precision):
        changes = {"detect.precision": precision}
        detector = find_network("detect.boxes", folder, changes, objects=NAMES).open("cpu")
        return detector.queries(detector.input_of(scene())[None])[1]

    halved = boxes("bfloat16")
    assert not torch.equal(halved, halved.bfloat16().float())
    assert not torch.equal(halved, boxes("float16"))


def test_owlv2_is_asked_for_the_heads_objects_and_they_are_in_its_key(custom):
    changes = sets(f"detect.boxes={save_owlv2(custom.folder / 'owlv2')}")
    assert "boxes" in custom.rebuilt(*changes)
    assert custom.rebuilt(*changes) == set()
    for split in ("train", "test"):
        custom.write(split, [row | {"object": "helmet"} for row in custom.rows(split)])
    assert "boxes" in custom.rebuilt(*changes)
    custom.write("train", [row | {"object": "very " * 9 + "long"} for row in custom.rows("train")])
    custom.write("test", [row | {"object": "person"} for row in custom.rows("test")])
    assert "tokens" in custom("detect", *changes, fails=True).stderr


def test_with_owlv2_a_verb_may_name_any_object(shared, tmp_path):
    settings = {"detect.boxes": save_owlv2(tmp_path), "detect.precision": "float32"}
    model = api.Predictor("fast", ["wear:helmet"], settings=settings)
    (detector,) = (own for own in model._opened.values() if hasattr(own, "prompts"))
    assert {"helmet", "person"} <= set(detector.names)
    assert {triplet.object for triplet in model(scene().pixels, 0).triplets} <= {"helmet"}


def test_scores_are_recentred_only_for_detectors_that_need_it(custom):
    assert recentred(np.array([0, 0.3, 0.85, 1]), 0.3) == pytest.approx(
        [0, 0.5, 0.994, 1], abs=1e-3
    )
    custom.write_results([entry | {"score": 0.35} for entry in custom.entries()])
    custom("detect", *sets("detect.midpoint=0.3", "detect.human_score=0.3"))
    records = stored_records(custom.cache)
    assert records["boxes", "test0.jpg", "score"] == pytest.approx([0.35] * 2)
    assert records["selection", "test0.jpg", "score"] == pytest.approx([0.612] * 2, abs=1e-3)

    def midpoint(source, **settings):
        run = api.Experiment("custom", custom.root, settings={"detect.boxes": source} | settings)
        return run._run(download=False).perception.nodes[1].settings().get("detect.midpoint")

    folder = save_real_time_detector(custom.folder / "rtdetr", "rtdetr")
    assert [midpoint(folder), midpoint("detr"), midpoint(custom.results)] == [0.3, None, None]
    assert midpoint(folder, **{"detect.midpoint": 0}) is None


@pytest.mark.parametrize(
    ("name", "key", "outputs"),
    [("detr-r50-hicodet.pth", "model_state_dict", 81), ("detr-r50-dc5.pth", "model", 92)],
)
def test_a_checkpoint_gives_the_original_detrs_boxes(tmp_path, monkeypatch, name, key, outputs):
    monkeypatch.setattr(
        "hoipipe.models.networks.transformers_network.find_spec", lambda _: None
    )  # its conversion is that of the hub's DETR
    original, image = OriginalDetr(outputs, dilated="dc5" in name).eval(), scene()
    torch.save({key: original.state_dict(), "epoch": 3}, tmp_path / name)
    detector = load_network("detect.boxes", tmp_path / name, {"detect.side": 128})
    (found,) = detector.detect([image])
    probabilities, boxes = original(detector.input_of(image)[None])
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
    np.testing.assert_allclose(found.box, corners.numpy() * np.tile(image.size, 2), atol=0.05)
    np.testing.assert_allclose(found.score, probabilities.amax(1), atol=1e-3)
    names = (
        dict(enumerate(COCO_ORDER)) if outputs == 81 else {n: name for name, n in COCO_IDS.items()}
    )
    assert found.category.tolist() == [names.get(n, "") for n in probabilities.argmax(1).tolist()]
    assert np.ptp(found.box, axis=0).max() > 1


class Sneaky:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_checkpoint_that_is_not_one_is_refused_and_runs_nothing(tmp_path):
    path = tmp_path / "detr.pth"
    for content, message in (
        ({"model": Sneaky(tmp_path / "ran")}, r"detr\.pth: .*run code"),
        ({"model": {"weight": torch.zeros(9)}}, r"detr\.pth: .*lacks"),
    ):
        torch.save(content, path)
        with pytest.raises(HoipipeError, match=message):
            load_network("detect.boxes", path)
    assert not (tmp_path / "ran").exists()
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(HoipipeError, match=r"detr\.pth: .*cut off"):
        load_network("detect.boxes", path)


@pytest.mark.parametrize("stored", [torch.zeros(2), [1], {"model": "resnet"}])
def test_a_file_of_other_tensors_is_no_checkpoint(tmp_path, stored):
    torch.save(stored, tmp_path / "other.pth")
    with pytest.raises(HoipipeError, match=r"other\.pth: .*not a checkpoint"):
        load_network("detect.boxes", tmp_path / "other.pth")
