"""Cached results may move only together with the version in `hoipipe/versions.py` that keys them.

Each piece of code runs on fixed inputs, and a few sums of its results are held to `versions.json`.
After raising a version, record its new sums: `HOIPIPE_RECORD=1 make test ARGS=tests/test_versions.py`.
"""

import json
import zlib

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from PIL import Image

from hoipipe.data.datasets.demo import generate
from hoipipe.data.images.decoding import load_image
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import build_head
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.networks.siglip import CloseUpEncoder
from hoipipe.models.perception.network import NetworkConfig
from hoipipe.settings.head_settings import HEADS
from hoipipe.settings.networks import NETWORKS
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.close_ups import choose_windows
from hoipipe.versions import VERSIONS
from references.random_inputs import SMALL, as_text_batch, losses_by_phase, random_example
from tests.helpers.golden import BOXES, RECORD, decoded, hold_to_record, scene, seed_weights, sums
from tests.helpers.images import as_input, as_instances, load_network
from tests.helpers.project import FEATURES, KINDS, Project, description, results_file, sets
from tests.helpers.tiny_networks import save_text_model, save_vitpose


def test_every_kind_head_and_recorded_network_has_a_version():
    """A network that is not in `versions.py` has version 1 until its results change."""
    lines = [line for table in NETWORKS.values() for line in table.values()]
    loaders = {line.key or line.implementation for line in lines} & VERSIONS.keys()
    assert {*KINDS, *HEADS, *loaders} == set(json.loads(RECORD.read_text())) <= set(VERSIONS)


def test_the_text_head():
    random = np.random.default_rng(0)
    sizes = InputSizes(40, 40, text=12, close_ups=True)
    head = seed_weights(build_head(HEADS["text"](members=2, pairs=1), SMALL, sizes)).eval()
    examples = [random_example(random, SMALL, people, 3, 40) for people in (2, 5)]
    batch = as_text_batch(random, examples, 12)
    head.verb_embeddings, head.object_embeddings = batch.phrases.verbs, batch.phrases.objects
    with torch.no_grad():
        hold_to_record("text", sums(*head.score(batch).values(), [*head.losses(batch).values()]))


def test_close_ups(tmp_path):
    folder = save_text_model(tmp_path)
    seeded = seed_weights(transformers.AutoModel.from_pretrained(folder))
    seeded.save_pretrained(folder)
    windows = choose_windows(as_instances(BOXES), scene().size, 3)
    encoder = CloseUpEncoder(str(folder), NetworkConfig(), "cpu")
    hold_to_record("close_ups:Encoder", sums(windows, *encoder.embed([scene()], [windows])))


@pytest.mark.parametrize("name", [name for name in HEADS if name != "text"])
def test_heads(name):
    random, found = np.random.default_rng(0), []
    for channels in (0, 40):
        head = seed_weights(
            build_head(HEADS[name](), SMALL, InputSizes(channels, channels, True, 3))
        ).eval()
        batch = collate([random_example(random, SMALL, people, 3, channels) for people in (2, 3)])
        with torch.no_grad():
            found += sums(*head.score(batch).values())
            found += [float(sum(terms.values())) for terms in losses_by_phase(head, batch)]
    hold_to_record(name, found)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A few steps of SGD, which does not magnify a processor's rounding as Adam does."""
    project = Project(tmp_path_factory.mktemp("versions"))
    generate(project.root, {"train": 12, "test": 4})
    sources = (f"detect.{name}={results_file(project)}" for name in ("boxes", "masks", "keypoints"))
    training = "train.optimizer=sgd", "train.rate=0.05", "train.holdout=0.25", "spatial.dropout=0"
    project("evaluate", *sets(*sources, *training), "--shard-size", 100)
    return project


def numbers_in(value):
    if isinstance(value, dict):
        return numbers_in([value[key] for key in sorted(value)])
    if isinstance(value, list):
        return [number for item in value for number in numbers_in(item)]
    return [zlib.crc32(value.encode()) / 2**32] if isinstance(value, str) else [value or 0]


