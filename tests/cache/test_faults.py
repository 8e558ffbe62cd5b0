import errno
import json
import os
from collections import Counter, namedtuple
from pathlib import Path

import pytest

from hoipipe.cache import artifact
from tests.helpers.project import KINDS, sets, stop_at


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def data_files(project, kind):
    return sorted(
        Path(str(p).removesuffix(artifact.MANIFEST))
        for p in project.cache.glob(f"{kind}/*/*{artifact.MANIFEST}")
    )


@pytest.mark.parametrize("harm", [flip, lambda path: os.truncate(path, 100), os.remove])
@pytest.mark.parametrize("suffix", ["", artifact.MANIFEST])
def test_any_damaged_file_is_rebuilt_and_nothing_else(finished, built, harm, suffix):
    for kind in KINDS:
        harm(Path(f"{data_files(built, kind)[0]}{suffix}"))
        assert built.rebuilt() == {kind}
    assert built.predictions() == finished.expected


def test_damage_that_leaves_no_time_stamp_is_caught_on_reading(finished, built, monkeypatch):
    expected = built.predictions(*sets("train.seed=1"))
    for kind in ("models", "scores", "predictions"):
        for path in data_files(built, kind):
            path.unlink()
    for kind in ("selection", "crops"):
        for path in data_files(built, kind):
            flip(path)
    monkeypatch.setattr(artifact, "TRUSTED_NS", 0)  # as a day later
    monkeypatch.setattr(
        artifact,
        "stamp",
        lambda path: (
            json.loads(artifact.manifest_of(path).read_text())["stamp"]
            if artifact.manifest_of(path).exists()
            else [0, 0, 0]
        ),
    )
    assert built.predictions(*sets("train.seed=1")) == expected


def test_a_newer_format_is_refused_by_name(built):
    path = artifact.manifest_of(data_files(built, "crops")[0])
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    assert f"{path}: has format version 3" in built("evaluate", fails=True).stderr


@pytest.mark.parametrize("writes", [0, 9, 19, 22])
def test_a_full_disk_is_one_message_and_the_run_resumes(finished, fresh, monkeypatch, writes):
    calls, sync = iter(range(writes)), os.fsync

    def sync_until_full(file):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "full")
        sync(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_until_full)
        assert "No space left" in fresh("evaluate", fails=True).stderr
    assert not list(fresh.cache.rglob("*-tmp"))
    assert fresh.predictions() == finished.expected


def test_a_shard_is_hashed_once_however_many_read_it(fresh, monkeypatch):
    hashed, checksum = Counter(), artifact.checksum

    def counted(path):
        hashed.update([digest := checksum(path)])
        return digest

    monkeypatch.setattr(artifact, "checksum", counted)
    for command in ("extract", "train", "evaluate"):
        fresh(command)
    shards = [*data_files(fresh, "crops"), *data_files(fresh, "selection")]
    assert {hashed[checksum(path)] for path in shards} == {1}


def test_features_that_cannot_fit_are_refused_before_any_work(fresh, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert "the features need about" in fresh("extract", fails=True).stderr
    assert not fresh.files()


def test_a_stage_that_outgrows_its_forecast_stops_after_its_first_shard(built, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(10_000))
    assert (
        "other 28 images"
        in built("extract", *sets("extract.side=64"), "--shard-size", 4, fails=True).stderr
    )


@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_training_saves_on_sigterm_and_resumes_to_the_same_model(built, tmp_path, head):
    changes, other = sets(f"train.head={head}", "train.seed=3"), built.copy(tmp_path / "other")
    for step in (1, 5, 9):  # one in each of IDN's phases
        with pytest.MonkeyPatch.context() as patch:
            stop_at(patch, step)
            assert f"saved at step {step + 1} of 12" in built("train", *changes, fails=True).stderr
    resumed, straight = built("train", *changes), other("train", *changes)
    assert "at step 10" in resumed.stderr
    assert Path(resumed.stdout.strip()).read_bytes() == Path(straight.stdout.strip()).read_bytes()
    assert not data_files(built, "checkpoints")


def test_a_diverging_loss_stops_and_keeps_a_checkpoint(built):
    changes = sets("train.head=idn", "train.optimizer=sgd", "train.rate=1e30")
    assert "not finite at step" in built("train", *changes, fails=True).stderr
    assert len(data_files(built, "checkpoints")) == len(data_files(built, "models")) == 1


def test_bad_images_fail_last_and_count_as_missed_when_skipped(fresh):
    cut, text = sorted((fresh.root / "images/val2014").iterdir())[:2]
    os.truncate(cut, 300)
    text.write_text("no picture")
    message = fresh("extract", "--shard-size", 4, fails=True).stderr
    assert all(words in message for words in ("2 images cannot be used", str(cut), str(text)))
    before = data_files(fresh, "crops")
    result = fresh.scores("--skip-bad-images")
    assert data_files(fresh, "crops") == before
    assert result["images"] == 8
    assert result["mean_recall"]["agent"] < 100
    assert cut.name not in fresh.predictions("--skip-bad-images")
