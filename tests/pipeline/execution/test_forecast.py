"""Before it works, a run says what it will need and tries every network."""

import json
import subprocess
from pathlib import Path

import pytest

from hoipipe.models.perception.network import Network
from tests.helpers.project import sets
from tests.helpers.tiny_networks import SAVERS, save_backbone, save_detector


def test_a_run_and_status_give_the_same_forecast(fresh):
    expected = fresh("status").stdout.splitlines()[-1]
    assert expected.startswith(
        "On the CPU (1 worker), what is left takes under a minute and under 0.1 GB"
    )
    assert fresh.experiment().forecast()["seconds"] > 0
    printed = fresh("evaluate").stderr
    assert printed.startswith(expected.partition("(")[0])
    assert printed.count("what is left") == 1
    assert "what is left" not in fresh("evaluate").stderr + fresh("status").stdout


def test_the_forecast_of_the_maps_size_is_near_the_truth(own):
    def disk(*options):
        return json.loads(own("status", "--json", *backbone, *options).stdout)["forecast"]["disk"]

    backbone = sets(f"extract.backbone={save_backbone(own.folder / 'model')}", "extract.side=896")
    own("parts", *backbone)
    before = disk()
    own("extract", *backbone)
    stored = sum(path.stat().st_size for path in own.cache.glob("maps/*/*.h5"))
    assert before - disk() == pytest.approx(stored, rel=0.1)


def test_a_later_network_that_cannot_load_is_found_before_the_first_runs(own):
    backbone = save_backbone(own.folder / "backbone")
    (backbone / "model.safetensors").write_bytes(b"cut off")
    detector = f"detect.boxes={save_detector(own.folder / 'detector')}"
    options = sets(detector, "detect.unknown_objects=miss", f"extract.backbone={backbone}")
    assert f"{backbone}: cannot be loaded" in own("evaluate", *options, fails=True).stderr
    assert not own.files()


def test_each_network_is_loaded_once(own, monkeypatch):
    loaded, load = [], Network._load

    def counted(network, device):
        loaded.append(network.implementation.name)
        return load(network, device)

    monkeypatch.setattr(Network, "_load", counted)
    monkeypatch.setattr("hoipipe.data.files.SETTLED_NS", 0)  # as if the weights were not brand new
    folders = (f"{setting}={save(own.folder / setting)}" for setting, save in SAVERS.items())
    own("extract", *sets(*folders, "detect.unknown_objects=miss"))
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
