"""What is rebuilt after a change, for every setting that there is."""

import shutil

import pytest

from hoipipe.data.datasets.demo import generate
from hoipipe.settings.head_settings import HEADS
from hoipipe.settings.run_settings import Settings, sections
from hoipipe.settings.section import show
from tests.helpers.project import (
    FEATURES,
    KINDS,
    REGROUPED,
    TRAINED,
    Project,
    ablate,
    results_file,
    sets,
    status,
)
from tests.helpers.tiny_networks import save_backbone, save_text_model, save_vitpose

# The run has every kind of artifact. Its keypoints come from a network, and the rest from a file.
BODY = {"body_parts", "part_crops"} | TRAINED
POSES = {"keypoints"} | BODY
OBJECTS = {"object_parts"} | TRAINED
SELECTION = {"selection", "masks", "crops"} | POSES | OBJECTS
REBUILT = {  # by a setting's name, or else by its prefix
    "labels": set(),  # only what is refused, or the labels themselves
    "detect": SELECTION,
    "detect.boxes": {"boxes"} | SELECTION,
    "detect.categories": {"boxes"} | SELECTION,
    "detect.masks": {"masks"} | OBJECTS,
    "detect.keypoints": POSES,
    "detect.precision": POSES,
    "detect.side": set(),  # see test_conversion.py for a run that reads it
    "detect.unknown_objects": set(),  # it only decides what is refused
    "detectron2": set(),  # see test_detectron2.py for a run that reads these
    "parts": OBJECTS,
    "parts.size": OBJECTS | BODY,
    "extract": FEATURES | TRAINED,
    "train": TRAINED,
    "score": {"scores"} | REGROUPED,
    "score.edited_code": set(),  # it only decides what is refused
    "score.numbering": set(),  # it is for --predictions
    "regroup": REGROUPED,
    **dict.fromkeys(HEADS, TRAINED),
    "text.close_ups": {"close_ups"} | TRAINED,
}
# The values that `another_value` cannot make up. The folder is the project's.
VALUES = {
    "detect.boxes": "annotations",
    "detect.categories": "coco",
    "detect.masks": "annotations",
    "detect.keypoints": "annotations",
    "detect.precision": "bfloat16",
    "extract.backbone": "{folder}/backbone",
    "detect.side": "96",
    "detect.midpoint": "0.3",
    "train.head": "context",
    "train.precision": "bfloat16",
    "train.init": "{folder}/start.safetensors",
    "train.drops": "2",
    "context.width": "24",
    "text.width": "24",
    "text.model": "{folder}/siglip",
    "context.more_features": "second",
}
# What else must be set for a setting to be read.
READ_ONLY_WITH = {
    "score.pairs": ["detect.boxes=annotations"],
    "regroup.prior": ["regroup.method=exclusive"],
    "regroup.beta": ["regroup.method=exclusive"],
    "regroup.min_score": ["regroup.method=exclusive"],
    "context.more_features": ["features.second.backbone=colours", "features.second.side=96"],
}
NAMES = [
    f"{prefix}.{name}" for prefix, section in sections().items() for name in section.model_fields
]
NAMES.remove("train.zero_shot")  # see test_hicodet.py, as only HICO-DET has such splits
NAMES.remove("labels.box_format")  # see test_custom.py, as it is for a user's own labels


def another_value(name, value):
    """Return a valid value of the setting that differs from `value`."""
    prefix, _, field = name.partition(".")
    choices = sections()[prefix].choices(field)
    if isinstance(value, tuple):
        return value[1:] if choices else (value[0] + 1, *value[1:])
    if choices:
        return next(choice for choice in choices if choice != value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return "other"
    if isinstance(value, float):
        return value * 0.75 or 0.25
    return 3 if value is None else value + 1


class FullProject(Project):
    def options(self, workers=1):
        results, vitpose = self.folder / "results.json", self.folder / "vitpose"
        sources = (
            f"detect.boxes={results}",
            f"detect.masks={results}",
            f"detect.keypoints={vitpose}",
        )
        return [*super().options(workers), *sets(*sources)]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = FullProject(tmp_path_factory.mktemp("graph"))
    generate(project.root, {"train": 6, "test": 2})
    results_file(project)
    save_vitpose(project.folder / "vitpose")
    save_text_model(project.folder / "siglip")
    save_backbone(project.folder / "backbone", "fine")
    project("export", "--format", "model", "--out", project.folder / "start.safetensors")
    return project


@pytest.mark.parametrize("name", NAMES)
def test_a_setting_rebuilds_just_what_depends_on_it(project, name):
    prefix = name.partition(".")[0]
    base = sets(*READ_ONLY_WITH.get(name, []), *[f"train.head={prefix}"] * (prefix in HEADS))
    value = project.scores(*base)["settings"][name]
    other = VALUES.get(name) or show(
        another_value(name, tuple(value) if isinstance(value, list) else value)
    )
    changed = [*base, *sets(f"{name}={other.format(folder=project.folder)}")]
    expected = REBUILT.get(name, REBUILT[prefix])

    foretold = {
        kind for kind, line in status(project, *changed).items() if line["state"] != "built"
    }
    before = set(project.cache.glob("*/*"))
    rebuilt = project.rebuilt(*changed)
    for folder in set(project.cache.glob("*/*/")) - before:  # so that no other case finds it built
        shutil.rmtree(folder)
    assert rebuilt == foretold == expected


def test_a_setting_that_the_run_does_not_read_rebuilds_nothing(project):
    project("evaluate")
    unread = [name for name in NAMES if name.startswith(("idn.", "context."))]
    unread += ["regroup.prior", "regroup.beta", "regroup.min_score"]
    defaults = {
        name: value
        for head in HEADS
        for name, value in Settings.of({"train.head": head}).flat().items()
    }
    changes = [
        f"{name}={VALUES.get(name) or show(another_value(name, defaults[name]))}" for name in unread
    ]
    assert project.rebuilt(*sets(*changes)) == set()


def test_a_studys_plan_counts_what_its_run_then_computes(untrained):
    study = "seeds = [0, 1]\n[grid]\nparts.grid = [2, 3]\nregroup.method = ['none', 'soft']"
    lines = ablate(untrained, study, "--dry-run").stdout.splitlines()[2:]
    planned = {kind: int(count) for kind, _, count in map(str.split, lines)}
    ablate(untrained, study)
    assert planned == {kind: len(list((untrained.cache / kind).iterdir())) for kind in KINDS}
    assert (planned["maps"], planned["models"], planned["metrics"]) == (1, 4, 8)
