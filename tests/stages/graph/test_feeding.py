"""Batches across images: they change no result, and they are full."""

import json
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from hoipipe.models.perception.interfaces import PerceptionModel
from hoipipe.pipeline.execution.build import LONG_TASK
from hoipipe.pipeline.execution.tasks import by_aspect
from hoipipe.stages.graph.feeding import batches_by_shape, feed
from tests.helpers.images import load_network
from tests.helpers.project import sets, stored_records
from tests.helpers.tiny_networks import SAVERS, save_backbone, save_detector


def test_batches_change_no_result(custom):
    for number in range(0, 18, 4):  # so that there are several shapes
        path = custom.image(f"train{number}.jpg")
        Image.open(path).resize((420, 330)).save(path)
    folders = {setting: save(custom.folder / setting) for setting, save in SAVERS.items()}
    folders["extract.backbone"] = save_backbone(custom.folder / "fine", "fine")
    networks = sets(
        *(f"{name}={folder}" for name, folder in folders.items()), "detect.unknown_objects=miss"
    )

    def records(*options):
        shutil.rmtree(custom.cache, ignore_errors=True)
        custom("score", *networks, *options)
        return stored_records(custom.cache)

    singly, batched = records(), records("--batch-size", 4, "--shard-size", 5)
    assert singly.keys() == batched.keys() > {("scores", "test0.jpg", "verb_score")}
    for name, values in singly.items():
        np.testing.assert_allclose(batched[name], values, atol=1e-5, err_msg=str(name))


@pytest.mark.parametrize("setting", ["detect.boxes", "extract.backbone"])
def test_batches_are_three_quarters_full_on_hicodet(shared, tmp_path, setting):
    files = sorted((shared / "datasets/hicodet").glob("instances_*2015.json"))
    sizes = np.concatenate([json.loads(path.read_bytes())["size"] for path in files])
    if setting == "detect.boxes":
        network = load_network(setting, save_detector(tmp_path))
        network.size = {"shortest_edge": 800, "longest_edge": 1333}
    else:
        network = load_network(setting, save_backbone(tmp_path))
    images = [SimpleNamespace(size=tuple(size)) for size in sizes[by_aspect(sizes)].tolist()]
    tasks = [images[first : first + LONG_TASK] for first in range(0, len(images), LONG_TASK)]
    batches = sum(len(batches_by_shape(network, task, 16)) for task in tasks)
    assert len(images) / batches >= 12


def test_a_batch_starts_while_the_next_is_read_and_the_last_is_finished():
    second_is_read, second_has_started = threading.Event(), threading.Event()

    class Network(PerceptionModel):
        def read_ahead(self, image):
            if image.row == 1:
                second_is_read.set()
            return image

    def start(images):
        assert second_is_read.wait(20)
        if images[0].row == 1:
            second_has_started.set()
        return (second_has_started.wait(20) for _ in images)

    shard = SimpleNamespace(
        device="cpu", batch_size=None, image=lambda row: SimpleNamespace(row=row, size=(1, 1))
    )
    assert list(feed(shard, Network(), range(3), start)) == [(0, True), (1, True), (2, True)]
