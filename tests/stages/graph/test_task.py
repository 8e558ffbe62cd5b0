"""Batches of several images, as a GPU gets them, give what single images do."""

import shutil

import h5py
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from hoipipe.models.perception.implementations.detr import TransformersDetector
from hoipipe.stages.graph import task
from tests.helpers.project import sets
from tests.helpers.tiny_networks import save_backbone, save_detector, save_vitpose


def test_batches_change_no_result(own, monkeypatch):
    for number in range(0, 18, 4):  # so that a batch holds several shapes
        path = own.image(f"train{number}.jpg")
        Image.open(path).resize((420, 330)).save(path)
    networks = sets(
        f"detect.boxes={save_detector(own.folder / 'detector')}",
        f"detect.keypoints={save_vitpose(own.folder / 'vitpose')}",
        f"extract.backbone={save_backbone(own.folder / 'backbone', 'fine')}",
        "detect.unknown_objects=miss",
    )
    sizes, detect = [], TransformersDetector.detect

    def counted(detector, images):
        sizes.append(len(images))
        return detect(detector, images)

    def records():
        shutil.rmtree(own.cache, ignore_errors=True)
        own("extract", *networks, "--shard-size", 100)
        return stored_arrays(own.cache)

    monkeypatch.setattr(TransformersDetector, "detect", counted)
    singly = records()
    assert set(sizes) == {1}
    monkeypatch.setitem(task.BATCH_SIZES, "cpu", 4)
    batched = records()
    assert sizes[27:] == [4, 4, 4, 4, 2, 4, 4, 1]
    assert (
        singly.keys()
        == batched.keys()
        >= {("keypoints", "test0.jpg", "keypoints"), ("part_crops", "train0.jpg", "values")}
    )
    for name, values in singly.items():
        rounding = 1 if values.dtype == np.uint8 else 0.05
        np.testing.assert_allclose(
            batched[name].astype(float), values, atol=rounding, err_msg=str(name)
        )


def stored_arrays(cache):
    """Every numeric field of every shard, by its kind, its first image and its name."""
    arrays = {}
    for path in cache.glob("*/*/*.h5"):
        with h5py.File(path) as file:
            arrays |= {
                (path.parts[-3], file["image"][0].decode(), name): file[name][:]
                for name in file["edges"]
            }
    for path in cache.glob("*/*/*.parquet"):
        columns = pq.read_table(path).to_pydict()
        first = columns.pop("image")[0]
        columns.pop("category", None)
        arrays |= {
            (path.parts[-3], first, name): np.array(values) for name, values in columns.items()
        }
    return arrays
