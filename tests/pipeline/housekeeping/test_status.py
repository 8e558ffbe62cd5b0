"""What `status` and `check` report."""

import json

from PIL import Image

from tests.helpers.project import sets, status


def test_check(untrained):
    assert json.loads(untrained("check", "--json").stdout)["splits"]["train"]["images"] == 24
    gone, resized, copied = sorted((untrained.root / "images/val2014").iterdir())[:3]
    gone.unlink()
    Image.new("RGB", (9, 9)).save(resized)
    copied.write_bytes(next((untrained.root / "images/train2014").iterdir()).read_bytes())
    problems = json.loads(untrained("check", "--json", fails=True).stdout)["problems"]
    assert set(problems) == {
        "missing images in test",
        "size mismatches in test",
        "images in both train and test",
    }


def test_status_says_what_would_run_and_why(trained, untrained):
    assert {line["state"] for line in status(trained).values()} == {"built"}
    changed = status(trained, *sets("parts.grid=4"))
    assert (changed["crops"]["state"], changed["object_parts"]["why"]) == (
        "built",
        "parts.grid=4 (was 3)",
    )
    assert changed["models"]["why"] == "other object_parts"
    untrained("detect", "--shard", "0/2")
    assert [status(untrained)["boxes"][key] for key in ("state", "done", "total")] == [
        "partial",
        16,
        32,
    ]


def test_status_before_any_download(untrained, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    untrained("parts")
    network = sets("extract.backbone=facebook/dinov2-base")
    lines = status(untrained, *network)
    assert [lines[kind]["state"] for kind in ("boxes", "maps", "models", "metrics")] == [
        "built",
        *["missing"] * 3,
    ]
    assert (lines["maps"]["total"], lines["maps"]["key"]) == (32, "")
    assert "facebook/dinov2-base is not downloaded yet" in lines["maps"]["why"]
    assert "not downloaded yet" in untrained("gc", "--unused", *network, fails=True).stderr
