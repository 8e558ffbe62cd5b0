"""What `gc` deletes, and what it refuses to."""

import os
import shutil

from hoipipe.cache.locks import lease
from tests.helpers.own import Own
from tests.helpers.project import hoipipe, sets, status


def test_gc_deletes_only_what_it_should(built):
    kept, folder = built.files(), next(built.cache.glob("crops/*"))
    built("evaluate", *sets("extract.side=64"))
    foreign = [folder / "notes.txt", folder / f"{'a' * 20}.h5", built.cache / "mine.parquet"]
    for path in [*foreign, scratch := folder / f"{'0' * 32}.hoipipe-tmp"]:
        path.write_text("text")
    everything = built.files()
    assert "Would delete" in built("gc", "--unused").stdout
    with lease(built.cache):
        assert "1 running job" in built("gc", "--unused", "--yes", fails=True).stderr
    built("gc", "--yes")
    assert built.files() == everything
    assert not scratch.exists()

    built("gc", "--unused", "--yes")
    (model,) = built.files().keys() - kept.keys()
    assert model.startswith("models/")
    built("gc", "--model", model.split("/")[1], "--yes")
    assert built.files() == kept
    assert all(path.exists() for path in foreign)


def test_gc_refuses_a_run_that_has_nothing_in_the_cache(own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own("extract")
    before, forgetful = own.files(), ("gc", "--unused", "--yes", "--cache", own.cache)
    assert f"has nothing in {own.cache}" in hoipipe(*forgetful, fails=True).stderr
    assert not (tmp_path / "data").exists()
    other = Own.create(tmp_path / "other", seed=1)
    assert (
        "has nothing in"
        in other("gc", "--unused", "--yes", "--cache", own.cache, fails=True).stderr
    )
    assert own.files() == before


def test_gc_does_not_take_a_forgotten_dataset_for_the_demo(own, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished.root, tmp_path / "data/demo")
    own("extract")
    hoipipe("detect", "--cache", own.cache, "--workers", 1)
    before, command = own.files(), ("gc", "--unused", "--yes", "--cache", own.cache)
    assert "or --dataset demo if that is meant" in hoipipe(*command, fails=True).stderr
    assert own.files() == before
    hoipipe(*command, "--dataset", "demo")
    assert own.files().items() < before.items()


def test_gc_and_status_know_the_keys_of_a_run_that_skipped_a_cut_off_image(own):
    for name in ("train3.jpg", "test3.jpg"):
        os.truncate(own.image(name), own.image(name).stat().st_size - 500)
    own("evaluate", "--skip-bad-images")
    shutil.rmtree(own.cache / "memo", ignore_errors=True)
    assert {line["state"] for line in status(own, "--skip-bad-images").values()} == {"built"}
    own("gc", "--unused", "--yes", "--skip-bad-images")
    assert own.rebuilt("--skip-bad-images") == set()
