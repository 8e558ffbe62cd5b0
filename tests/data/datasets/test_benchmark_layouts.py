import json

import numpy as np
import pytest
from scipy.io import savemat

from hoipipe import Experiment
from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.datasets import hicodet
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.triplet_table import COLUMNS
from hoipipe.errors import HoipipeError
from tests.helpers.project import hoipipe, sets


def rows(split):
    names = split.images.name[split.triplets.image]
    boxes = np.nan_to_num(np.concatenate(split.pair_boxes, 1)).round(2).tolist()
    return sorted(
        zip(names, np.array(split.vocabulary.class_names)[split.classes], boxes, strict=True)
    )


def structs(fields, entries):
    return np.array([list(entries)], [(name, object) for name in fields]).reshape(1, -1)


def small(value):
    """As MATLAB stores whole numbers: in the narrowest type."""
    return np.array(value, np.min_scalar_type(np.max(value)), ndmin=2)


def official_entry(name, size, note):
    entries = [(small(1), np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((0, 0)), small(1))]
    for number in dict.fromkeys(note["hoi"]):
        rows = [row for row, other in enumerate(note["hoi"]) if other == number]
        sides = [
            structs(
                ("x1", "x2", "y1", "y2"),
                (tuple(small(int(note[side][row][k])) for k in (0, 2, 1, 3)) for row in rows),
            )
            for side in ("boxes_h", "boxes_o")
        ]
        entries.append(
            (small(number + 1), *sides, small([[n + 1, n + 1] for n in range(len(rows))]), small(0))
        )
    sizes = structs(("width", "height", "depth"), [(*map(small, size), small(3))])
    return name, sizes, structs(("id", "bboxhuman", "bboxobject", "connection", "invis"), entries)


def test_the_official_mat_file_reads_as_the_json_does(shared, tmp_path):
    stored, count = (
        json.loads((shared / "datasets/hicodet/instances_test2015.json").read_text()),
        200,
    )
    entries = map(official_entry, stored["filenames"][:count], stored["size"], stored["annotation"])
    savemat(
        tmp_path / "anno_bbox.mat", {"bbox_test": structs(("filename", "size", "hoi"), entries)}
    )
    ours = DATASETS["hicodet"].load(tmp_path, ["test"])
    expected = (
        DATASETS["hicodet"].load(shared / "datasets/hicodet", ["test"]).take(np.arange(count))
    )
    assert rows(ours) == rows(expected)
    assert (ours.images.size == expected.images.size).all()


def test_both_hico_layouts_give_the_same_pairs_and_score(shared):
    roots = [shared / "datasets" / name for name in ("hicodet", "hicodet-ppdm")]
    plain, ppdm = (DATASETS["hicodet"].load(root, ["test"]) for root in roots)
    assert len(plain.triplets) == 33_405
    assert rows(plain) == rows(ppdm)
    reference = shared / "reference/hicodet-test"
    found = hoipipe(
        "evaluate",
        "--dataset",
        "hicodet",
        "--root",
        roots[1],
        "--predictions",
        f"{reference}.parquet",
        "--json",
    )
    result, expected = (
        json.loads(found.stdout),
        json.loads(reference.with_suffix(".expected.json").read_text()),
    )
    assert result["per_class"] == {
        "default": pytest.approx(expected["per_class"]["default"], abs=1e-3)
    }
    assert "anno.mat" in result["notes"][0]


NAME = "COCO_val2014_000000000007.jpg"
QPIC = [
    {
        "file_name": NAME,
        "annotations": [
            {"bbox": [0, 0, 10, 20], "category_id": 1},
            {"bbox": [5, 5, 9, 9], "category_id": 47},
        ],
        "hoi_annotation": [
            {"subject_id": 0, "object_id": 1, "category_id": 0},
            {"subject_id": 0, "object_id": -1, "category_id": 2},
        ],
    }
]
PAIRS = {
    "annotations": [
        {
            "file_name": NAME,
            "boxes_h": [[0, 0, 10, 20]],
            "boxes_o": [[5, 5, 9, 9]],
            "actions": [0],
            "objects": [42],
        }
    ],
    "classes": ["hold obj"],
    "objects": ["background", *coco_categories().values()],
}


@pytest.mark.parametrize(
    ("file", "content", "classes"),
    [
        ("annotations/test_vcoco.json", QPIC, {"hold-obj", "sit-instr"}),
        ("instances_vcoco_test.json", PAIRS, {"hold-obj"}),
    ],
)
def test_other_vcoco_layouts_never_give_an_official_score(tmp_path, file, content, classes):
    (tmp_path / "annotations").mkdir()
    (tmp_path / file).write_text(json.dumps(content))
    header = ",".join(COLUMNS)
    (tmp_path / "p.csv").write_text(f"{header}\n{NAME},hold,obj,cup,1,0,0,10,20,5,5,9,9\n")
    options = "--dataset", "vcoco", "--root", tmp_path, "--predictions", tmp_path / "p.csv"
    result = json.loads(hoipipe("evaluate", *options, "--json").stdout)
    assert all(key.startswith("unofficial_") for key in result["summary"])
    assert result["per_class"]["unofficial_role_s1"] == {
        name: 100 * (name == "hold-obj") for name in classes
    }
    assert "data/vcoco/vcoco_test.json" in hoipipe("evaluate", *options).stdout


def test_crowd_regions_are_no_candidates(untrained):
    path = untrained.root / "data/instances_vcoco_all_2014.json"
    coco = json.loads(path.read_text())
    outline = {"size": [256, 384], "counts": [1000, 50, 256 * 384 - 1050]}
    crowd = {
        "id": 99,
        "image_id": 25,
        "category_id": 1,
        "iscrowd": 1,
        "area": 50,
        "bbox": [1, 1, 77, 78],
        "segmentation": outline,
    }
    before = untrained.predictions(*sets("extract.backbone=none"))
    path.write_text(json.dumps(coco | {"annotations": [*coco["annotations"], crowd]}))
    assert DATASETS["vcoco"].load(untrained.root, ["test"]).instances.crowd.sum() == 1
    assert untrained.predictions(*sets("extract.backbone=none")) == before


@pytest.mark.parametrize(
    ("dataset", "advice"),
    [("hicodet", "hico_20160224_det"), ("vcoco", "s-gupta/v-coco"), ("custom", "train.csv")],
)
def test_an_empty_root_says_what_to_put_there(tmp_path, dataset, advice):
    with pytest.raises(HoipipeError, match=advice):
        DATASETS[dataset].load(tmp_path, ["test"])


def test_a_run_parses_the_official_mat_file_once_for_each_content(tmp_path, monkeypatch):
    parsed, load_mat = [], hicodet.load_mat

    def write(edge):
        note = {"hoi": [0], "boxes_h": [[1, 1, 30, 30]], "boxes_o": [[5, 5, edge, 40]]}
        entry = official_entry("HICO_test2015_00000001.jpg", (64, 48), note)
        savemat(
            tmp_path / "anno_bbox.mat", {"bbox_test": structs(("filename", "size", "hoi"), [entry])}
        )

    def counted(path, *variables):
        parsed.append(path)
        return load_mat(path, *variables)

    def read():
        return rows(
            Experiment("hicodet", tmp_path, cache=tmp_path / "cache")._run().data.test.labels
        )

    monkeypatch.setattr(hicodet, "load_mat", counted)
    write(40)
    first = read()
    assert read() == first
    assert len(parsed) == 1
    assert first == rows(DATASETS["hicodet"].load(tmp_path, ["test"]))
    write(50)
    assert read() != first
