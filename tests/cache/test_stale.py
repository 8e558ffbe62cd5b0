"""A result is never stored under, or served for, a key that does not describe it."""

import json
import pickle
import shutil
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from hoipipe.errors import HoipipeError
from hoipipe.models.perception.weights import hub, zoo
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.task import ShardTask
from hoipipe.versions import VERSIONS
from tests.helpers.images import find_network
from tests.helpers.own import entry
from tests.helpers.project import FEATURES, TRAINED, as_released, description, sets
from tests.helpers.tiny_networks import save_backbone


def test_weights_that_are_replaced_while_the_process_lives_are_loaded_again(own, tmp_path):
    second = own.predictions(
        *sets(f"extract.backbone={save_backbone(tmp_path / 'second', seed=1)}")
    )
    shutil.rmtree(own.cache)
    option = sets(f"extract.backbone={save_backbone(tmp_path / 'backbone')}")
    assert own.predictions(*option) != second
    shutil.copy(tmp_path / "second/model.safetensors", tmp_path / "backbone")
    assert own.predictions(*option) == second


@contextmanager
def swapped(path, content):
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("within_the_task", [False, True])
@pytest.mark.parametrize("which", ["image", "results", "weights"])
def test_a_shard_whose_input_changed_meanwhile_is_not_kept(own, tmp_path, which, within_the_task):
    option = sets(f"extract.backbone={save_backbone(tmp_path / 'backbone')}")
    expected = own.predictions(*option)
    shutil.rmtree(own.cache)
    moved = [e | {"bbox": [e["bbox"][0] + 9, *e["bbox"][1:]]} for e in own.entries()]
    weights = save_backbone(tmp_path / "other", seed=1) / "model.safetensors"
    path, content = {
        "image": (own.image("test0.jpg"), own.image("test1.jpg").read_bytes()),
        "results": (own.results, json.dumps(moved).encode()),
        "weights": (tmp_path / "backbone/model.safetensors", weights.read_bytes()),
    }[which]
    call = ShardTask.__call__

    def disturbed(shard):
        if path not in shard.files:
            return call(shard)
        if not within_the_task:
            with swapped(path, content):
                return call(shard)
        compute = shard.compute

        def run(inputs):
            with swapped(path, content):
                return list(compute(inputs))

        shard.compute = run
        return call(shard)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ShardTask, "__call__", disturbed)
        assert f"{path} changed during the run" in own("evaluate", *option, fails=True).stderr
    assert own.predictions(*option) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("spatial", TRAINED),
        ("context", set()),
        ("backbones:Colours", FEATURES | TRAINED),
        ("detr:Detector", set()),
        ("object_parts", {"object_parts"} | TRAINED),
        ("metrics", {"metrics"}),
    ],
)
def test_a_raised_version_rebuilds_only_what_that_code_made(built, monkeypatch, name, expected):
    monkeypatch.setitem(VERSIONS, name, VERSIONS[name] + 1)
    assert built.rebuilt() == expected


def test_beta_is_applied_when_a_model_is_used(own):
    own("evaluate", *sets("regroup.beta=1"))
    model, out = own.model(), own.folder / "found"
    assert sum(description(model)["regroup"]["prior"]["exclusive"]) == 3

    (rider,) = [
        e for e in own.entries() if (e["file_name"], e["category"]) == ("test0.jpg", "person")
    ]
    own.write_results([*own.entries(), entry("test0.jpg", "person", [300, 200, 340, 290]), rider])
    exclusive = "--min-score", 0, *sets("regroup.method=exclusive", "regroup.min_score=0")

    def riders(*changes):
        own.predict([own.image("test0.jpg")], model, out, *exclusive, *sets(*changes))
        return pq.read_table(out / "predictions.parquet").num_rows

    assert (riders(), riders("regroup.beta=1")) == (1, 2)
    as_released(model)
    assert riders() == 1
    changed = own.predict([own.image("test0.jpg")], model, out, *sets("regroup.beta=1"), fails=True)
    assert "export it again" in changed.stderr


@pytest.fixture
def snapshots(tmp_path, monkeypatch):
    """A hub cache that is offline. `main` has moved to a commit of which only the config is here."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def offline(*_, **__):
        raise OSError("offline")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)

    def make(name, commit):
        home = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        whole = save_backbone(home / "snapshots" / commit)
        (home / "snapshots" / ("b" * 40)).mkdir()
        shutil.copy(whole / "config.json", home / "snapshots" / ("b" * 40))
        (home / "refs").mkdir()
        (home / "refs/main").write_text("b" * 40)
        (home / "refs/v1").write_text(commit)
        return str(whole)

    return make


def backbone(name):
    return find_network("extract.backbone", name).weights


def test_a_default_model_is_pinned_to_its_commit(snapshots):
    name = Settings.of({}).extract.backbone
    folder = snapshots(name, hub.PINNED[name])
    assert backbone(name).location == (folder,)


def test_any_model_can_be_named_with_a_revision_and_an_export_records_its_commit(snapshots, own):
    folder, pinned = snapshots("some/model", "a" * 40), f"some/model@{'a' * 40}"
    assert backbone("some/model@v1").location == backbone(pinned).location == (folder,)
    with pytest.raises(HoipipeError, match=f"This machine has {pinned}"):
        backbone("some/model")
    about = description(own.model(*sets("extract.backbone=some/model@v1")))
    assert about["perception"]["extract.backbone"] == pinned
    assert about["perception"]["detect.boxes"] == f"{hub.DETR}@{hub.PINNED[hub.DETR]}"


def test_a_cut_off_detectron2_download_is_fetched_again(tmp_path, monkeypatch):
    whole = pickle.dumps({"model": {"weights": b"." * 5000}}, 2)
    served = [whole[:3000], whole, whole]
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setitem(
        sys.modules, "detectron2.model_zoo", SimpleNamespace(get_checkpoint_url=str)
    )
    monkeypatch.setattr(
        "torch.hub.download_url_to_file",
        lambda _, path: (tmp_path / path).write_bytes(served.pop(0)),
    )

    def weights():
        return zoo._zoo_weights("COCO/model", "detectron2.detector", download=True)

    with pytest.raises(HoipipeError, match="cut off"):
        weights()
    assert list(tmp_path.iterdir()) == []
    assert weights().read_bytes() == weights().read_bytes() == whole
    weights().write_bytes(whole[:3000])
    assert (weights().read_bytes(), served) == (whole, [])
