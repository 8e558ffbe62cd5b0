"""The index of an artifact's shards, held to a reading of every manifest."""

import os

import hypothesis
import numpy as np
from hypothesis import given

from hoipipe.cache import artifact, index, memo
from hoipipe.cache.artifact import Artifact
from hoipipe.data.files import checksum
from tests.helpers.strategies import generators


def boxes_in(folder):
    return Artifact(folder, "boxes", ".parquet", 1, {}, {}, {})


def write(boxes, items):
    records = [{"score": np.array([item])} for item in items]
    return boxes.write_shard(np.array(items, np.uint64), list(map(str, items)), records, {})


def literal(boxes, item):
    for stored, manifest in boxes.manifests():
        held = np.frombuffer(bytes.fromhex(manifest["items"]), ">u8").tolist()
        if item in held:
            return stored.path, held.index(item)
    return None


def located(boxes, items):
    places = boxes.locate(np.array(items, np.uint64))
    return [
        (places.shards[shard].path, position) if shard >= 0 else None
        for shard, position in zip(places.shard, places.position, strict=True)
    ]


@given(generators)
@hypothesis.settings(max_examples=30)
def test_a_lookup_finds_what_the_manifests_hold(tmp_path_factory, random):
    boxes, shards = boxes_in(tmp_path_factory.mktemp("cache")), []
    for number in range(8):
        shards.append(write(boxes, [10 * number + n for n in range(random.integers(1, 5))]))
        file, harm = boxes.folder / index.INDEX, random.integers(6)
        if harm == 0:
            file.unlink()
        elif harm == 1:
            os.truncate(file, 5)
        elif harm == 2:
            shards[random.integers(len(shards))].withdraw()
        if harm < 2:
            index._COMPARED.clear()  # whatever killed the writer, the next lookup is a new process's
        items = random.integers(10 * number + 5, size=12).tolist()
        assert located(boxes, items) == [literal(boxes, item) for item in items]


def test_a_lookup_reads_only_the_manifests_that_it_needs(tmp_path, monkeypatch):
    boxes, read, reader = boxes_in(tmp_path), [], artifact.read_checked_json
    shards = [write(boxes, [number]) for number in range(30)]
    (boxes.folder / index.INDEX).unlink()  # as 0.1.0 left it
    assert located(boxes, [3]) == [(shards[3].path, 0)]
    index._COMPARED.clear()
    monkeypatch.setattr(
        artifact, "read_checked_json", lambda path: read.append(path) or reader(path)
    )
    assert located(boxes, [7, 99]) == [(shards[7].path, 0), None]
    assert read == [artifact.manifest_of(shards[7].path)]


def test_one_files_memo_does_not_grow_with_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(memo, "SETTLED_NS", 0)
    for number in range(30):
        (tmp_path / str(number)).write_text("content")
        memo.remember(tmp_path / "cache", tmp_path, [str(number)], checksum)
    assert max(path.stat().st_size for path in (tmp_path / "cache/memo").iterdir()) < 500
