"""Before it works, a run says what it will need and tries every network."""

import json
import subprocess
from pathlib import Path

import pytest

from hoipipe.stages.graph.networks import NetworkSpec
from tests.helpers.project import sets
from tests.helpers.tiny_networks import SAVERS, save_backbone, save_detector


def test_a_run_and_status_give_the_same_forecast(untrained):
    expected = untrained("status").stdout.splitlines()[-1]
    for estimate in ("CPU (1 worker)", "under a minute", "under 0.1 GB"):
        assert estimate in expected
    assert untrained.experiment().forecast()["seconds"] > 0
    printed = untrained("evaluate").stderr
    assert printed.startswith(expected.partition("(")[0])
    assert printed.count("what is left") == 1
    assert "what is left" not in untrained("evaluate").stderr + untrained("status").stdout


def test_the_forecast_of_the_maps_size_is_near_the_truth(custom):
    def disk(*options):
        return json.loads(custom("status", "--json", *backbone, *options).stdout)["forecast"][
            "disk"
        ]

    backbone = sets(
        f"extract.backbone={save_backbone(custom.folder / 'model')}", "extract.side=896"
    )
    custom("parts", *backbone)
    before = disk()
    custom("extract", *backbone)
    stored = sum(path.stat().st_size for path in custom.cache.glob("maps/*/*.h5"))
    assert before - disk() == pytest.approx(stored, rel=0.1)


def test_a_later_network_that_cannot_load_is_found_before_the_first_runs(custom):
    backbone = save_backbone(custom.folder / "backbone")
    (backbone / "model.safetensors").write_bytes(b"cut off")
    detector = f"detect.boxes={save_detector(custom.folder / 'detector')}"
    options = sets(detector, "detect.unknown_objects=miss", f"extract.backbone={backbone}")
    assert f"{backbone}: cannot be loaded" in custom("evaluate", *options, fails=True).stderr
    assert not custom.files()


def test_each_network_is_loaded_once(custom, monkeypatch):
    loaded, load = [], NetworkSpec._load

    def counted(network, device):
        loaded.append(network.name)
        return load(network, device)

    monkeypatch.setattr(NetworkSpec, "_load", counted)
    monkeypatch.setattr("hoipipe.data.files.SETTLED_NS", 0)  # as if the weights were not brand new
    folders = (f"{setting}={save(custom.folder / setting)}" for setting, save in SAVERS.items())
    custom("extract", *sets(*folders, "detect.unknown_objects=miss"))
    assert len(loaded) == len(set(loaded)) == 4


@pytest.mark.parametrize(
    ("goals", "commands"),
    [
        ("detect train eval", ["extract", "train", "evaluate"]),
        ("detect parts", ["detect", "parts"]),
    ],
)
def test_make_tries_the_backbone_first_only_if_a_later_goal_needs_it(goals, commands):
    command = [
        "make",
        "--dry-run",
        "--no-print-directory",
        "--old-file=.venv/.ready",
        *goals.split(),
    ]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
    assert [line.split()[1] for line in printed.splitlines()] == commands
