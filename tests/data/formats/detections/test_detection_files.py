"""Detections as fredzzhang/hicodet, DRG, Ultralytics and SAHI write them."""

import json
import pickle
from pathlib import Path

import pytest

from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.detections.detection_files import read_results
from hoipipe.data.formats.joining import ImageKeys
from hoipipe.errors import HoipipeError
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.detect import choose_source, is_results_file
from hoipipe.stages.graph.image_set import ImageSet
from references.tool_files import detections as tools
from references.tool_files.labels import write_own_instances
from references.tool_files.rows import COCO_ORDER, dump
from tests.helpers.custom_project import SIZE, boxes_of
from tests.helpers.project import hoipipe, sets, stored_records

WRITERS = tools.DETECTION_WRITERS


@pytest.fixture
def numbered(custom):
    """Images called `park/0001.jpg` and so on, with their labelled boxes as `detections`."""
    custom.remove_images()
    custom.detections = []
    for split, first in (("train", 1), ("test", 101)):
        rows = [
            row | {"image": f"park/{n:04d}.jpg"} for n, row in enumerate(custom.rows(split), first)
        ]
        custom.write(split, rows)
        custom.detections += [
            (row["image"], *boxed, 0.75) for row in rows for boxed in boxes_of(row)
        ]
    return custom


def detect(project, path, *changes, fails=False):
    return project("detect", *sets(f"detect.boxes={path}", *changes), fails=fails)


def assert_read_right(project):
    stored = stored_records(project.cache, "boxes")
    for image, own in tools.detections_by_image(project.detections).items():
        assert stored["boxes", image, "box"].tolist() == [box for _, box, _ in own]


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_every_image_its_boxes(numbered, name):
    path = WRITERS[name](numbered.folder / name, numbered.detections)
    detect(numbered, path)
    assert_read_right(numbered)
    assert read_results(path, "bbox", None).detections.category.tolist() == [
        category for _, category, _, _ in numbered.detections
    ]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_off_is_refused(numbered, name):
    path = WRITERS[name](numbered.folder / name, numbered.detections)
    file = path / "0003.json" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:-30])
    message = detect(numbered, path, fails=True).stderr
    assert f"{file}: " in message
    assert "cut off" in message


@pytest.mark.parametrize("name", WRITERS)
def test_a_name_that_fits_images_of_two_splits_is_refused(numbered, name):
    path = WRITERS[name](numbered.folder / name, numbered.detections)
    first, *others = numbered.rows("test")
    numbered.write("test", [first | {"image": "beach/0001.jpg"}, *others])
    assert "may be park/0001.jpg and beach/0001.jpg" in detect(numbered, path, fails=True).stderr


def test_an_edit_to_one_file_of_a_folder_is_noticed(numbered):
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections)
    changes = sets(f"detect.boxes={folder}", "extract.backbone=none")
    assert "boxes" in numbered.rebuilt(*changes)
    assert numbered.rebuilt(*changes) == set()
    file = folder / "0101.json"
    file.write_text(file.read_text().replace("0.75", "0.65"))
    assert "boxes" in numbered.rebuilt(*changes)


def test_a_folder_in_another_order_is_refused_until_that_is_named(numbered):
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections, COCO_ORDER)
    assert "If people are 0, set detect.categories" in detect(numbered, folder, fails=True).stderr
    names = dump(numbered.folder / "data.yaml", {"names": COCO_ORDER})
    detect(numbered, folder, f"detect.categories={names}")
    assert_read_right(numbered)


OWN_OBJECTS = ["person", "bicycle", "horse", "tennis racket"]  # as `write_own_instances` lists them


def in_fredzzhangs_layout(project):
    """Replace its tables of labels. Gives the new files, by split."""
    files = {}
    for split in ("train", "test"):
        files[split] = write_own_instances(project.root, split, project.rows(split), SIZE)
        (project.root / f"{split}.csv").unlink()
    return files


def source_of(project, folder, labels):
    settings = Settings.of({"detect.boxes": str(folder)})
    return choose_source(project.cache, "detect.boxes", settings, (), False, labels)


@pytest.mark.parametrize("order", [OWN_OBJECTS, tools.ALPHABETICAL])
def test_a_folders_numbers_index_the_labels_objects_or_hicodets(numbered, order):
    labels = in_fredzzhangs_layout(numbered)
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections, order)
    results = source_of(numbered, folder, labels).results
    assert results.read("test").detections.category.tolist() == [
        category for _, category, _, _ in numbered.detections
    ]
    assert results.interpretation("test") == (order if order is OWN_OBJECTS else [])


def test_another_order_of_the_labels_objects_is_not_served_from_the_cache(numbered):
    labels = in_fredzzhangs_layout(numbered)
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections, OWN_OBJECTS)
    split = DATASETS["custom"].load(numbered.root, ["test"])
    images = ImageSet(numbered.cache, split, training=False)
    before = source_of(numbered, folder, labels).fingerprints(images)
    dump(labels["test"], {"objects": ["person", "horse", "bicycle", "tennis racket"]})
    after = source_of(numbered, folder, labels).fingerprints(images)
    assert (before[-1] != after[-1]).all()


def test_a_run_joins_a_folder_by_the_labels_objects(numbered):
    in_fredzzhangs_layout(numbered)
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections, OWN_OBJECTS)
    changes = sets(f"detect.boxes={folder}", "extract.backbone=none")
    assert "category_id" not in numbered("check", *changes, fails=True).output  # it has no images
    assert numbered.scores(*changes)["mean_recall"]["default_full"] == 100


