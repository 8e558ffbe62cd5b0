"""Finding a network's files: folders, the hub and detectron2's zoo."""

import json
import pickle
import re
import shlex
import shutil
import sys
from types import SimpleNamespace

import pytest
import transformers

from hoipipe.data.benchmarks import coco_categories
from hoipipe.errors import HoipipeError
from hoipipe.models.perception import detectron2_zoo, weights
from hoipipe.settings.run_settings import Settings
from tests.helpers.images import find_network, load_network
from tests.helpers.project import description, hoipipe, sets
from tests.helpers.tiny_networks import save_backbone


@pytest.mark.parametrize(
    ("value", "message"),
    [("dert", "did you mean 'detr'"), ("./nowhere/model", "no such folder.*detect.boxes")],
)
def test_a_missing_model_names_its_setting(value, message):
    with pytest.raises(HoipipeError, match=message):
        load_network("detect.boxes", value)


def test_a_model_of_the_wrong_kind_is_refused(tmp_path):
    with pytest.raises(HoipipeError, match="is a Dinov2Model"):
        load_network("detect.masks", save_backbone(tmp_path))


def test_a_detectors_names_leave_out_cocos_unused_ids(tmp_path):
    def names(labels):
        transformers.DetrImageProcessor().save_pretrained(tmp_path)
        (tmp_path / "config.json").write_text(json.dumps({"id2label": labels}))
        (tmp_path / "model.safetensors").touch()
        return find_network("detect.boxes", tmp_path).weights.categories

    coco = coco_categories()
    assert names({0: "N/A", 26: "hat"} | coco) == tuple(coco.values())
    assert names({0: "person", 1: "hat"}) == ("person", "hat")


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
    folder = snapshots(name, weights.PINNED[name])
    assert backbone(name).location == (folder,)


def test_any_model_can_be_named_with_a_revision_and_an_export_records_its_commit(snapshots, custom):
    folder, pinned = snapshots("some/model", "a" * 40), f"some/model@{'a' * 40}"
    assert backbone("some/model@v1").location == backbone(pinned).location == (folder,)
    with pytest.raises(HoipipeError, match=f"This machine has {pinned}"):
        backbone("some/model")
    about = description(custom.model(*sets("extract.backbone=some/model@v1")))
    assert about["perception"]["extract.backbone"] == pinned
    assert about["perception"]["detect.boxes"] == f"{weights.DETR}@{weights.PINNED[weights.DETR]}"


@pytest.mark.parametrize(
    ("changes", "lacking"),
    [
        (["detect.boxes=detr"], weights.DETR),
        (["detect.masks=sam"], "facebook/sam-vit-base"),
        (["detect.keypoints=some/poser"], "some/poser"),
        (["extract.backbone=some/backbone@v1"], "some/backbone"),
        (["train.head=context", "context.more_features=more", "features.more.backbone=a/b"], "a/b"),
        (["train.head=text", "text.model=some/siglip"], "some/siglip"),
        (["train.head=text", "text.close_ups=1"], weights.SIGLIP),
    ],
)
def test_offline_the_message_names_a_command_that_fetches_what_is_lacking(
    snapshots, untrained, tmp_path, monkeypatch, changes, lacking
):
    message = untrained("evaluate", *sets(*changes), fails=True).stderr
    assert "`hoipipe download --predict`" in message
    fetched = []

    def online(repository, **_):
        fetched.append(repository)
        folder = tmp_path / repository / ("a" * 40)
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*weights.CONFIG_FILES, "model.safetensors"):
            (folder / name).write_text('{"model_type": "siglip"}')
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", online)
    hoipipe(*shlex.split(re.search("Run `hoipipe (.*?)`", message)[1]))
    assert lacking in fetched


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
        return detectron2_zoo._zoo_weights("COCO/model", "detectron2.detector", download=True)

    with pytest.raises(HoipipeError, match="cut off"):
        weights()
    assert [path.name for path in tmp_path.iterdir()] == ["lock"]
    assert weights().read_bytes() == weights().read_bytes() == whole
    weights().write_bytes(whole[:3000])
    assert (weights().read_bytes(), served) == (whole, [])
