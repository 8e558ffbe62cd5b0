"""The model zoo's architectures with seeded weights, against detectron2's own predictor."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from hoipipe.data.boxes import clip
from hoipipe.data.images.decoding import load_image
from hoipipe.errors import HoipipeError
from hoipipe.settings.stage_settings import Detectron2Settings
from tests.helpers.golden import BOXES, decoded, hold_to_record, scene, seed_weights, sums
from tests.helpers.images import as_input, as_instances, find_network, load_network
from tests.helpers.project import sets, status

pytestmark = pytest.mark.detectron2
SMALLER = """
_BASE_: {base}
INPUT: {{MIN_SIZE_TEST: 224, MAX_SIZE_TEST: 320}}
TEST: {{DETECTIONS_PER_IMAGE: 6}}
MODEL:
  PIXEL_STD: [57.0, 57.0, 57.0]
  RPN: {{POST_NMS_TOPK_TEST: 30}}
  ROI_KEYPOINT_HEAD: {{CONV_DIMS: [32, 32]}}
  ROI_MASK_HEAD: {{CONV_DIM: 32}}
"""


def configured(config, weights=""):
    from detectron2.config import get_cfg

    settings = get_cfg()
    settings.merge_from_file(str(config))
    settings.MODEL.DEVICE, settings.MODEL.WEIGHTS = "cpu", str(weights)
    return settings


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """One model in the zoo's pickle format, and one as training saves it."""
    from detectron2 import model_zoo
    from detectron2.modeling import build_model

    folder, values = tmp_path_factory.mktemp("detectron2"), {}
    for role, suffix in (("detector", "pkl"), ("poser", "pth")):
        config, weights = folder / f"{role}.yaml", folder / f"{role}.{suffix}"
        config.write_text(
            SMALLER.format(
                base=model_zoo.get_config_file(getattr(Detectron2Settings(), role) + ".yaml")
            )
        )
        torch.manual_seed(0)
        state = build_model(configured(config)).state_dict()
        for name in state:
            if name.endswith("conv3.norm.weight"):  # keeps the untrained residual sums in range
                state[name] *= 0.2
        state["roi_heads.box_predictor.cls_score.bias"][0] = 6
        if role == "detector":
            state["roi_heads.mask_head.predictor.weight"] *= 1000
            arrays = {name: tensor.numpy() for name, tensor in state.items()}
            weights.write_bytes(pickle.dumps({"model": arrays, "__author__": "test"}, 2))
        else:
            torch.save({"model": state}, weights)
        values |= {f"detectron2.{role}": str(config), f"detectron2.{role}_weights": str(weights)}
    return values


def load(setting, values):
    return load_network(setting, "detectron2", values)


def predicted(files, role, image):
    from detectron2.engine import DefaultPredictor

    predictor = DefaultPredictor(
        configured(files[f"detectron2.{role}"], files[f"detectron2.{role}_weights"])
    )
    instances = predictor(np.asarray(image.pixels)[:, :, ::-1])["instances"]
    assert len(instances) > 1
    return instances


def test_boxes_and_masks_equal_the_predictors(files, photos):
    image, ours = as_input(load_image(photos[0], False)), load("detect.boxes", files)
    expected, (found,) = predicted(files, "detector", image), ours.detect([image])
    np.testing.assert_allclose(clip(found.box, *image.size), expected.pred_boxes.tensor, atol=0.01)
    np.testing.assert_allclose(found.score, expected.scores, atol=1e-5)
    assert set(found.category) == {"person"}
    masks = np.stack(list(decoded(ours.segment(image, found), image)))
    assert masks.any()
    assert (masks != expected.pred_masks.numpy()).sum() <= 1e-3 * masks.sum()


def test_keypoints_equal_the_predictors(files, photos):
    image = as_input(load_image(photos[0], False))
    expected = predicted(files, "poser", image)
    found = load("detect.keypoints", files).estimate_poses(
        image, as_instances(expected.pred_boxes.tensor.numpy())
    )
    np.testing.assert_allclose(found, expected.pred_keypoints, atol=0.01)


