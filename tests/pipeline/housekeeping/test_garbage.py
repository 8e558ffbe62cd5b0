"""What `gc` deletes, and what it refuses to."""

import os
import shutil

from hoipipe.cache.locks import lease
from tests.helpers.custom_project import CustomProject
from tests.helpers.project import hoipipe, sets, status


def test_gc_deletes_only_what_it_should(trained):
    kept, folder = trained.files(), next(trained.cache.glob("crops/*"))
    trained("evaluate", *sets("extract.side=64"))
    foreign = [folder / "notes.txt", folder / f"{'a' * 20}.h5", trained.cache / "mine.parquet"]
    for path in [*foreign, scratch := folder / f"{'0' * 32}.hoipipe-tmp"]:
        path.write_text("text")
    everything = trained.files()
    assert "Would delete" in trained("gc", "--unused").stdout
    with lease(trained.cache):
        assert "1 running job" in trained("gc", "--unused", "--yes", fails=True).stderr
    trained("gc", "--yes")
    assert trained.files() == everything
    assert not scratch.exists()

    trained("gc", "--unused", "--yes")
    (model,) = trained.files().keys() - kept.keys()
    assert model.startswith("models/")
    trained("gc", "--model", model.split("/")[1], "--yes")
    assert trained.files() == kept
    assert all(path.exists() for path in foreign)


def test_gc_refuses_a_run_that_has_nothing_in_the_cache(custom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    custom("extract")
    before, forgetful = custom.files(), ("gc", "--unused", "--yes", "--cache", custom.cache)
    assert f"has nothing in {custom.cache}" in hoipipe(*forgetful, fails=True).stderr
    assert not (tmp_path / "data").exists()
    other = CustomProject.create(tmp_path / "other", seed=1)
    assert (
        "has nothing in"
        in other("gc", "--unused", "--yes", "--cache", custom.cache, fails=True).stderr
    )
    assert custom.files() == before


def test_gc_does_not_take_a_forgotten_dataset_for_the_demo(custom, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished.root, tmp_path / "data/demo")
    custom("extract")
    hoipipe("detect", "--cache", custom.cache, "--workers", 1)
    before, command = custom.files(), ("gc", "--unused", "--yes", "--cache", custom.cache)
    assert "--dataset demo" in hoipipe(*command, fails=True).stderr
    assert custom.files() == before
    hoipipe(*command, "--dataset", "demo")
    assert custom.files().items() < before.items()


def test_gc_and_status_know_the_keys_of_a_run_that_skipped_a_cut_off_image(custom):
    for name in ("train3.jpg", "test3.jpg"):
        os.truncate(custom.image(name), custom.image(name).stat().st_size - 500)
    custom("evaluate", "--skip-bad-images")
    shutil.rmtree(custom.cache / "memo", ignore_errors=True)
    assert {line["state"] for line in status(custom, "--skip-bad-images").values()} == {"built"}
    custom("gc", "--unused", "--yes", "--skip-bad-images")
    assert custom.rebuilt("--skip-bad-images") == set()
