import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from hoipipe.data import boxes, masks
from hoipipe.data.images.decoding import load_image
from hoipipe.errors import HoipipeError
from hoipipe.models.networks.torch_network import resize_as_pillow
from hoipipe.models.networks.vitpose import person_crops
from tests.helpers.golden import decoded
from tests.helpers.images import as_input, as_instances, find_network, load_network, save_copies
from tests.helpers.strategies import seeds
from tests.helpers.tiny_networks import save_backbone, save_vitpose

ODD_SIZES = [(1, 1), (3000, 2), (5, 900)]


def test_detr_equals_a_plain_transformers_call(photos):
    ours, name = load_network("detect.boxes", "detr"), "facebook/detr-resnet-50"
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    plain = transformers.DetrForObjectDetection.from_pretrained(name).eval()
    images = [load_image(path, False) for path in photos[:3]]
    for image, found in zip(images, ours.detect(list(map(as_input, images))), strict=True):
        with torch.inference_mode():
            output = plain(**processor(image, return_tensors="pt"))
        (expected,) = processor.post_process_object_detection(output, 0, [image.size[::-1]])
        np.testing.assert_allclose(found.box, expected["boxes"], atol=0.5)
        np.testing.assert_allclose(found.score, expected["scores"], atol=0.01)
        assert found.category.tolist() == [
            plain.config.id2label[n] for n in expected["labels"].tolist()
        ]


def test_detr_in_bfloat16_keeps_its_boxes_fine(photos):
    image = as_input(load_image(photos[0], False))
    (expected,) = load_network("detect.boxes", "detr").detect([image])
    (found,) = load_network("detect.boxes", "detr", {"detect.precision": "bfloat16"}).detect(
        [image]
    )
    errors = np.abs(found.box - expected.box)[expected.score > 0.9]
    assert 0 < np.median(errors) < 0.5


def test_every_form_of_a_photograph_gives_its_boxes(photos, tmp_path):
    detector, photo = load_network("detect.boxes", "detr"), load_image(photos[0], False)
    (expected,) = detector.detect([as_input(photo)])
    person = expected.box[
        np.argmax(
            boxes.area(expected.box) * (expected.category == "person") * (expected.score > 0.9)
        )
    ]
    for path in save_copies(photo, tmp_path):
        (found,) = detector.detect([as_input(load_image(path, upright=True))])
        assert boxes.iou(found.box[found.score > 0.8], person).max() > 0.9, path.name
    for found in detector.detect([as_input(Image.new("RGB", size)) for size in ODD_SIZES]):
        assert np.isfinite(found.box).all()


@pytest.mark.parametrize("count", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_sam_masks_agree_with_the_stored_ones(shared, photos, count):
    segmenter, overlaps = load_network("detect.masks", "sam"), []
    entries = json.loads((shared / "datasets/vcoco-mini/detections.json").read_text())
    for path in photos[:count]:
        image, stored = (
            as_input(load_image(path, False)),
            [e for e in entries if e["image_id"] == int(path.stem[-12:])],
        )
        prompts = boxes.from_xywh(np.array([entry["bbox"] for entry in stored]))
        for mask, entry in zip(
            decoded(segmenter.segment(image, as_instances(prompts)), image), stored, strict=True
        ):
            expected = masks.decode(entry["segmentation"]["counts"], *image.size) > 0
            overlaps.append((mask & expected).sum() / max((mask | expected).sum(), 1))
    print(f"mean IoU {np.mean(overlaps):.4f} over {len(overlaps)} masks")
    assert np.mean(overlaps) >= 0.9


def test_vitpose_finds_known_peaks_in_each_persons_box(tmp_path):
    poser, image = (
        load_network("detect.keypoints", save_vitpose(tmp_path)),
        Image.new("RGB", (640, 480)),
    )
    people, spots = (
        np.array([[40.0, 200, 160, 420], [400, 30, 560, 260], [250, 300, 300, 400]]),
        [(70, 380), (520, 90)],
    )
    for spot in spots:
        ImageDraw.Draw(image).circle(spot, 12, "white")
    poses = poser.estimate_poses(as_input(image), as_instances(people))
    np.testing.assert_allclose(
        poses[:2, :, :2], np.repeat(np.array(spots)[:, None], 17, 1), atol=10
    )
    assert (poses[:2, :, 2] > 0).all()
    assert not poses[2].any()  # nothing bright, so no joint is claimed
    for size in ODD_SIZES:
        assert poser.estimate_poses(
            as_input(Image.new("RGB", size)), as_instances([[0, 0, *size]])
        ).shape == (1, 17, 3)


def test_a_pose_model_with_other_joints_is_refused(tmp_path):
    with pytest.raises(HoipipeError, match="16 joints"):
        load_network("detect.keypoints", save_vitpose(tmp_path, 16))


@given(seeds)
@settings(max_examples=25)
def test_peoples_crops_equal_the_processors(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(40, 300, 2)
    pixels = random.integers(0, 256, (height, width, 3), np.uint8)
    people = random.uniform([0, 0, 1, 1], [width, height, width, height], (2, 4))
    options = {"do_rescale": False, "do_normalize": False, "return_tensors": "pt"}
    processor = transformers.VitPoseImageProcessor()
    expected = processor(Image.fromarray(pixels), boxes=[people.tolist()], **options)[
        "pixel_values"
    ]
    found = person_crops(torch.tensor(pixels).permute(2, 0, 1), people, 192, 256)
    assert ((found - expected).abs() > 1).float().mean() < 0.005  # a line on the image's very edge


@pytest.mark.parametrize(
    ("family", "stride"),
    [("dinov2", 14), ("vit", 16), ("resnet", 32), ("clip", 32), ("siglip", 16), ("fine", 8)],
)
def test_backbones_give_maps_whatever_the_batch(tmp_path, family, stride):
    backbone = load_network(
        "extract.backbone", save_backbone(tmp_path, family), {"extract.side": 448}
    )
    images = [
        as_input(Image.effect_noise(size, 60).convert("RGB"))
        for size in [(200, 100), (90, 180), (200, 100), *ODD_SIZES]
    ]
    together = backbone.feature_maps(images)
    assert together[0].stride == stride
    assert together[0].summary.shape == (16,)
    assert (find_network("extract.backbone", tmp_path).weights.stride < 14) == (stride < 14)
    assert together[0].values.shape == (16, 224 // stride, 448 // stride)
    for image, found in zip(images, together, strict=True):
        torch.testing.assert_close(
            found.values, backbone.feature_maps([image])[0].values, atol=1e-4, rtol=1e-4
        )


@given(seeds, st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_on_the_device_equals_pillows(seed, mode):
    random = np.random.default_rng(seed)
    old = random.integers(60, 200, 2)
    new = (old * random.uniform(0.4, 2)).astype(int).tolist()
    pixels = random.integers(0, 256, (*old, 3), np.uint8)
    expected = Image.fromarray(pixels)
    for size in ((new[1], int(old[0])), new[::-1]):  # Pillow 13 may take a tall image down first
        expected = expected.resize(size, Image.Resampling[mode.upper()])
    found = resize_as_pillow(torch.tensor(pixels).permute(2, 0, 1), *new, mode).permute(1, 2, 0)
    errors = np.abs(found.numpy() - np.array(expected))
    assert errors.max() <= 2
    assert errors.mean() < 0.1
