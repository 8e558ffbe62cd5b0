"""A result is never stored under, or served for, a key that does not describe it."""

import json
import shutil
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

from hoipipe.pipeline.execution.tasks import ShardTask
from hoipipe.versions import VERSIONS
from tests.helpers.custom_project import entry
from tests.helpers.project import FEATURES, TRAINED, as_released, description, sets
from tests.helpers.tiny_networks import save_backbone


def test_weights_that_are_replaced_while_the_process_lives_are_loaded_again(custom, tmp_path):
    second = custom.predictions(
        *sets(f"extract.backbone={save_backbone(tmp_path / 'second', seed=1)}")
    )
    shutil.rmtree(custom.cache)
    option = sets(f"extract.backbone={save_backbone(tmp_path / 'backbone')}")
    assert custom.predictions(*option) != second
    shutil.copy(tmp_path / "second/model.safetensors", tmp_path / "backbone")
    assert custom.predictions(*option) == second


@contextmanager
def swapped(path, content):
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("within_the_task", [False, True])
@pytest.mark.parametrize("which", ["image", "results", "weights"])
def test_a_shard_whose_input_changed_meanwhile_is_not_kept(
    custom, tmp_path, which, within_the_task
):
    option = sets(f"extract.backbone={save_backbone(tmp_path / 'backbone')}")
    expected = custom.predictions(*option)
    shutil.rmtree(custom.cache)
    moved = [e | {"bbox": [e["bbox"][0] + 9, *e["bbox"][1:]]} for e in custom.entries()]
    weights = save_backbone(tmp_path / "other", seed=1) / "model.safetensors"
    path, content = {
        "image": (custom.image("test0.jpg"), custom.image("test1.jpg").read_bytes()),
        "results": (custom.results, json.dumps(moved).encode()),
        "weights": (tmp_path / "backbone/model.safetensors", weights.read_bytes()),
    }[which]
    call = ShardTask.__call__

    def disturbed(shard):
        files = [*shard.files, *shard._image_files(range(len(shard.split)))]
        if path not in files:
            return call(shard)
        if not within_the_task:
            with swapped(path, content):
                return call(shard)
        compute = shard.compute

        def run(inputs):
            with swapped(path, content):
                return list(compute(inputs))

        shard.compute = run
        return call(shard)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ShardTask, "__call__", disturbed)
        assert f"{path} changed during the run" in custom("evaluate", *option, fails=True).stderr
    assert custom.predictions(*option) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("spatial", TRAINED),
        ("context", set()),
        ("backbones:Colours", FEATURES | TRAINED),
        ("detr:Detector", set()),
        ("object_parts", {"object_parts"} | TRAINED),
        ("metrics", {"metrics"}),
    ],
)
def test_a_raised_version_rebuilds_only_what_that_code_made(trained, monkeypatch, name, expected):
    monkeypatch.setitem(VERSIONS, name, VERSIONS[name] + 1)
    assert trained.rebuilt() == expected


def test_beta_is_applied_when_a_model_is_used(custom):
    custom("evaluate", *sets("regroup.beta=1"))
    model, out = custom.model(), custom.folder / "found"
    assert sum(description(model)["regroup"]["prior"]["exclusive"]) == 3

    (rider,) = [
        e for e in custom.entries() if (e["file_name"], e["category"]) == ("test0.jpg", "person")
    ]
    custom.write_results(
        [*custom.entries(), entry("test0.jpg", "person", [300, 200, 340, 290]), rider]
    )
    exclusive = "--min-score", 0, *sets("regroup.method=exclusive", "regroup.min_score=0")

    def riders(*changes):
        custom.predict([custom.image("test0.jpg")], model, out, *exclusive, *sets(*changes))
        return pq.read_table(out / "predictions.parquet").num_rows

    assert (riders(), riders("regroup.beta=1")) == (1, 2)
    as_released(model)
    assert riders() == 1
    changed = custom.predict(
        [custom.image("test0.jpg")], model, out, *sets("regroup.beta=1"), fails=True
    )
    assert "export it again" in changed.stderr
