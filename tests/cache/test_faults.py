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
def test_any_damaged_file_is_rebuilt_and_nothing_else(finished, trained, harm, suffix):
    for kind in KINDS:
        harm(Path(f"{data_files(trained, kind)[0]}{suffix}"))
        assert trained.rebuilt() == {kind}
    assert trained.predictions() == finished.expected


def test_damage_that_leaves_no_time_stamp_is_caught_on_reading(finished, trained, monkeypatch):
    expected = trained.predictions(*sets("train.seed=1"))
    for kind in ("models", "scores", "predictions"):
        for path in data_files(trained, kind):
            path.unlink()
    for kind in ("selection", "crops"):
        for path in data_files(trained, kind):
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
    assert trained.predictions(*sets("train.seed=1")) == expected


def test_a_newer_format_is_refused_by_name(trained):
    path = artifact.manifest_of(data_files(trained, "crops")[0])
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    assert f"{path}: has format version 3" in trained("evaluate", fails=True).stderr


@pytest.mark.parametrize("writes", [0, 9, 19, 22])
def test_a_full_disk_is_one_message_and_the_run_resumes(finished, untrained, monkeypatch, writes):
    calls, sync = iter(range(writes)), os.fsync

    def sync_until_full(file):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "full")
        sync(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_until_full)
        assert "No space left" in untrained("evaluate", fails=True).stderr
    assert not list(untrained.cache.rglob("*-tmp"))
    assert untrained.predictions() == finished.expected


def test_a_shard_is_hashed_once_however_many_read_it(untrained, monkeypatch):
    hashed, checksum = Counter(), artifact.checksum

    def counted(path):
        hashed.update([digest := checksum(path)])
        return digest

    monkeypatch.setattr(artifact, "checksum", counted)
    for command in ("extract", "train", "evaluate"):
        untrained(command)
    shards = [*data_files(untrained, "crops"), *data_files(untrained, "selection")]
    assert {hashed[checksum(path)] for path in shards} == {1}


def test_features_that_cannot_fit_are_refused_before_any_work(untrained, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert "the features need about" in untrained("extract", fails=True).stderr
    assert not untrained.files()


def test_a_stage_that_outgrows_its_forecast_stops_after_its_first_shard(trained, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(10_000))
    assert (
        "other 28 images"
        in trained("extract", *sets("extract.side=64"), "--shard-size", 4, fails=True).stderr
    )


@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_training_saves_on_sigterm_and_resumes_to_the_same_model(trained, tmp_path, head):
    changes, other = sets(f"train.head={head}", "train.seed=3"), trained.copy(tmp_path / "other")
    for step in (1, 5, 9):  # one in each of IDN's phases
        with pytest.MonkeyPatch.context() as patch:
            stop_at(patch, step)
            assert (
                f"saved at step {step + 1} of 12" in trained("train", *changes, fails=True).stderr
            )
    resumed, straight = trained("train", *changes), other("train", *changes)
    assert "at step 10" in resumed.stderr
    assert Path(resumed.stdout.strip()).read_bytes() == Path(straight.stdout.strip()).read_bytes()
    assert not data_files(trained, "checkpoints")


def test_a_diverging_loss_stops_and_keeps_a_checkpoint(trained):
    changes = sets("train.head=idn", "train.optimizer=sgd", "train.rate=1e30")
    assert "not finite at step" in trained("train", *changes, fails=True).stderr
    assert len(data_files(trained, "checkpoints")) == len(data_files(trained, "models")) == 1


def test_bad_images_fail_last_and_count_as_missed_when_skipped(untrained):
    cut, text = sorted((untrained.root / "images/val2014").iterdir())[:2]
    os.truncate(cut, 300)
    text.write_text("no picture")
    message = untrained("extract", "--shard-size", 4, fails=True).stderr
    assert all(words in message for words in ("2 images cannot be used", str(cut), str(text)))
    before = data_files(untrained, "crops")
    result = untrained.scores("--skip-bad-images")
    assert data_files(untrained, "crops") == before
    assert result["images"] == 8
    assert result["mean_recall"]["agent"] < 100
    assert cut.name not in untrained.predictions("--skip-bad-images")