def as_dense(file):
    """A shard of scores as format 1 lays them out: every person, instance or none, and action."""
    images = []
    for image in range(len(file["image"])):
        own = {
            name: file[name][slice(*edges[image : image + 2])]
            for name, edges in file["edges"].items()
        }
        people, columns = own["human"].max(initial=-1) + 1, len(own["box"]) + 1
        rows = own.pop("human") * columns + own.pop("object") % columns
        action, interactiveness = np.zeros((people * columns, 51)), np.zeros(people * columns)
        action[rows[own.pop("pair")], own["action"]] = own.pop("verb_score")
        interactiveness[rows] = own["interactiveness"]
        images.append(
            own
            | {"action": action, "interactiveness": interactiveness, "shape": [[people, columns]]}
        )
    return {name: np.concatenate([own[name] for own in images]) for name in images[0]}


def features_by_split(path):
    """A shard of features holds both splits. Each one's first image, and its arrays."""
    with h5py.File(path) as file:
        for split in (b"train", b"val"):
            rows = [row for row, name in enumerate(file["image"]) if split in name]
            edges = {name: file["edges"][name][:] for name in sorted(file["edges"])}
            arrays = [file[name][own[rows[0]] : own[rows[-1] + 1]] for name, own in edges.items()]
            yield file["image"][rows[0]], arrays


def arrays_in(path):
    """A file's first image, and its arrays."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            fields = as_dense(file)
            return file["image"][0], [fields[name] for name in sorted(fields)]
    if path.suffix == ".parquet":
        columns = pq.read_table(path).to_pydict()
        return columns.pop("image")[0], [numbers_in(columns[name]) for name in sorted(columns)]
    if path.suffix == ".safetensors":
        return "", [[epoch["loss"], epoch["held_out"]] for epoch in description(path)["history"]]
    stored = json.loads(path.read_text())
    if "scores" in stored:  # AP jumps when rounding swaps two near ties, and recall does not
        return "", [numbers_in(stored["scores"][key]) for key in ("classes", "recall")]
    return "", [numbers_in(stored["prior"])]


@pytest.mark.parametrize("kind", KINDS)
def test_stages(run, kind):
    paths = [path for path in run.cache.glob(f"{kind}/*/*.*") if "manifest" not in path.name]
    files = features_by_split(*paths) if kind in FEATURES else map(arrays_in, paths)
    files = sorted(files, key=lambda file: file[0])
    hold_to_record(kind, sums(*(array for _, arrays in files for array in arrays)), 5e-3)


def test_colours():
    (found,) = load_network("extract.backbone", "colours", {"extract.side": 96}).feature_maps(
        [scene()]
    )
    hold_to_record("backbones:Colours", sums(found.values, found.summary))


def test_vitpose(tmp_path):
    image = Image.new("RGB", (384, 256))
    for box in ((90, 100, 110, 120), (280, 190, 300, 210)):
        image.paste("white", box)
    estimator = load_network("detect.keypoints", save_vitpose(tmp_path))
    hold_to_record(
        "vitpose:Poser", sums(estimator.estimate_poses(as_input(image), as_instances(BOXES))), 1e-2
    )


# These three have their real weights, and so a download, as the other tests on real data do.


def test_the_default_backbone(shared):
    backbone = load_network(
        "extract.backbone", Settings.of({}).extract.backbone, {"extract.side": 196}
    )
    (found,) = backbone.feature_maps([scene()])
    hold_to_record("backbones:Pretrained", sums(found.values, found.summary), 5e-3)


def test_detr(photos):
    (found,) = load_network("detect.boxes", "detr").detect(
        [as_input(load_image(photos[0], upright=False))]
    )
    surest = found[np.sort(np.argsort(-found.score)[:2])]
    hold_to_record("detr:Detector", sums(surest.box, surest.score))


def test_sam(shared):
    masks = load_network("detect.masks", "sam").segment(scene(), as_instances(BOXES))
    hold_to_record("sam:Segmenter", sums(*decoded(masks, scene())), 2e-2)
