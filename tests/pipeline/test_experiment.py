"""`hoipipe.Experiment`, and its samples."""

import pickle
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import hoipipe as api
from tests.helpers.plugin_code import EXAMPLES, edit, example_head
from tests.helpers.project import description
from tests.helpers.tiny_networks import save_backbone, save_detector

# A script with no `__main__` guard, in the modes that a caller may be in. What merely importing the
# other libraries does to a process is not hoipipe's doing.
CALLER = """
import gc, logging, os, random, signal, sys, warnings
import numpy as np, torch, transformers, distributed, torch._dynamo, torch.utils.tensorboard
from transformers import AutoImageProcessor, Dinov2Model, DetrForObjectDetection
import hoipipe

def state():
    return dict(
        threads=torch.get_num_threads(),
        torch_random=torch.get_rng_state().tolist(),
        random=(random.getstate(), np.random.get_state()[1].tolist()),
        modes=(torch.is_grad_enabled(), torch.get_default_dtype()),
        **os.environ,
        signals=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        logging=[(log.level, log.handlers[:]) for log in map(logging.getLogger, (None, "hoipipe"))],
        verbosity=transformers.logging.get_verbosity(),
        bars=transformers.logging.is_progress_bar_enabled(),
        ignored=[rule for rule in warnings.filters if rule[:3] == ("ignore", None, Warning)],
        process=(sys.path[:], os.getcwd(), gc.get_threshold(), sys.modules["__main__"].__spec__),
    )

print("started")
torch.set_num_threads(3)
torch.set_grad_enabled(False)
before = state()
settings = {"train.head": "context", "extract.backbone": "backbone", "detect.keypoints": "none"}
experiment = hoipipe.Experiment(root="data", recipe="small.toml", settings=settings, workers=2)
assert experiment.evaluate()["predictions"]
model = experiment.export("model.safetensors", "model")
image = np.zeros((40, 60, 3), np.uint8)
hoipipe.Predictor(model, settings={"detect.boxes": "detector"})(image)
hoipipe.predict(image, model, cache="cache", settings={"detect.boxes": "detector"})
print([name for name, value in state().items() if value != before.get(name)])
"""
# The last cell runs within an event loop, as every cell of Jupyter's does.
NOTEBOOK = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
cell = open(sys.argv[1]).read().partition("if __name__")[0]
run = "hoipipe.Experiment(root='data', recipe='small.toml', settings={'train.head': MyHead}, workers=2)"
for text in (cell, "# the same again\\n" + cell, cell.replace("0.3 *", "0.4 *")):
    shell.run_cell(text).raise_error()
    shell.run_cell(f"path = {run}.train()").raise_error()
    print(shell.user_ns["path"].parent.name)
