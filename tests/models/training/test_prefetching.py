"""Workers that make batches change no result, and stand in no fault's way."""

import os
import resource
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given

from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.packed_batch import PackedBatch
from hoipipe.models.training import prefetching, trainer
from references.random_inputs import SMALL, random_example
from tests.helpers.project import sets
from tests.helpers.strategies import seeds


def with_workers(patch, count):
    patch.setattr(trainer, "loader_workers", lambda *_: count)


def model(project, *options):
    return Path(project("train", *options).stdout.strip()).read_bytes()


@given(seeds)
def test_a_packed_batch_is_the_same_batch(seed):
    random = np.random.default_rng(seed)
    batch = collate([random_example(random, SMALL, people, 2, 5) for people in (1, 3)])
    unpacked = PackedBatch.of(batch).to("cpu")
    tensors = {
        name: value for name, value in vars(batch).items() if isinstance(value, torch.Tensor)
    }
    torch.testing.assert_close(
        {name: getattr(unpacked, name) for name in tensors}, tensors, atol=0, rtol=0
    )
    assert (unpacked.totals, unpacked.pair_counts) == (batch.totals, batch.pair_counts)
    for ours, theirs in zip(
        *(side.features["main"].maps for side in (unpacked, batch)), strict=True
    ):
        assert torch.equal(ours.decoded(), theirs.decoded())


@pytest.mark.parametrize("head", ["spatial", "idn", "context"])
def test_a_signal_to_the_whole_job_saves_and_resumes_to_the_same_model(trained, tmp_path, head):
    options, learn = sets(f"train.head={head}", "train.seed=3"), trainer.Trainer.learn
    expected = model(trained.copy(tmp_path / "other"), *options)
    before = set(psutil.Process().children())

    def signal_all(self, *arguments):
        if self.state.step == 5:
            job = [os.getpid(), *(child.pid for child in set(psutil.Process().children()) - before)]
            assert len(job) == 3
            psutil.Popen(
                ["sh", "-c", f"kill -{signal.SIGTERM.value} {' '.join(map(str, job))}"]
            ).wait()
        return learn(self, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        with_workers(patch, 2)
        with pytest.MonkeyPatch.context() as signalling:
            signalling.setattr(trainer.Trainer, "learn", signal_all)
            assert "saved at step 6" in trained("train", *options, fails=True).stderr
        assert model(trained, *options) == expected
    assert set(psutil.Process().children()) == before


def test_a_shard_that_goes_during_training_is_rebuilt(trained, monkeypatch):
    expected, learn, gone = model(trained), trainer.Trainer.learn, []

    def deleting(self, *arguments):
        if not gone:
            gone.append(shutil.rmtree(trained.cache / "crops"))
        return learn(self, *arguments)

    shutil.rmtree(trained.cache / "models")
    with_workers(monkeypatch, 1)
    monkeypatch.setattr(trainer.Trainer, "learn", deleting)
    assert model(trained) == expected


def test_training_holds_no_shard_open(untrained):
    untrained("extract", "--shard-size", 1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/proc/self/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 20, limits[1]))
    try:
        assert model(untrained)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(list(untrained.cache.glob("*/*/*.h5"))) > 90


@pytest.mark.parametrize(("megabytes", "workers"), [(64, 0), (600, 2), (4096, 8)])
def test_too_little_shared_memory_is_said_with_the_remedy(monkeypatch, caplog, megabytes, workers):
    monkeypatch.setattr(prefetching, "usable_cores", lambda: 16)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=megabytes * 2**20))
    assert prefetching.loader_workers("cuda", threads=1, images=10**6) == workers
    assert ("--shm-size" in caplog.text) == (workers < 8)
