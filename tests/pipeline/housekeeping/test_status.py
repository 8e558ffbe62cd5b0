"""What `status` and `check` report."""

import json

from PIL import Image

from tests.helpers.project import sets, status


def test_check(fresh):
    assert json.loads(fresh("check", "--json").stdout)["splits"]["train"]["images"] == 24
    gone, resized, copied = sorted((fresh.root / "images/val2014").iterdir())[:3]
    gone.unlink()
    Image.new("RGB", (9, 9)).save(resized)
    copied.write_bytes(next((fresh.root / "images/train2014").iterdir()).read_bytes())
    problems = json.loads(fresh("check", "--json", fails=True).stdout)["problems"]
    assert set(problems) == {
        "missing images in test",
        "size mismatches in test",
        "images in both train and test",
    }


def test_status_says_what_would_run_and_why(built, fresh):
    assert {line["state"] for line in status(built).values()} == {"built"}
    changed = status(built, *sets("parts.grid=4"))
    assert (changed["crops"]["state"], changed["object_parts"]["why"]) == (
        "built",
        "parts.grid=4 (was 3)",
    )
    assert changed["models"]["why"] == "other object_parts"
    fresh("detect", "--shard", "0/2")
    assert [status(fresh)["boxes"][key] for key in ("state", "done", "total")] == [
        "partial",
        16,
        32,
    ]


def test_status_before_any_download(fresh, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    fresh("parts")
    network = sets("extract.backbone=facebook/dinov2-base")
    lines = status(fresh, *network)
    assert [lines[kind]["state"] for kind in ("boxes", "maps", "models", "metrics")] == [
        "built",
        *["missing"] * 3,
    ]
    assert (lines["maps"]["total"], lines["maps"]["key"]) == (32, "")
    assert "facebook/dinov2-base is not downloaded yet" in lines["maps"]["why"]
    assert "not downloaded yet" in fresh("gc", "--unused", *network, fails=True).stderr
