"""The cache and the model files of each head, as each release wrote them."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.helpers.project import TRAINED, Project, hoipipe
from tests.released.record import HEADS, predict_options, run_options

NAMES = ["image", "verb", "role", "object"]
CORNERS = [f"{box}_{edge}" for box in ("human", "object") for edge in ("x1", "y1", "x2", "y2")]
# By format and head: the kinds whose versions have risen since. Captions are in a text head's key.
RAISED = {(1, head): {"regrouping", "metrics"} for head in ("spatial", "idn", "context")}
RAISED |= {(2, head): set() for head in HEADS} | {(2, "text"): TRAINED}
FROM_A_MODEL = {
    "scores",
    "predictions",
}  # their keys hash the weights, and so a processor's rounding

pytestmark = pytest.mark.parametrize(("version", "head"), RAISED)


@pytest.fixture
def released(version, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def written(project, *command):
    """The kinds of artifact that a command writes."""
    before = project.files()
    hoipipe(*command)
    return {name.split("/")[0] for name, _ in project.files().items() - before.items()}


def keys(project):
    """Each artifact's kind and key, with the key of each image in it."""
    found = set()
    for path in project.cache.glob("*/*/*.manifest.json"):
        manifest = json.loads(path.read_text())
        images = np.frombuffer(bytes.fromhex(manifest.get("items", "00" * 8)), ">u8")
        found |= {(manifest["kind"], manifest["key"], image) for image in images.tolist()}
    return found


def assert_as_released(head, tolerance):
    order = [(name, "ascending") for name in NAMES + CORNERS]
    ours = pq.read_table("found/predictions.parquet").sort_by(order)
    expected = pq.read_table(f"{head}.parquet").sort_by(order)
    if head == "text":  # whose table had only one posture a person
        is_other = ~pc.field("verb").isin(["sit", "stand", "lay", "walk", "run"])
        ours, expected = ours.filter(is_other), expected.filter(is_other)
    assert len(expected) > 100
    assert ours.select(NAMES) == expected.select(NAMES)
    for name in CORNERS:
        np.testing.assert_allclose(ours[name], expected[name], atol=0.01)
    np.testing.assert_allclose(ours["score"], expected["score"], rtol=tolerance)


def test_a_run_detects_extracts_trains_and_scores_nothing_again(released, version, head):
    assert written(released, "evaluate", *run_options(head)) == RAISED[version, head]
    result = json.loads(hoipipe("evaluate", "--json", *run_options(head)).stdout)
    expected = json.loads(Path(f"{head}.json").read_text())
    assert result["summary"] == pytest.approx(expected["summary"])


@pytest.mark.parametrize(
    ("deleted", "tolerance"), [(set(), 0), ({"predictions"}, 1e-12), (FROM_A_MODEL, 0.02)]
)
def test_predict_gives_the_same_scores_and_runs_no_network(released, head, deleted, tolerance):
    for kind in deleted:
        shutil.rmtree(released.cache / kind)
    assert written(released, "predict", *predict_options(head, "found")) == deleted
    assert_as_released(head, tolerance)


def test_a_new_cache_gets_the_same_keys_and_scores(released, version, head):
    expected = keys(released)
    shutil.rmtree(released.cache)
    assert {"boxes", "maps", "scores"} <= written(
        released, "predict", *predict_options(head, "found")
    )
    assert keys(released) <= expected
    assert_as_released(head, 0.02)
    assert "models" in written(released, "train", *run_options(head))
    assert {kind for kind, *_ in keys(released) - expected} <= RAISED[version, head] & {"models"}


def test_outputs_that_a_release_listed_are_replaced_once_its_pictures_are_gone(
    released, version, head
):
    if version > 1:
        assert (
            "pictures"
            in hoipipe("predict", *predict_options(head, "earlier-out"), fails=True).stderr
        )
        shutil.rmtree("earlier-out/pictures")
    hoipipe("predict", *predict_options(head, "earlier-out"))
    assert len(list(Path("earlier-out/pictures").glob("*.jpg"))) == 3