def test_weights_for_another_model_are_refused(files):
    with pytest.raises(HoipipeError, match="do not fit"):
        load(
            "detect.boxes",
            files | {"detectron2.detector_weights": files["detectron2.poser_weights"]},
        )


def test_all_seven_stages(files, untrained):
    places = ("detect.boxes", "detect.masks", "detect.keypoints", "extract.backbone")
    changes = sets(*(f"{k}={v}" for k, v in (files | dict.fromkeys(places, "detectron2")).items()))
    assert untrained.scores(*changes)["predictions"] > 0
    assert {"masks", "keypoints", "part_crops", "metrics"} <= {
        name.split("/")[0] for name in untrained.files()
    }
    assert untrained.rebuilt(*changes) == set()


def test_the_detectors_names_are_known_before_it_is_loaded(files):
    network = find_network("detect.boxes", "detectron2", files)
    assert list(network.weights.categories) == network.open("cpu").names


def test_its_results_move_only_with_its_version(files):
    network = copy.deepcopy(load("detect.boxes", files))
    seed_weights(network.model)
    (features,) = network.feature_maps([scene()])
    masks = decoded(network.segment(scene(), as_instances(BOXES, ["person", "horse"])), scene())
    hold_to_record("rcnn:Rcnn", sums(features.values, features.summary, *masks), 1e-2)


@pytest.mark.parametrize(
    "setting", [f"detectron2.{name}" for name in Detectron2Settings.model_fields]
)
def test_each_of_its_settings_is_in_the_keys_of_what_it_gives(files, untrained, setting):
    def keys(values):
        places = dict.fromkeys(
            ("detect.boxes", "detect.keypoints", "extract.backbone"), "detectron2"
        )
        lines = status(untrained, *sets(*map("=".join, (values | places).items())))
        return {kind: lines[kind]["key"] for kind in ("boxes", "maps", "keypoints")}

    other = untrained.folder / Path(files[setting]).name
    other.write_bytes(Path(files[setting]).read_bytes() + b"\n")
    changed = {
        kind for kind, _ in keys(files).items() - keys(files | {setting: str(other)}).items()
    }
    assert changed == ({"keypoints"} if "poser" in setting else {"boxes", "maps", "keypoints"})


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("retinanet_R_50_FPN_1x", "RetinaNet"),
        ("faster_rcnn_R_50_C4_1x", "Res5ROIHeads"),
        ("rpn_R_50_FPN_1x", "ProposalNetwork"),
        ("fast_rcnn_R_50_FPN_1x", "PrecomputedProposals"),
    ],
)
def test_a_zoo_model_that_is_no_fpn_rcnn_is_refused_before_its_download(name, part):
    changes = {"detectron2.detector": f"COCO-Detection/{name}"}
    with pytest.raises(HoipipeError, match=f"FPN.*{part}"):
        find_network("detect.boxes", "detectron2", changes, download=False)


def test_a_batch_gives_what_single_images_do(files, photos):
    pixels = load_image(photos[0], False)
    images = [as_input(photo) for photo in (pixels, pixels.resize((200, 330)), pixels.rotate(180))]
    detector, poser = load("detect.boxes", files), load("detect.keypoints", files)
    boxes = list(detector.detect(images))
    together = (detector.feature_maps(images), detector.segment_batch(images, boxes))
    poses = poser.estimate_batch(images, boxes)
    for image, found, features, masks, joints in zip(images, boxes, *together, poses, strict=True):
        np.testing.assert_allclose(found.box, next(detector.detect([image])).box, atol=0.01)
        np.testing.assert_allclose(
            features.values, detector.feature_maps([image])[0].values, atol=1e-3
        )
        assert (
            np.mean(
                np.not_equal(
                    *(
                        decoded(encoded, image)
                        for encoded in (masks, detector.segment(image, found))
                    )
                )
            )
            < 1e-4
        )
        np.testing.assert_allclose(joints, poser.estimate_poses(image, found), atol=0.01)
