"""Each network's batches on a GPU, held to its single images on the CPU."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

from hoipipe.data.datasets.demo import Picture
from references.seeded_networks import save_full_size
from tests.helpers.golden import BOXES, decoded
from tests.helpers.images import as_input, as_instances, load_network
from tests.helpers.tiny_networks import SAVERS

# The largest error, as a share of how much the results differ from one image to the next.
TOLERANCES = {"float32": 0.1, "tf32": 0.1, "float16": 0.15, "bfloat16": 0.5}


def images():
    """Two that the networks take at one shape, and one at another."""
    pictures = []
    for seed, size in enumerate([(384, 256), (350, 420), (576, 384)]):
        picture = Picture(seed, np.random.default_rng(seed))
        picture.fill()
        pixels = picture.image.resize(size, Image.Resampling.BICUBIC).point(
            lambda v, n=seed: v / (1 + n)
        )
        pixels.paste("white", (90, 60 + 40 * seed, 120, 90 + 40 * seed))
        pictures.append(as_input(pixels))
    return pictures


def results(setting, network, batch):
    """A row of numbers per image, of one length."""
    prompts = [as_instances(BOXES[: 1 + (image.size[0] > 380)]) for image in batch]
    if setting == "detect.boxes":
        found = zip(batch, network.detect(batch), strict=True)
        return [
            np.append(result.box / np.tile(image.size, 2), result.score) for image, result in found
        ]
    if setting == "detect.masks":
        found = zip(batch, network.segment_batch(batch, prompts), strict=True)
        return [decoded(result, image)[0][:256, :350].ravel() * 1.0 for image, result in found]
    if setting == "detect.keypoints":
        return [result[0].ravel() for result in network.estimate_batch(batch, prompts)]
    return [
        result.values[:, :8, :8].cpu().numpy().ravel() for result in network.feature_maps(batch)
    ]


@pytest.fixture(scope="module")
def on_cpu(gpu, tmp_path_factory):
    @cache
    def folder_and_results(setting):
        folder = tmp_path_factory.mktemp("network")
        save_full_size(setting, folder) if gpu.full_size else SAVERS[setting](folder)
        network = load_network(setting, folder)
        return folder, np.array([results(setting, network, [image])[0] for image in images()])

    return folder_and_results


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("setting", SAVERS)
def test_a_batch_gives_what_the_cpu_does(gpu, on_cpu, setting, precision):
    folder, expected = on_cpu(setting)
    changes = {f"{setting.partition('.')[0]}.precision": precision}
    with gpu.active():
        found = np.array(results(setting, load_network(setting, folder, changes, "cuda"), images()))
    spread = np.abs(expected - expected.mean(0)).mean()
    error = np.abs(found - expected).mean()
    print(f"{setting} in {precision}: {error / spread:.4f} of the spread")
    assert spread > 1e-4
    assert error < TOLERANCES[precision] * spread


@pytest.mark.parametrize("setting", SAVERS)
def test_starting_a_batch_does_not_wait_for_the_gpu(gpu, on_cpu, setting):
    folder, _ = on_cpu(setting)
    batch = images()
    prompts = [as_instances(BOXES)] * len(batch)
    with gpu.active():
        network = load_network(setting, folder, device="cuda")
        start = {
            "detect.boxes": lambda: network.detect(batch),
            "detect.masks": lambda: network.segment_batch(batch, prompts),
            "detect.keypoints": lambda: network.estimate_batch(batch, prompts),
            "extract.backbone": lambda: network.feature_maps(batch),
        }[setting]
        list(start())  # the first one sends its constants
        with gpu.without_waiting():
            started = start()
        assert len(list(started)) == len(batch)