open("seeds.toml", "w").write("seeds = [1, 2]\\nvariants.only = {}")
study = f"import asyncio; await asyncio.sleep(0); assert not {run}.ablate('seeds.toml')['failed']"
shell.run_cell(study).raise_error()
"""


def test_it_gives_what_the_commands_do_from_the_same_cache(trained):
    experiment, before = trained.experiment(), trained.files()
    assert experiment.evaluate() == trained.scores()
    assert str(experiment.train()) == trained("train").stdout.strip()
    for stage in ("detect", "parts", "extract", "score", "regroup"):
        assert not getattr(experiment, stage)()
    table = experiment.predictions()
    assert table.equals(pq.read_table(experiment.export(trained.folder / "table.parquet")))
    assert {artifact["state"] for artifact in experiment.status()} == {"built"}
    assert experiment.diagnose(table)["score"] == experiment.diagnose()["score"]
    assert experiment.compare(table, table, resamples=10)["moved"] == []
    assert trained.files() == before


def test_its_labels_score_100(trained):
    experiment = trained.experiment()
    for split in ("test", "holdout"):
        labels = experiment.labels(split)
        scored = labels.append_column("score", pa.array([1.0] * len(labels)))
        result = api.evaluate(scored, root=trained.root, split=split, cache=trained.cache)
        assert result["summary"]["role_s1_24"] == pytest.approx(100)
    assert len(set(experiment.labels("train")["image"].to_pylist())) == 24


def test_an_edit_takes_effect_at_the_next_call(trained, tmp_path):
    path, _ = example_head(tmp_path)
    experiment = trained.experiment({"train.head": f"{path}:MyHead"})
    first = experiment.train()
    edit(path, "0.3 *", "0.4 *")
    assert description(experiment.train())["weights"] != description(first)["weights"]


def test_it_leaves_the_callers_process_as_it_was(untrained):
    untrained.options()
    save_backbone(untrained.folder / "backbone")
    save_detector(untrained.folder / "detector")
    (untrained.folder / "caller.py").write_text(CALLER)
    printed = subprocess.check_output(
        [sys.executable, "caller.py"], cwd=untrained.folder, text=True
    )
    assert printed.splitlines() == ["started", "[]"]


def test_a_head_from_a_notebook_is_keyed_by_its_code_and_reaches_workers(trained, monkeypatch):
    trained.options()
    monkeypatch.setenv("IPYTHONDIR", str(trained.folder))
    command = [sys.executable, "-c", NOTEBOOK, EXAMPLES / "own_head.py"]
    first, same, edited = subprocess.check_output(command, cwd=trained.folder, text=True).split()
    assert first == same != edited


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": "vcocoo"}, "did you mean 'vcoco'"),
        ({"recipe": "contxt"}, "did you mean 'context'"),
        ({"recipe": {}}, "recipe must be"),
        ({"settings": ["train.seed=1"]}, "settings must be a dict"),
        ({"settings": {"train": {"sead": 1}}}, "did you mean 'train.seed'"),
        ({"settings": {"train.seed": None}}, "must be a whole number"),
        ({"settings": {"train.head": dict}}, "dict.*hoipipe.Head"),
        ({"settings": {"detect.boxes": api.SpatialHead}}, "no subclass of hoipipe.Detector"),
        ({"cache": None}, "cache must be a path"),
        ({"workers": 0}, "workers.*from 1"),
        ({"device": "gpu"}, "device must be one of"),
        ({"model": "nowhere"}, "nowhere: no such file"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(arguments, message):
    with pytest.raises(api.HoipipeError, match=message):
        api.Experiment(**arguments)


def batches(samples, **options):
    return DataLoader(samples, batch_size=5, collate_fn=samples.collate, **options)


def test_samples_part_the_images_and_their_labels_score_100(trained):
    experiment = trained.experiment()
    train, holdout, test = (experiment.samples(split) for split in ("train", "holdout", "test"))
    assert (len(train), len(holdout), len(test)) == (21, 3, 8)
    held_out = description(experiment.train())["held_out"]
    assert sorted(item.name for item in holdout) == sorted(held_out)
    assert {item.name for item in train}.isdisjoint(item.name for item in holdout)
    table = pa.concat_tables(test.table(batch, batch.labels) for batch in batches(test))
    assert experiment.evaluate(table)["summary"]["role_s1_24"] == pytest.approx(100)
    batch = next(iter(batches(test)))
    with pytest.raises(api.HoipipeError, match=r"scores.*\(pairs, actions\)"):
        test.table(batch, batch.labels.T)
    with pytest.raises(api.HoipipeError, match="has no split 'val'"):
        experiment.samples("val")


def test_samples_have_the_features_and_the_pairs_that_a_head_gets(trained):
    experiment = trained.experiment()
    samples = experiment.samples("test")
    head = experiment._run().graph.scores.head.open("cpu")
    batch = next(iter(batches(samples)))
    torch.testing.assert_close(samples.features(batch).pooled(), head.features(batch).pooled())
    rows = sum(len(samples.table(batch, batch.labels)) for batch in batches(samples))
    assert rows == len(experiment.predictions())


def test_samples_are_the_same_in_a_loaders_workers_and_after_pickling(trained):
    samples = trained.experiment().samples("train")
    expected = [samples.features(batch).pooled() for batch in batches(samples)]
    for loader in (batches(samples, num_workers=2), batches(pickle.loads(pickle.dumps(samples)))):
        torch.testing.assert_close([samples.features(batch).pooled() for batch in loader], expected)


def test_an_image_with_no_boxes_is_a_sample_with_no_pairs(custom):
    custom.write_results([entry for entry in custom.entries() if entry["file_name"] != "test0.jpg"])
    sources = {"detect.boxes": custom.results, "detect.masks": "box", "detect.keypoints": "none"}
    samples = custom.experiment(sources | {"extract.backbone": "colours"}).samples("test")
    for items in ([samples[0]], [samples[0], samples[-1]]):
        batch = samples.collate(items)
        assert batch.pair_counts[0] == 0
        assert len(samples.features(batch).pooled()) == len(batch.box)
        assert len(samples.table(batch, batch.labels)) == batch.allowed.sum()