def test_a_number_beyond_the_labels_objects_is_refused(numbered):
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections, COCO_ORDER)
    with pytest.raises(
        HoipipeError, match="17 is not one of the labels' `objects`, which are 0 to 3"
    ):
        read_results(folder, "bbox", None, tuple(OWN_OBJECTS))


def test_detect_categories_takes_labels_with_a_list_of_objects(numbered):
    labels = in_fredzzhangs_layout(numbered)
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections, OWN_OBJECTS)
    detect(numbered, folder, f"detect.categories={labels['train']}")
    assert_read_right(numbered)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"boxes": [[1, 1, 2, 2]], "labels": [], "scores": [1]}, "1 in `scores`, 0 in `labels`"),
        ({"boxes": [[1, 1, 2, 2]], "labels": [80], "scores": [1]}, "box 1: category_id 80 is not"),
        ({"boxes": [[5, 5, 2, 2]], "labels": [49], "scores": [1]}, "box 1: the box .* is reversed"),
        ({"boxes": [[1, 1, 2, 2]], "labels": [49], "scores": [90]}, "box 1: the score is 90"),
        ([{"name": "person"}], "lacks 'boxes'"),
    ],
)
def test_a_faulty_file_of_a_folder_is_named(numbered, content, message):
    folder = tools.write_per_image(numbered.folder / "found", numbered.detections)
    dump(folder / "0003.json", content)
    with pytest.raises(HoipipeError, match=f"found, 0003.json.*{message}"):
        read_results(folder, "bbox", None)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (4, 0, "category_id 0 is not one of 1 to 80"),
        (4, 50, "is marked 'Human', but its category, 50, is orange"),
        (2, [1, 2, 3], "the box is"),
        (1, 7, "its kind is 7"),
    ],
)
def test_a_faulty_detection_of_drgs_is_named(numbered, place, value, message):
    stored = tools.drg_detections(numbered.detections)
    stored[3][0][place] = value
    (numbered.folder / "drg.pkl").write_bytes(pickle.dumps(stored))
    with pytest.raises(HoipipeError, match=f"drg.pkl, image 3, detection 1: {message}"):
        read_results(numbered.folder / "drg.pkl", "bbox", None)


def test_sahis_ids_are_those_of_its_dataset_and_never_file_names(numbered):
    ids = {
        image: number for number, image in enumerate(tools.detections_by_image(numbered.detections))
    }
    path = tools.write_sahi(numbered.folder / "result.json", numbered.detections, ids.get)
    assert "has bbox for 0 of the 18 images" in detect(numbered, path, fails=True).stderr
    dataset = {"images": [{"id": number, "file_name": name} for name, number in ids.items()]}
    dataset["categories"] = [{"id": n, "name": name} for n, name in enumerate(COCO_ORDER)]
    detect(numbered, path, f"detect.categories={dump(numbered.folder / 'coco.json', dataset)}")
    assert_read_right(numbered)


@pytest.mark.parametrize(
    ("keys", "name", "expected"),
    [
        (["x.jpg"], "park/x.jpg", ["x.jpg"]),
        (["x.jpg", "park/y.jpg"], "park/x.jpg", []),
        (["beach/x.jpg"], "park/x.jpg", []),
        (["/data/park/x.jpg", "/data/beach/x.jpg"], "park/x.jpg", ["/data/park/x.jpg"]),
        (
            ["/data/park/x.jpg", "/data/beach/x.jpg"],
            "x.jpg",
            ["/data/park/x.jpg", "/data/beach/x.jpg"],
        ),
        (["park/x.jpg", "y.jpg"], "x.jpg", []),
        ([1, "0001"], "0001.jpg", ["0001"]),
        ([-1], "x.jpg", []),
    ],
)
def test_which_keys_stand_for_an_image(keys, name, expected):
    assert ImageKeys(keys).of(name) == expected


def test_a_folder_that_is_a_model_or_has_a_keywords_name_is_no_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("annotations/a.json", "model/config.json", "found/a.json"):
        dump(Path(file), {})
    assert [is_results_file(name) for name in ("annotations", "model", "found")] == [
        False,
        False,
        True,
    ]


def test_the_real_folder_of_detections(shared):
    cases = shared / "cases/hicodet"
    results = read_results(cases / "detections", "bbox", None)
    images = DATASETS["hicodet"].load(cases / "labels", ["test"]).images
    assert sum(len(results.of(*own)) for own in zip(images.name, images.number, strict=True)) == 214
    assert results.of(images.name[1], 2).category.tolist() == ["person"] * 3 + ["horse"] * 3


@pytest.mark.parametrize("labels", ["table", "in-folders"])
def test_the_real_results_files_score_alike(shared, tmp_path, labels):
    cases = shared / "cases/own"
    names = dump(
        tmp_path / "data.yaml", {"names": ["person", "horse", "motorcycle", "tennis racket"]}
    )
    changes = [
        "detect.masks=box",
        "detect.keypoints=none",
        "extract.backbone=none",
        "train.epochs=1",
    ]
    options = "--dataset", "custom", "--root", cases / labels, "--cache", tmp_path, "--workers", 1
    results = []
    for name in ("named", "ultralytics", "sahi"):
        source = f"detect.boxes={cases}/detections/{name}.json", f"detect.categories={names}"
        results.append(
            json.loads(hoipipe("evaluate", "--json", *options, *sets(*changes, *source)).stdout)
        )
    assert results[0]["summary"] == results[1]["summary"] == results[2]["summary"]
    assert results[0]["mean_recall"]["default_full"] == 100
